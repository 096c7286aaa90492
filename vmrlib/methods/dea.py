"""Dynamic Expandable Adjustment (Kong et al., eq. 11-16): a second stage of training on reversed data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.errors import VmrlibError
from vmrlib.methods.base import Method, Outcome, Plain, Step
from vmrlib.models.base import Encoding, Model, SpanDistribution
from vmrlib.models.batch import Batch
from vmrlib.models.layers import positions

BATCH_GRID_STEPS = 16


class GrownEncoder(nn.Module):
    """Eq. 12: W [old, new] for each tensor of the encoding. W starts as [I, 0], which changes nothing."""

    def __init__(self, old: nn.Module, new: nn.Module, widths: dict[str, int]) -> None:
        super().__init__()
        self.old, self.new = old, new
        self.join = nn.ParameterDict({name: torch.eye(width, 2 * width) for name, width in widths.items()})

    def forward(self, batch: Batch) -> Encoding:
        old, new = self.old(batch).tensors(), self.new(batch).tensors()
        joined = {
            name: F.linear(torch.cat([old[name], new[name]], dim=-1), w) for name, w in self.join.items()
        }
        return Encoding.of(**old | joined)


def fair_loss(spans: SpanDistribution) -> Tensor:
    """Eq. 13 and 15: KL(P || uniform) over each query's own valid candidates, averaged over queries."""
    negative_entropy = (spans.p * spans.log_p).sum(dim=(1, 2))
    return (negative_entropy + spans.valid.sum(dim=(1, 2)).log()).mean()


def batch_fair_loss(spans: SpanDistribution) -> Tensor:
    """Eq. 13 with P and U averaged over the batch first: it asks for varied answers, not unsure ones."""
    # Videos differ in length, so their cells are compared on one grid of fractions.
    step = BATCH_GRID_STEPS * (2 * positions(spans.mask) + 1) // (2 * spans.mask.sum(dim=1, keepdim=True))
    bins = (step[..., None] == torch.arange(BATCH_GRID_STEPS, device=step.device)).float()
    uniform = spans.valid / spans.valid.sum(dim=(1, 2), keepdim=True)
    p, u = ((bins.mT @ cells @ bins).mean(dim=0) + 1e-12 for cells in (spans.p, uniform))
    return (p * (p / u).log()).sum()


@dataclass(frozen=True)
class DEA(Method):
    """With everything switched off, this is plain fine-tuning."""

    grow: bool = True  # add an encoder, and freeze the head
    replay: bool = True  # show original data beside the reversed data
    fair_weight: float = 1.0  # eq. 16's lambda
    fair_over: Literal["query", "batch"] = "query"
    freeze_old_encoder: bool = False
    inner: Method | None = None  # gives eq. 16's base loss; by default, the base run's method

    @property
    def first_stage(self) -> Method:
        return self.inner or Plain()

    @property
    def encoder_passes(self) -> int:
        return self.first_stage.encoder_passes * (2 if self.grow else 1)

    @property
    def edited_share(self) -> float:
        return 0.5 if self.replay else 1.0

    def after(self, previous: Method) -> Self:
        before = previous.first_stage or previous
        inner = self.inner or before
        if type(inner).adapt not in (Method.adapt, type(before).adapt):
            raise VmrlibError(
                f"{type(inner).__name__} adds to the model, so the run that DEA continues must be trained "
                f"with it, not with {type(before).__name__}."
            )
        return replace(self, inner=inner)

    def adapt(self, model: Model, untrained: Callable[[], Model]) -> None:
        if self.grow:
            model.head.requires_grad_(False)
            model.encoder.requires_grad_(not self.freeze_old_encoder)
            model.encoder = GrownEncoder(model.encoder, untrained().encoder, model.widths())

    def losses(self, model: Model, step: Step) -> Outcome:
        losses, output = self.first_stage.losses(model, step)
        if self.fair_weight:
            fair = fair_loss if self.fair_over == "query" else batch_fair_loss
            losses["fair"] = self.fair_weight * fair(model.head.distribution(output))
        return Outcome(losses, output)
