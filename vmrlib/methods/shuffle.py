"""Shuffle (Hao et al., ECCV 2022): what matches the query should not change when the moment moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.edits.shuffle import shuffle
from vmrlib.methods.base import Method, Outcome, Step
from vmrlib.models.base import Encoding, Model
from vmrlib.models.batch import Batch, on
from vmrlib.models.layers import Dropout, masked, masked_mean, mlp, positions
from vmrlib.models.targets import between, clip_cross_entropy, moment_clips, relevant_clips


class MatchedEncoder(nn.Module):
    """Scales each clip by the raw logit of its match with the sentence, in training and in prediction."""

    def __init__(self, encoder: nn.Module, joined_width: int) -> None:
        super().__init__()
        self.encoder, self.matcher = encoder, mlp(joined_width, joined_width, 1)

    def forward(self, batch: Batch) -> Encoding:
        encoding = self.encoder(batch)
        gate = self.matcher(encoding.joined())
        extras = encoding.extras | {"gate": gate, "ungated": encoding.clips}
        return replace(encoding, clips=gate * encoding.clips, extras=extras)


class OrderDiscriminator(nn.Module):
    """Tells shuffled videos from real ones by what comes before, in and after the moment."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.classify = nn.Sequential(Dropout(0.5), nn.Linear(3 * width, 2))

    def forward(self, clips: Tensor, mask: Tensor, first: Tensor, last: Tensor) -> Tensor:
        regions = positions(mask) < first, between(first, last, mask), (positions(mask) > last) & mask
        before, inside, after = (masked_mean(clips, region) for region in regions)
        codes = self.pair(torch.cat([before, inside], dim=1)), self.pair(torch.cat([inside, after], dim=1))
        return self.classify(torch.cat([inside, *codes], dim=1))


def moment_divergence(gates: Sequence[Tensor], moments: list[tuple[Tensor, Tensor]]) -> Tensor:
    """KL(original || pseudo) between the matcher's softmaxes within the moment, clip by clip."""
    offset = positions(gates[0])
    # Resampling can leave one copy of the moment a clip longer than the other.
    shared = offset <= torch.minimum(*(last - first for first, last in moments))
    original, pseudo = (
        masked(gate.gather(1, (first + offset).clamp(max=len(offset) - 1)), shared).log_softmax(dim=1)
        for gate, (first, _) in zip(gates, moments, strict=True)
    )
    return F.kl_div(pseudo, original, log_target=True, reduction="batchmean")


def _stacked(real: Batch, pseudo: Batch) -> Batch:
    """The same queries twice over. Moving a moment can split another window, so their counts may differ."""
    batches, count = (real, pseudo), max(real.windows.shape[1], pseudo.windows.shape[1])
    names = "clips", "clip_mask", "words", "word_mask", "spelling_of_word", "video", "marks"
    return Batch(
        spellings=real.spellings,
        windows=torch.cat([F.pad(b.windows, (0, 0, 0, count - b.windows.shape[1])) for b in batches]),
        window_mask=torch.cat([F.pad(b.window_mask, (0, count - b.windows.shape[1])) for b in batches]),
        repeats=None,
        **{name: torch.cat([getattr(b, name) for b in batches]) for name in names},
    )


@dataclass(frozen=True)
class Shuffle(Method):
    match_weight: float = 1.0
    divergence_weight: float = 1.0
    order_weight: float = 1.0

    @property
    def encoder_passes(self) -> int:
        return 2

    def adapt(self, model: Model, untrained: Callable[[], Model]) -> None:
        widths = model.widths()
        model.encoder = MatchedEncoder(model.encoder, widths["clips"] + widths["sentence"])
        model.aids["order"] = OrderDiscriminator(widths["clips"])

    def losses(self, model: Model, step: Step) -> Outcome:
        pseudo, moved = shuffle(step.videos, step.rng.random(len(step.videos.lengths)))
        batch = step.batch(step.videos)
        both = _stacked(batch, step.batch(pseudo))  # one pass has half the overhead of two
        encoding = model.encoder(both)
        output = model.head(Encoding.of(**{name: x[: len(moved)] for name, x in encoding.tensors().items()}))
        mask, gates = encoding.mask, encoding.gate[..., 0]
        first, last = moment_clips(both, mask)
        match = 2 * clip_cross_entropy(gates, relevant_clips(both, mask), mask)
        divergence = moment_divergence(gates.chunk(2), list(zip(first.chunk(2), last.chunk(2), strict=True)))
        verdicts = model.aids["order"](encoding.extras["ungated"], mask, first, last)
        # A pseudo video whose moment stayed put is a real one.
        is_pseudo = F.pad(on(mask.device, moved).long(), (len(moved), 0))
        losses = {
            "own": model.head.loss(output, batch),
            "match": self.match_weight * match,
            "divergence": self.divergence_weight * divergence,
            "order": self.order_weight * F.cross_entropy(verdicts, is_pseudo),
        }
        return Outcome(losses, output)
