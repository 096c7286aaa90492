"""ViGA (Cui et al., SIGIR 2022): learn from one glance inside each moment, never from its boundaries."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.data.annotations import GLANCE
from vmrlib.models.attention import Attention, feed_forward
from vmrlib.models.base import IMPOSSIBLE, Architecture, Encoding, Head, Output, SpanDistribution
from vmrlib.models.batch import Batch, Inputs, Resampling
from vmrlib.models.layers import BiRecurrent, Dropout, Positions, Words, masked, masked_mean, pick, positions
from vmrlib.spans import GRID_STEPS, VIGA_CHARADES_LENGTHS, sliding_cells

PLACEMENTS = 16  # of each length around the anchor, evenly spaced


@dataclass(frozen=True)
class ViGA(Architecture):
    resampling: ClassVar[Resampling] = "middle"
    max_clips: int = 256
    max_words: int = 64
    width: int = 512
    heads: int = 8
    hidden: int = 2048
    query_layers: int = 2
    video_layers: int = 2
    cross_layers: int = 2
    dropout: float = 0.1
    window_clips: int = 8
    stride_clips: int = 4
    gaussian_factor: float = 0.3
    temperature: float = 0.07
    guide_weight: float = 1.0
    length_fractions: tuple[float, ...] = VIGA_CHARADES_LENGTHS
    # The next two are not in the paper. A narrow model needs them: see `Centring`.
    centre_sentences: bool = False
    length_bonus: float = 0.0  # times log(length), added to a window's logit: a glance says nothing of length

    def encoder(self, inputs: Inputs) -> nn.Module:
        return ViGAEncoder(self, inputs)

    def head(self) -> Head:
        return ViGAHead(self)

    @property
    def answer_lengths(self) -> tuple[float, ...]:
        return self.length_fractions


class FeedForward(nn.Module):
    def __init__(self, settings: ViGA) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(settings.width)
        self.layers = feed_forward(settings.width, settings.hidden, settings.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(self.norm(x))


class Block(nn.Module):
    """Attention and a feed-forward layer. The caller applies `norm`, since the residual adds its result."""

    def __init__(self, settings: ViGA) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(settings.width)
        self.attention = Attention(settings.width, settings.heads, settings.dropout)
        self.feed_forward = FeedForward(settings)

    def forward(self, x: Tensor, other: Tensor, other_mask: Tensor) -> Tensor:
        return self.feed_forward(x + self.attention(x, other, other, other_mask))


class SelfBlock(nn.Module):
    def __init__(self, settings: ViGA) -> None:
        super().__init__()
        self.block = Block(settings)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.block.norm(x)
        return self.block(x, x, mask)


class CrossLayer(nn.Module):
    """Clips and words attend to each other in parallel."""

    def __init__(self, settings: ViGA) -> None:
        super().__init__()
        self.video, self.text = Block(settings), Block(settings)

    def forward(self, clips: Tensor, words: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        clips, words = self.video.norm(clips), self.text.norm(words)
        return self.video(clips, words, batch.word_mask), self.text(words, clips, batch.clip_mask)

    def guide(self, clips: Tensor, words: Tensor, batch: Batch) -> Tensor:
        """Where the words look, on average: a distribution (B, T) over clips."""
        looks = self.text.attention.weights(self.text.norm(words), self.video.norm(clips), batch.clip_mask)
        return masked_mean(looks.mean(dim=1), batch.word_mask).float()


class Centring(nn.Module):
    """Removes what all sentences share: the batch's mean in training, and its running mean in prediction.

    The contrastive loss only compares sentences with each other, so it leaves a window's likeness to their
    common part free. Prediction compares windows, where that part can outweigh the match and even invert it.
    """

    mean: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))

    def forward(self, sentences: Tensor) -> Tensor:
        if not self.training or len(sentences) == 1:
            return sentences - self.mean
        self.mean.lerp_(sentences.detach().mean(dim=0), 0.1)
        return sentences - sentences.mean(dim=0)


class ViGAEncoder(nn.Module):
    def __init__(self, settings: ViGA, inputs: Inputs) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.words = Words(inputs)
        self.recurrent = BiRecurrent(nn.GRU, inputs.word_dim, width, settings.query_layers, dropout)
        self.text = FeedForward(settings)
        self.video = nn.Sequential(
            *(nn.LayerNorm(inputs.clip_dim), Dropout(dropout), nn.Linear(inputs.clip_dim, width), nn.ReLU()),
            *(
                nn.LayerNorm(width),
                Positions(settings.max_clips, width),
                nn.LayerNorm(width),
                Dropout(dropout),
            ),
        )
        self.blocks = nn.ModuleList(SelfBlock(settings) for _ in range(settings.video_layers))
        self.early = nn.ModuleList(CrossLayer(settings) for _ in range(settings.cross_layers - 1))
        self.last = CrossLayer(settings)
        self.centring = Centring(width) if settings.centre_sentences else nn.Identity()

    def _watch(self, clips: Tensor, mask: Tensor) -> Tensor:
        clips = self.video(clips)
        for block in self.blocks:
            clips = block(clips, mask)
        return clips

    def forward(self, batch: Batch) -> Encoding:
        mask = batch.clip_mask
        words = self.text(self.recurrent(self.words(batch), batch.word_mask))
        clips = batch.per_video(self._watch)
        for layer in self.early:
            clips, words = layer(clips, words, batch)
        log_guide = (self.last.guide(clips, words, batch) + 1e-12).log()[..., None]
        clips, words = self.last(clips, words, batch)
        sentence = self.centring(masked(words, batch.word_mask[..., None]).amax(dim=1).float())
        return Encoding.of(clips, mask, sentence, masked_mean(clips, mask), log_guide=log_guide)


class ViGAHead(Head):
    """Max-pools windows of clips and compares them with the sentence. It has no parameters."""

    fractions: Tensor

    def __init__(self, settings: ViGA) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("fractions", torch.tensor(settings.length_fractions), persistent=False)

    def forward(self, encoding: Encoding) -> Output:
        mask = encoding.mask
        return {
            "mask": mask,
            # No entry of a unit vector is below -1, so padding never wins a maximum.
            "clips": F.normalize(encoding.clips, dim=-1).masked_fill(~mask[..., None], -1),
            "sentence": F.normalize(encoding.sentence, dim=-1),
            "log_guide": masked(encoding.extras["log_guide"][..., 0], mask).log_softmax(dim=1),
        }

    def _closeness(self, time_clips: Tensor, batch: Batch, mask: Tensor) -> Tensor:
        """A Gaussian of peak 1 on the glance."""
        lengths = mask.sum(dim=1, keepdim=True)
        gap = time_clips - batch.marks[:, GLANCE, None] * lengths
        return (-0.5 * (gap / (self.settings.gaussian_factor * lengths / 2)) ** 2).exp()

    def loss(self, output: Output, batch: Batch) -> Tensor:
        mask, size, stride = output["mask"], self.settings.window_clips, self.settings.stride_clips
        padded = F.pad(output["clips"], (0, 0, 0, size - 1), value=-1)
        windows = F.max_pool2d(padded.mT[:, :, None], (1, size), (1, stride))[:, :, 0].mT
        logits = F.normalize(windows, dim=-1) @ (
            output["sentence"].T / self.settings.temperature
        )  # (B, K, B)

        own = torch.eye(len(mask), dtype=torch.bool, device=mask.device)[:, None]
        negative = (batch.video[:, None] != batch.video)[:, None]
        start = positions(mask)[::stride]
        centre = (start + torch.minimum(start + size, mask.sum(dim=1, keepdim=True))) / 2
        weight = self._closeness(centre, batch, mask)[..., None]
        target = weight * own + (1 - weight) * (negative / negative.sum(dim=2, keepdim=True).clamp(min=1))
        contrast = -(target * masked(logits, own | negative).log_softmax(dim=2)).sum(dim=2)
        contrast = (contrast * mask[:, ::stride]).sum() / mask[:, ::stride].sum()

        wanted = F.normalize(self._closeness(positions(mask) + 0.5, batch, mask) * mask, p=1, dim=1)
        guide = F.kl_div(output["log_guide"], wanted, reduction="batchmean")
        return contrast + self.settings.guide_weight * guide

    def distribution(self, output: Output) -> SpanDistribution:
        clips, mask = output["clips"], output["mask"]
        count, lengths = mask.shape[1], mask.sum(dim=1)[:, None, None]
        anchor = output["log_guide"].argmax(dim=1)[:, None, None]
        size = (self.fractions[:, None] * lengths).round().long().clamp(min=1)  # (B, F, 1)
        earliest, latest = (anchor - size + 1).clamp(min=0), torch.minimum(anchor, lengths - size)
        step = torch.arange(PLACEMENTS, device=mask.device)
        first = earliest + (latest - earliest) * step // (PLACEMENTS - 1)
        first, last = first.flatten(1), (first + size - 1).flatten(1)

        # Every window holds the anchor, so its maximum joins two running maxima that start there.
        time = positions(mask)[:, None]
        leftward = clips.masked_fill(time > anchor, -1).flip(1).cummax(dim=1).values.flip(1)
        rightward = clips.masked_fill(time < anchor, -1).cummax(dim=1).values
        windows = F.normalize(torch.maximum(pick(leftward, first), pick(rightward, last)), dim=-1)
        scores = (windows @ output["sentence"][..., None])[..., 0] / self.settings.temperature
        scores = scores + self.settings.length_bonus * (last - first + 1).log()
        grid = scores.new_full((len(mask), count * count), IMPOSSIBLE)
        grid = grid.scatter_reduce(1, first * count + last, scores, "amax").view(-1, count, count)
        return SpanDistribution.from_scores(grid, mask, valid=grid > IMPOSSIBLE)

    def candidates(self) -> np.ndarray:
        return sliding_cells(self.settings.length_fractions) / GRID_STEPS
