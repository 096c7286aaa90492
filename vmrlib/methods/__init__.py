"""Ways of training, one a file, under the names that users type. Each works with every model."""

from vmrlib.methods.base import Method, Outcome, Plain, Step
from vmrlib.methods.dea import DEA
from vmrlib.methods.diversified import Diversified
from vmrlib.methods.recipe import Recipe
from vmrlib.methods.shuffle import Shuffle

__all__ = ["DEA", "METHODS", "Diversified", "Method", "Outcome", "Plain", "Recipe", "Shuffle", "Step"]

METHODS: dict[str, type[Method]] = {
    "plain": Plain,
    "shuffle": Shuffle,
    "dea": DEA,
    "diversified": Diversified,
    "recipe": Recipe,
}
