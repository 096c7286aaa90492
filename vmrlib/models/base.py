"""A model is an encoder and a head. Methods use only what this file defines."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from vmrlib.models.batch import Batch, Inputs, Resampling
from vmrlib.settings import Settings
from vmrlib.spans import grid_spans

# Finite, so that a masked entry times zero is zero and gradients stay finite.
IMPOSSIBLE = -1e9

type Output = dict[str, Tensor]


@dataclass(frozen=True)
class Encoding:
    """What an encoder hands to its head. Every float tensor has its channels last."""

    clips: Tensor  # (B, T, C), fused with the query
    mask: Tensor  # (B, T)
    sentence: Tensor  # (B, S)
    pooled: Tensor  # (B, P): the video and query as a whole
    extras: dict[str, Tensor] = field(default_factory=dict)  # whatever else the head needs

    def tensors(self) -> dict[str, Tensor]:
        """Every field and extra by name."""
        named = {"clips": self.clips, "mask": self.mask, "sentence": self.sentence, "pooled": self.pooled}
        return named | self.extras

    @classmethod
    def of(cls, clips: Tensor, mask: Tensor, sentence: Tensor, pooled: Tensor, **extras: Tensor) -> Self:
        return cls(clips, mask, sentence, pooled, extras)

    @property
    def gate(self) -> Tensor:
        """(B, T, 1): what a method has scaled the clips by, for heads that read more than the clips."""
        return self.extras["gate"] if "gate" in self.extras else torch.ones_like(self.clips[..., :1])

    def joined(self) -> Tensor:
        """Each clip beside the sentence: (B, T, C + S)."""
        return torch.cat([self.clips, self.gate * self.sentence[:, None]], dim=-1)


@dataclass(frozen=True)
class SpanDistribution:
    """A distribution over each query's candidates. Cell (i, j) runs from clip i to the end of clip j."""

    log_p: Tensor  # (B, T, T), IMPOSSIBLE where not valid
    valid: Tensor  # (B, T, T)
    mask: Tensor  # (B, T)

    @classmethod
    def from_scores(cls, scores: Tensor, mask: Tensor, valid: Tensor | None = None) -> Self:
        """The softmax of scores (B, T, T) over the valid cells: by default, every span within the video."""
        valid = every_span(mask) if valid is None else valid
        return cls(
            scores.masked_fill(~valid, IMPOSSIBLE).flatten(1).log_softmax(1).view_as(scores), valid, mask
        )

    @property
    def p(self) -> Tensor:
        # On a CPU, exp is many times slower than softmax where it underflows.
        return self.log_p.flatten(1).softmax(dim=1).view_as(self.log_p)

    def log_marginals(self) -> tuple[Tensor, Tensor]:
        """Log-probabilities (B, T) of the start clip and of the end clip."""
        return _log_sum(self.log_p, dim=2), _log_sum(self.log_p, dim=1)

    def reachable(self) -> Tensor:
        """(2, B, T): the clips at which some candidate starts, and those at which one ends."""
        return torch.stack([self.valid.any(dim=2), self.valid.any(dim=1)])


def _log_sum(log_p: Tensor, dim: int) -> Tensor:
    """`logsumexp`, kept from underflowing."""
    peak = log_p.detach().amax(dim, keepdim=True)
    return (log_p - peak).clamp(min=-50).exp().sum(dim).log() + peak.squeeze(dim)


def every_span(mask: Tensor) -> Tensor:
    """(B, T, T): true where i <= j and both clips are in the video."""
    return mask[:, None, :].expand(-1, mask.shape[1], -1).triu()


def best_spans(
    scores: Tensor, valid: Tensor, mask: Tensor, top: int, overlap: float
) -> tuple[Tensor, Tensor]:
    """The `top` cells of (B, T, T) after non-maximum suppression, as fractions, and their scores.

    A query with fewer candidates left gets NaN for the rest.
    """
    first, last = torch.triu_indices(mask.shape[1], mask.shape[1], device=mask.device)
    scores = scores.masked_fill(~valid, -torch.inf)[:, first, last]
    start, stop = first.float(), last + 1.0
    picks = [scores.max(dim=1, keepdim=True)]
    for _ in range(top - 1):
        a, b = start[picks[-1].indices], stop[picks[-1].indices]
        shared = torch.minimum(stop, b) - torch.maximum(start, a)
        scores = scores.masked_fill(shared > overlap * (stop - start + b - a - shared), -torch.inf)
        picks.append(scores.max(dim=1, keepdim=True))
    best, cell = (torch.cat(column, dim=1) for column in zip(*picks, strict=True))
    spans = torch.stack([start[cell], stop[cell]], dim=-1) / mask.sum(dim=1)[:, None, None]
    return spans.masked_fill(best.isinf()[..., None], torch.nan), best.masked_fill(best.isinf(), torch.nan)


class Head(nn.Module, ABC):
    """Turns an encoding into spans. Calling it gives an `Output`, which the other methods read."""

    suppression_overlap = 0.5

    @abstractmethod
    def forward(self, encoding: Encoding) -> Output: ...

    @abstractmethod
    def loss(self, output: Output, batch: Batch) -> Tensor:
        """The model's own loss, auxiliary terms included."""

    @abstractmethod
    def distribution(self, output: Output) -> SpanDistribution: ...

    def rank(self, output: Output, top: int) -> tuple[Tensor, Tensor]:
        """Spans (B, top, 2) as fractions, best first, and their confidence (B, top)."""
        spans = self.distribution(output)
        best, log_p = best_spans(spans.log_p, spans.valid, spans.mask, top, self.suppression_overlap)
        return best, log_p.exp()

    def candidates(self) -> np.ndarray:
        """Every span that the model can answer, as fractions (n, 2): the input to model bias."""
        return grid_spans()


type Decoder = Callable[[Head, Output, int], tuple[Tensor, Tensor]]  # any stand-in for `Head.rank`


@dataclass(frozen=True)
class Architecture(Settings, ABC):
    """A model's settings, and how to build its two halves. Defaults are the paper's size for Charades."""

    resampling: ClassVar[Resampling] = "mean"
    max_answer_steps: ClassVar[int] = 4096  # beyond this, one query's cells outgrow memory
    max_clips: int = 128
    max_words: int = 32

    @abstractmethod
    def encoder(self, inputs: Inputs) -> nn.Module:
        """A module from `Batch` to `Encoding`."""

    @abstractmethod
    def head(self) -> Head: ...

    @property
    def answer_steps(self) -> int:
        """Answers start and end on a grid of up to this many steps."""
        return self.max_clips

    @property
    def answer_lengths(self) -> tuple[float, ...] | None:
        """The only lengths that an answer can have, as fractions of the video; None for any."""
        return None

    @property
    def cells(self) -> int:
        """A measure of one query's memory: attention and span scores have a cell for each pair of steps."""
        return self.answer_steps**2

    def with_clips(self, clips: int) -> Self:
        """This model with that many `answer_steps`."""
        return replace(self, max_clips=clips)


class Model(nn.Module):
    """An encoder, a head, and any `aids`: modules that a method trains and prediction never uses."""

    def __init__(self, architecture: Architecture, inputs: Inputs) -> None:
        super().__init__()
        self.architecture, self.inputs = architecture, inputs
        self.encoder = architecture.encoder(inputs)
        self.head = architecture.head()
        self.aids = nn.ModuleDict()

    def forward(self, batch: Batch) -> Output:
        return self.head(self.encoder(batch))

    def widths(self) -> dict[str, int]:
        """The channels of each float tensor in the encoding, found by encoding one blank query."""
        clips = self.architecture.max_clips if self.architecture.resampling == "fixed" else 2
        ids = torch.ones(1, 1, dtype=torch.long)
        blank = Batch(
            clips=torch.zeros(1, clips, self.inputs.clip_dim),
            clip_mask=torch.ones(1, clips, dtype=torch.bool),
            words=torch.zeros(1, 1, self.inputs.word_dim) if self.inputs.query_features else ids,
            word_mask=ids.bool(),
            spellings=ids,
            spelling_of_word=ids - 1,
            video=ids[0],
            windows=torch.tensor([[[0.0, 1.0]]]),
            window_mask=ids.bool(),
            marks=torch.zeros(1, 3),
        )
        was_training = self.encoder.training
        with torch.no_grad():
            tensors = self.encoder.eval()(blank).tensors()
        self.encoder.train(was_training)
        return {name: tensor.shape[-1] for name, tensor in tensors.items() if tensor.is_floating_point()}

    def parameter_count(self) -> int:
        """Frozen word vectors are buffers, so they do not count."""
        return sum(parameter.numel() for parameter in self.parameters())
