"""2D-TAN (Zhang et al., AAAI 2020): lay the candidates out as a start-by-end map, and convolve it."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from scipy.ndimage import maximum_filter
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.errors import VmrlibError
from vmrlib.models import quick
from vmrlib.models.base import Architecture, Encoding, Head, Output, SpanDistribution, best_spans
from vmrlib.models.batch import Batch, Inputs, Resampling
from vmrlib.models.layers import Readout, Words, pick, recur
from vmrlib.models.targets import RARE_LOGIT, signed_iou
from vmrlib.spans import sparse_map_cells


@dataclass(frozen=True)
class TAN2D(Architecture):
    resampling: ClassVar[Resampling] = "fixed"
    max_answer_steps: ClassVar[int] = 512
    max_clips: int = 256
    max_words: int = 64
    width: int = 512
    map_side: int = 16
    dense_lengths: int = 16  # longer cells thin out, so a map no wider than this is dense
    lstm_layers: int = 3
    conv_layers: int = 8
    kernel: int = 5
    band_rows: int = 8  # convolving in bands of rows skips most of the empty triangle
    suppression_overlap: float = 0.45
    # A mean over cells is about 0.1, which a method's extra losses would swamp. Alone, Adam ignores scale.
    loss_weight: float = 50.0

    def encoder(self, inputs: Inputs) -> nn.Module:
        if self.max_clips % self.map_side or not self.kernel % 2:
            raise VmrlibError("TAN2D: max_clips must be a multiple of map_side, and kernel must be odd.")
        return TAN2DEncoder(self, inputs)

    def head(self) -> Head:
        return TAN2DHead(self)

    @property
    def answer_steps(self) -> int:
        return self.map_side

    @property
    def cells(self) -> int:
        return self.map_side**2 * self.width

    def with_clips(self, clips: int) -> Self:
        return replace(self, max_clips=clips, map_side=clips)

    def candidate_cells(self) -> np.ndarray:
        """The candidates as half-open ranges of clips, by start and then by end."""
        return sparse_map_cells(self.map_side, self.dense_lengths)


class TAN2DEncoder(nn.Module):
    halves: Tensor
    single_clips: Tensor

    def __init__(self, settings: TAN2D, inputs: Inputs) -> None:
        super().__init__()
        self.side, width = settings.map_side, settings.width
        self.words, self.video = Words(inputs), nn.Linear(inputs.clip_dim, width)
        self.recurrent = nn.LSTM(inputs.word_dim, width, settings.lstm_layers, batch_first=True)
        self.of_sentence, self.of_cell = nn.Linear(width, width), nn.Linear(width, width)
        # A cell's maximum is that of two overlapping runs whose length is a power of two.
        start, stop = settings.candidate_cells().T
        level = np.log2(stop - start).astype(int)
        halves = level * self.side + np.stack([start, stop - 2**level])
        self.register_buffer("halves", torch.tensor(halves), persistent=False)
        self.register_buffer(
            "single_clips", torch.tensor(np.flatnonzero(stop - start == 1)), persistent=False
        )

    def _watch(self, clips: Tensor, mask: Tensor) -> Tensor:
        clips = self.video(F.normalize(clips, dim=-1)).relu()
        runs = [clips.unflatten(1, (self.side, -1)).mean(dim=2)]
        for level in range(self.side.bit_length() - 1):
            runs.append(quick.maximum(runs[-1], runs[-1].roll(-(2**level), dims=1)))
        table = torch.cat(runs, dim=1)
        return self.of_cell(quick.maximum(*(table.index_select(1, half) for half in self.halves)))

    def forward(self, batch: Batch) -> Encoding:
        last_word = batch.word_mask.sum(dim=1, keepdim=True) - 1
        sentence = self.of_sentence(pick(recur(self.recurrent, self.words(batch)), last_word))
        cells = F.normalize(batch.per_video(self._watch) * sentence, dim=-1)  # (B, candidates, C)
        clips = cells.index_select(1, self.single_clips)
        return Encoding.of(
            clips, batch.clip_mask[:, : self.side], sentence[:, 0], clips.mean(dim=1), cells=cells
        )


class MapConvolution(nn.Module):
    """A convolution averaged over the live cells under its kernel, computed only where it is needed."""

    scale: Tensor

    def __init__(self, settings: TAN2D, live: np.ndarray, needed: np.ndarray) -> None:
        """`live` marks the input's cells and `needed` the output's; both are squares about one centre."""
        super().__init__()
        self.convolution = nn.Conv2d(settings.width, settings.width, settings.kernel)
        # Each output is divided by up to kernel^2 cells, which would otherwise fade a deep stack to nothing.
        nn.init.normal_(self.convolution.weight, std=settings.kernel / settings.width**0.5)
        self.padding = (len(needed) + settings.kernel - 1 - len(live)) // 2
        ones = torch.ones(1, 1, settings.kernel, settings.kernel)
        counts = F.conv2d(torch.tensor(live)[None, None].float(), ones, padding=self.padding)
        self.register_buffer(
            "scale", torch.tensor(needed) * (counts > 0) / counts.clamp(min=1), persistent=False
        )
        self.bands = quick.bands_over(needed, settings.band_rows, len(live))

    def forward(self, x: Tensor) -> Tensor:
        x = quick.convolution(x, self.convolution.weight, self.convolution.bias, self.padding, self.bands)
        return x.relu() * self.scale.to(x.dtype)


class TAN2DHead(Head):
    """The live region grows with each layer, but only the part that can still reach a candidate is kept."""

    ranges: Tensor
    valid: Tensor

    def __init__(self, settings: TAN2D) -> None:
        super().__init__()
        self.side, self.suppression_overlap = settings.map_side, settings.suppression_overlap
        self.loss_weight = settings.loss_weight
        cells, depth, radius = settings.candidate_cells(), settings.conv_layers, settings.kernel // 2
        valid = np.zeros((self.side, self.side), bool)
        valid[cells[:, 0], cells[:, 1] - 1] = True
        margins = [radius * min(layer, depth - layer) for layer in range(depth + 1)]
        regions = [maximum_filter(np.pad(valid, m), 2 * m + 1, mode="constant") for m in margins]
        self.layers = nn.Sequential(
            *(MapConvolution(settings, regions[layer], regions[layer + 1]) for layer in range(depth))
        )
        self.score = Readout(settings.width, 1)
        nn.init.constant_(self.score.bias, RARE_LOGIT)
        self.register_buffer("ranges", torch.tensor(cells), persistent=False)
        self.register_buffer("valid", torch.tensor(valid), persistent=False)

    def forward(self, encoding: Encoding) -> Output:
        start, stop = self.ranges.T
        cells = encoding.extras["cells"]
        if "gate" in encoding.extras:
            total = F.pad(encoding.gate.cumsum(dim=1), (0, 0, 1, 0))
            cells = cells * (total[:, stop] - total[:, start]) / (stop - start)[:, None]
        grid = cells.new_zeros(len(cells), self.side**2, cells.shape[2])
        grid = grid.index_copy(1, start * self.side + stop - 1, cells).unflatten(1, (self.side, self.side))
        logits = self.score(self.layers(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))[..., 0]
        return {"mask": encoding.mask, "logits": logits}

    def loss(self, output: Output, batch: Batch) -> Tensor:
        overlap = signed_iou(self.ranges / self.side, batch.windows[:, :, None]).amax(dim=1)
        logits = output["logits"][:, self.ranges[:, 0], self.ranges[:, 1] - 1]
        return self.loss_weight * F.binary_cross_entropy_with_logits(logits, (2 * overlap - 1).clamp(0, 1))

    def distribution(self, output: Output) -> SpanDistribution:
        """Kong et al.'s eq. 15: each cell's confidence over the sum of them all."""
        logits = output["logits"]
        return SpanDistribution.from_scores(
            F.logsigmoid(logits), output["mask"], self.valid.expand_as(logits)
        )

    def rank(self, output: Output, top: int) -> tuple[Tensor, Tensor]:
        spans, logits = best_spans(
            output["logits"], self.valid, output["mask"], top, self.suppression_overlap
        )
        return spans, logits.sigmoid()

    def candidates(self) -> np.ndarray:
        return self.ranges.cpu().numpy() / self.side
