"""Attention, and the transformer layer that is built on it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.errors import VmrlibError
from vmrlib.models.layers import Dropout, softmax_over


class Attention(nn.Module):
    """Multi-head attention. The mask is (B, keys), or (B or 1, queries, keys)."""

    def __init__(self, width: int, heads: int, dropout: float, project: bool = True) -> None:
        super().__init__()
        if width % heads:
            raise VmrlibError(f"A width of {width} cannot be divided between {heads} attention heads.")
        self.heads, self.dropout = heads, Dropout(dropout)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width) if project else nn.Identity()

    def _split(self, x: Tensor) -> Tensor:
        """(B, N, C) as (B, heads, N, C / heads)."""
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def weights(self, query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
        """Where each query looks, softmax(Q K^T / sqrt(d)): (B, heads, queries, keys)."""
        q, k = self._split(self.query(query)), self._split(self.key(key))
        return softmax_over(q * q.shape[-1] ** -0.5 @ k.mT, _for_heads(mask))

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        if query.is_cuda:
            mixed = self._in_one_kernel(query, key, value, mask)
        else:
            mixed = self.dropout(self.weights(query, key, mask)) @ self._split(self.value(value))
        return self.out(mixed.transpose(1, 2).flatten(2))

    def _in_one_kernel(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        """The same, by torch's own routine, which is quicker on a GPU and slower on a CPU."""
        q, k, v = self._split(self.query(query)), self._split(self.key(key)), self._split(self.value(value))
        return F.scaled_dot_product_attention(q, k, v, _for_heads(mask), self.dropout.p * self.training)


def _for_heads(mask: Tensor | None) -> Tensor | None:
    return mask if mask is None else mask.view(len(mask), 1, -1, mask.shape[-1])


def feed_forward(width: int, hidden: int, dropout: float, gelu: bool = False) -> nn.Sequential:
    activation = nn.GELU() if gelu else nn.ReLU()
    return nn.Sequential(nn.Linear(width, hidden), activation, Dropout(dropout), nn.Linear(hidden, width))


class TransformerLayer(nn.Module):
    """A post-norm encoder layer or, with `cross`, a decoder layer. Positions join queries and keys only."""

    def __init__(
        self, width: int, heads: int, hidden: int, dropout: float, cross: bool = False, gelu: bool = False
    ) -> None:
        super().__init__()
        self.attention = Attention(width, heads, dropout)
        self.cross = Attention(width, heads, dropout) if cross else None
        self.feed_forward = feed_forward(width, hidden, dropout, gelu)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + cross))
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        position: Tensor | None = None,
        memory: tuple[Tensor, Tensor, Tensor] | None = None,  # keys, values and mask
    ) -> Tensor:
        placed = x if position is None else x + position
        x = self.norms[0](x + self.dropout(self.attention(placed, placed, x, mask)))
        if self.cross is not None and memory is not None:
            placed = x if position is None else x + position
            x = self.norms[1](x + self.dropout(self.cross(placed, *memory)))
        return self.norms[-1](x + self.dropout(self.feed_forward(x)))


class ContextQueryAttention(nn.Module):
    """Co-attention between clips and words through a trilinear similarity (Yu et al., QANet)."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.similarity = nn.Parameter(torch.randn(3, width) / width**0.5)
        self.join = nn.Linear(4 * width, width)
        self.dropout = Dropout(dropout)

    def forward(self, clips: Tensor, clip_mask: Tensor, words: Tensor, word_mask: Tensor) -> Tensor:
        of_clip, of_word, of_both = self.similarity.to(clips.dtype)
        v, q = self.dropout(clips), self.dropout(words)
        score = v @ (q * of_both + of_clip).mT + (q @ of_word)[:, None]  # (B, T, L)
        over_words = softmax_over(score, word_mask[:, None])
        over_clips = softmax_over(score.mT, clip_mask[:, None])
        a, b = over_words @ words, over_words @ (over_clips @ clips)
        return self.join(torch.cat([clips, a, clips * a, clips * b], dim=-1))
