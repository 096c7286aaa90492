"""QAVE (Hao et al., Neurocomputing 2022): recurrent blocks in which the query gates the video's channels."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from vmrlib.models import quick
from vmrlib.models.base import Architecture, Encoding, Head, Output, best_spans, every_span
from vmrlib.models.batch import Batch, Inputs
from vmrlib.models.layers import BiRecurrent, Words, masked, masked_mean, mlp, pick, softmax_over
from vmrlib.models.targets import BoundaryHead


@dataclass(frozen=True)
class QAVE(Architecture):
    max_words: int = 25
    width: int = 512  # both directions together
    lstm_layers: int = 2
    blocks: int = 2
    dropout: float = 0.5

    def encoder(self, inputs: Inputs) -> nn.Module:
        return QAVEEncoder(self, inputs)

    def head(self) -> Head:
        return QAVEHead(self.width)


class GatedBlock(nn.Module):
    """An LSTM over clips; then each clip attends to the words, and what it finds gates its channels."""

    def __init__(self, settings: QAVE, in_width: int) -> None:
        super().__init__()
        width = settings.width
        self.recurrent = BiRecurrent(nn.LSTM, in_width, width, settings.lstm_layers, settings.dropout)
        self.of_clip, self.of_word = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.score, self.gate = nn.Linear(width, 1, bias=False), nn.Linear(width, width)

    def forward(self, clips: Tensor, words: Tensor, batch: Batch) -> Tensor:
        """`clips` have been through `recurrent`. The caller applies it, since the first sees no query."""
        scores = quick.additive_scores(self.of_clip(clips), self.of_word(words), self.score.weight)
        attention = softmax_over(scores, batch.word_mask[:, None])
        return clips * self.gate(attention @ words).sigmoid()


class QAVEEncoder(nn.Module):
    def __init__(self, settings: QAVE, inputs: Inputs) -> None:
        super().__init__()
        width = settings.width
        self.words, self.text = Words(inputs), nn.Linear(inputs.word_dim, inputs.word_dim)
        self.recurrent = BiRecurrent(nn.LSTM, inputs.word_dim, width, settings.lstm_layers, settings.dropout)
        in_widths = [inputs.clip_dim] + [width] * (settings.blocks - 1)
        self.blocks = nn.ModuleList(GatedBlock(settings, in_width) for in_width in in_widths)
        self.norm = nn.LayerNorm(width)

    def forward(self, batch: Batch) -> Encoding:
        words = self.recurrent(self.text(self.words(batch)), batch.word_mask)
        onward, backward = words.chunk(2, dim=-1)
        last_word = batch.word_mask.sum(dim=1, keepdim=True) - 1
        sentence = torch.cat([pick(onward, last_word)[:, 0], backward[:, 0]], dim=-1)
        clips = batch.clips
        for depth, block in enumerate(cast(list[GatedBlock], self.blocks)):
            clips = block.recurrent(clips, batch.clip_mask) if depth else batch.per_video(block.recurrent)
            clips = block(clips, words, batch)
        clips = self.norm(clips)
        return Encoding(clips, batch.clip_mask, sentence, masked_mean(clips, batch.clip_mask))


class QAVEHead(BoundaryHead):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.start, self.end = mlp(2 * width, width // 2, 1), mlp(2 * width, width // 2, 1)
        self.start[1] = self.end[1] = nn.Tanh()

    def forward(self, encoding: Encoding) -> Output:
        joined = encoding.joined()
        return {"mask": encoding.mask, "start": self.start(joined)[..., 0], "end": self.end(joined)[..., 0]}

    def rank(self, output: Output, top: int) -> tuple[Tensor, Tensor]:
        """QAVE ranks by the sum of the two probabilities, not by their product."""
        mask = output["mask"]
        start, end = (masked(output[name], mask).softmax(dim=1) for name in ("start", "end"))
        return best_spans(
            start[:, :, None] + end[:, None], every_span(mask), mask, top, self.suppression_overlap
        )
