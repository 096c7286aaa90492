"""VSLNet (Zhang et al., ACL 2020): highlight the clips that match the query, then point at both ends."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.models.attention import Attention, ContextQueryAttention
from vmrlib.models.base import Architecture, Encoding, Head, Output
from vmrlib.models.batch import ALPHABET_SIZE, Batch, Inputs
from vmrlib.models.layers import Dropout, Positions, Readout, Words, masked_mean, mlp, recur, softmax_over
from vmrlib.models.targets import BoundaryHead, between, clip_cross_entropy, moment_clips


@dataclass(frozen=True)
class VSLNet(Architecture):
    max_words: int = 128
    width: int = 128
    heads: int = 8
    conv_blocks: int = 4
    char_dim: int = 50
    char_channels: int = 10  # times the kernel's width, for widths 1 to 4
    dropout: float = 0.2
    predictor: Literal["lstm", "transformer"] = "lstm"
    highlight_weight: float = 5.0

    def encoder(self, inputs: Inputs) -> nn.Module:
        return _xavier(VSLNetEncoder(self, inputs))

    def head(self) -> Head:
        head = VSLNetHead(self)
        _xavier(head)
        return head


def _xavier(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module


class Characters(nn.Module):
    """Character convolutions, run once for each distinct word of the batch."""

    def __init__(self, settings: VSLNet) -> None:
        super().__init__()
        self.table = nn.Embedding(ALPHABET_SIZE, settings.char_dim, padding_idx=0)
        self.kernels = nn.ModuleList(
            nn.Linear(size * settings.char_dim, size * settings.char_channels) for size in range(1, 5)
        )
        self.dropout = Dropout(settings.dropout)

    def forward(self, batch: Batch) -> Tensor:
        count = batch.spellings.shape[1]
        letters = self.dropout(self.table(F.pad(batch.spellings, (0, 3))))
        shifted = [letters[:, shift : shift + count] for shift in range(4)]
        found = [kernel(torch.cat(shifted[:size], dim=-1)) for size, kernel in enumerate(self.kernels, 1)]
        strongest = (torch.cat(found, dim=-1).relu() * (batch.spellings > 0)[..., None]).amax(dim=1)
        return F.embedding(batch.spelling_of_word, strongest)


class ConvBlock(nn.Module):
    """A residual depthwise-separable convolution of width 7."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.depthwise = nn.Conv2d(width, width, (7, 1), padding=(3, 0), groups=width, bias=False)
        self.pointwise = nn.Sequential(nn.Linear(width, width), nn.ReLU(), Dropout(dropout))

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        # As an image one pixel wide, (B, T, C) is already channels-last, which needs no copy.
        image = (self.norm(x) * keep).unsqueeze(2).permute(0, 3, 1, 2)
        return x + self.pointwise(self.depthwise(image).permute(0, 2, 3, 1).flatten(2))


class SequenceEncoder(nn.Module):
    """Positions, convolutions, self-attention and a linear layer."""

    def __init__(self, settings: VSLNet) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.positions = Positions(max(settings.max_clips, settings.max_words), width)
        self.blocks = nn.ModuleList(ConvBlock(width, dropout) for _ in range(settings.conv_blocks))
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, settings.heads, dropout, project=False)
        self.dropout = Dropout(dropout)
        self.out = nn.Sequential(
            nn.LayerNorm(width), Dropout(dropout), nn.Linear(width, width), Dropout(dropout)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x, keep = self.positions(x), mask[..., None].to(x.dtype)
        for block in self.blocks:
            x = block(x, keep)
        normed = self.dropout(self.norm(x))
        x = x + self.dropout(self.attention(normed, normed, normed, mask))
        return x + self.out(x)


class VSLNetEncoder(nn.Module):
    def __init__(self, settings: VSLNet, inputs: Inputs) -> None:
        super().__init__()
        width = settings.width
        self.words, self.characters = Words(inputs, learn_unknown=True), Characters(settings)
        self.text = nn.Linear(inputs.word_dim + 10 * settings.char_channels, width)
        self.video = nn.Linear(inputs.clip_dim, width)
        self.dropout = Dropout(settings.dropout)
        self.shared = SequenceEncoder(settings)
        self.co_attention = ContextQueryAttention(width, settings.dropout)
        self.word_weight = nn.Linear(width, 1, bias=False)
        self.join = nn.Linear(2 * width, width)
        self.highlight = Readout(width, 1)

    def _watch(self, clips: Tensor, mask: Tensor) -> Tensor:
        return self.shared(self.video(self.dropout(clips)), mask)

    def forward(self, batch: Batch) -> Encoding:
        mask, word_mask = batch.clip_mask, batch.word_mask
        words = self.text(torch.cat([self.dropout(self.words(batch)), self.characters(batch)], dim=-1))
        words = self.shared(words, word_mask)  # (B, L, C)
        clips = batch.per_video(self._watch)  # (B, T, C)
        clips = self.co_attention(clips, mask, words, word_mask)
        sentence = softmax_over(self.word_weight(words).mT, word_mask[:, None]) @ words  # (B, 1, C)
        clips = self.join(torch.cat([clips, sentence.expand_as(clips)], dim=-1))
        highlight = self.highlight(clips)
        clips = clips * highlight.sigmoid().to(clips.dtype)
        return Encoding.of(clips, mask, sentence[:, 0], masked_mean(clips, mask), highlight=highlight)


class VSLNetHead(BoundaryHead):
    def __init__(self, settings: VSLNet) -> None:
        super().__init__()
        width, self.highlight_weight = settings.width, settings.highlight_weight
        recurrent = settings.predictor == "lstm"
        self.block = None if recurrent else SequenceEncoder(settings)
        self.stages = nn.ModuleList(
            nn.LSTM(width, width, batch_first=True) if recurrent else nn.LayerNorm(width) for _ in range(2)
        )
        self.pointers = nn.ModuleList(mlp(2 * width, width, 1) for _ in range(2))

    def forward(self, encoding: Encoding) -> Output:
        output = {"mask": encoding.mask, "highlight": encoding.extras["highlight"][..., 0]}
        state = encoding.clips
        for name, stage, pointer in zip(("start", "end"), self.stages, self.pointers, strict=True):
            state = recur(stage, state) if self.block is None else self.block(state, encoding.mask)
            read = state if self.block is None else stage(state)
            output[name] = pointer(torch.cat([read, encoding.clips], dim=-1))[..., 0]
        return output

    def loss(self, output: Output, batch: Batch) -> Tensor:
        mask = output["mask"]
        first, last = moment_clips(batch, mask)
        margin = (0.1 * (last - first + 1)).round()
        widened = between(first - margin, last + margin, mask)
        highlight = clip_cross_entropy(output["highlight"], widened, mask, positive_weight=2)
        return super().loss(output, batch) + self.highlight_weight * highlight
