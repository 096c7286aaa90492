"""Our own method: learn what a sentence looks like where position cannot help, and move the moments."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.data.features import BLANK_ROW
from vmrlib.edits.shift import shift
from vmrlib.edits.time_map import TimeMap
from vmrlib.methods.base import Method, Outcome, Step
from vmrlib.models.base import Encoding, Model
from vmrlib.models.batch import Batch, Inputs
from vmrlib.models.layers import Dropout, Words, masked_mean, mlp
from vmrlib.models.targets import relevant_clips

MATCH_WIDTH = 32
MATCH_DROPOUT = 0.3
HINT_GAIN = 2  # so that the hint starts about as loud as the clips
HINT_CLIPS = 7  # a clip's hint is made from the scores of this many clips around it


def _root_mean_square(x: Tensor, mask: Tensor) -> Tensor:
    """(B, 1, 1), over the clips and channels of (B, T, C)."""
    return (masked_mean(x.square().mean(dim=2, keepdim=True), mask)[:, None] + 1e-12).sqrt()


class HintedEncoder(nn.Module):
    """Scores each clip against the sentence, knowing no position, and adds the scores to the clips."""

    def __init__(self, encoder: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.encoder, self.words, self.dropout = encoder, Words(inputs), Dropout(MATCH_DROPOUT)
        self.word_weight = mlp(inputs.word_dim, MATCH_WIDTH, 1)
        self.text = nn.Linear(inputs.word_dim, MATCH_WIDTH)
        self.video = nn.Linear(inputs.clip_dim, MATCH_WIDTH, bias=False)
        self.hint = nn.Linear(HINT_CLIPS, inputs.clip_dim)

    def forward(self, batch: Batch) -> Encoding:
        mask, words = batch.clip_mask, self.words(batch)
        weights = self.word_weight(words).sigmoid() * batch.word_mask[..., None]
        sentence = F.normalize(self.text((weights.mT @ words)[:, 0]), dim=-1)
        level = _root_mean_square(batch.clips, mask)
        clips = self.video(self.dropout(batch.clips)) / level
        # What a whole video shares says nothing about where to look in it.
        clips = (clips - masked_mean(clips, mask)[:, None]) * mask[..., None]
        scores = clips @ sentence[..., None]
        scores = (scores / _root_mean_square(scores, mask))[..., 0]
        around = F.pad(scores, [HINT_CLIPS // 2] * 2).unfold(1, HINT_CLIPS, 1)
        encoding = self.encoder(replace(batch, clips=batch.clips + HINT_GAIN * level * self.hint(around)))
        return replace(encoding, extras=encoding.extras | {"match_clips": clips, "match_sentence": sentence})


def match_loss(clips: Tensor, sentences: Tensor, batch: Batch) -> Tensor:
    """Each moment must pick its own sentence from the batch, and each sentence its own moment."""
    logits = masked_mean(clips, relevant_clips(batch, batch.clip_mask)) @ sentences.T
    return -(logits.log_softmax(dim=0) + logits.log_softmax(dim=1)).diagonal().mean() / 2


@dataclass(frozen=True)
class Recipe(Method):
    shift_share: float = 0.5  # of the training videos
    extra_footage: float = 1.0  # the most that a shifted video gains, in its own lengths
    match: bool = True  # add the matcher and its hint
    match_weight: float = 1.0

    def adapt(self, model: Model, untrained: Callable[[], Model]) -> None:
        if self.match:
            model.encoder = HintedEncoder(model.encoder, model.inputs)

    def shifted(self, step: Step) -> TimeMap:
        """Some of the videos, each shifted among the opening clips of another in the batch."""
        videos, rows = step.videos, step.videos.rows
        coin, amount, draws = step.rng.random((3, len(rows)))
        other = np.roll(rows, len(rows) // 2, axis=0)
        wanted = np.arange(rows.shape[1]) < (amount * self.extra_footage * videos.lengths)[:, None]
        # Another query on the same video would bring a second copy of the moment.
        is_own = (other[:, :1] == rows).any(axis=1, keepdims=True)
        footage = np.where(wanted & ~is_own, other, BLANK_ROW)
        return shift(videos, footage, step.has_order_word, draws).where(coin < self.shift_share, videos)

    def losses(self, model: Model, step: Step) -> Outcome:
        batch = step.batch(self.shifted(step))
        encoding = model.encoder(batch)
        output = model.head(encoding)
        losses = {"own": model.head.loss(output, batch)}
        if self.match and self.match_weight:
            clips, sentences = encoding.extras["match_clips"], encoding.extras["match_sentence"]
            losses["match"] = self.match_weight * match_loss(clips, sentences, batch)
        return Outcome(losses, output)
