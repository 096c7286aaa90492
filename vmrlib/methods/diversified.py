"""Diversified augmentation with domain adaptation (Ren et al., eq. 4-10)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vmrlib.edits.length import diversify
from vmrlib.methods.base import Method, Outcome, Step
from vmrlib.models.base import Model, SpanDistribution
from vmrlib.models.batch import on
from vmrlib.models.layers import mlp

# What a distribution gives a clip that only the other video has.
MISSING_CLIP_PROBABILITY = 1e-6


def reverse_gradient(x: Tensor, strength: float) -> Tensor:
    """The same values going forward; coming back, the gradient is multiplied by -strength."""
    return x.detach() - strength * (x - x.detach())


def domain_loss(discriminator: nn.Module, original: Tensor, augmented: Tensor, strength: float) -> Tensor:
    """Eq. 6-7, on pooled vectors (B, P). The discriminator descends this loss and the encoder climbs it."""
    pooled = reverse_gradient(torch.stack([original, augmented]), strength)
    # Unnormalised, the encoder could win just by making its outputs huge.
    logits = discriminator(F.layer_norm(pooled, pooled.shape[-1:]))[..., 0]
    return F.softplus(logits[0]) + F.softplus(-logits[1])


def divergence_loss(original: SpanDistribution, augmented: SpanDistribution, bounded: bool) -> Tensor:
    """Eq. 8 for each query, comparing clips by their index from the start of the video."""
    clips = max(original.mask.shape[1], augmented.mask.shape[1])
    log_p, log_q = (
        F.pad(torch.stack(spans.log_marginals()), (0, clips - spans.mask.shape[1]))
        for spans in (original, augmented)
    )
    in_p, in_q = (
        F.pad(spans.reachable(), (0, clips - spans.mask.shape[1])) for spans in (original, augmented)
    )
    log_q = log_q.masked_fill(~in_q, math.log(MISSING_CLIP_PROBABILITY))
    loss = 1 - (log_p.exp() * (log_p - log_q) * in_p).sum(dim=(0, 2))
    return loss.relu() if bounded else loss


@dataclass(frozen=True)
class Diversified(Method):
    shorten: bool = True
    lengthen: bool = True
    shorten_beta_s: float = 10.0
    lengthen_beta_s: float = 10.0
    domain_weight: float = 1.0  # eq. 10's lambda 2
    divergence_weight: float = 1.0  # eq. 10's lambda 3
    bounded: bool = True  # as printed, eq. 8 can fall for ever
    ramp: bool = True  # raise the reversal's strength from 0 to 1, as Ganin et al. do

    @property
    def encoder_passes(self) -> int:
        return 2

    def adapt(self, model: Model, untrained: Callable[[], Model]) -> None:
        if self.domain_weight:
            width = model.widths()["pooled"]
            model.aids["domain"] = mlp(width, width, 1)

    def losses(self, model: Model, step: Step) -> Outcome:
        partners = diversify(
            step.videos,
            step.has_order_word,
            self.shorten_beta_s if self.shorten else None,
            self.lengthen_beta_s if self.lengthen else None,
            step.rng,
        )
        batches = step.batch(step.videos), step.batch(partners)
        encodings = [model.encoder(batch) for batch in batches]
        outputs = [model.head(encoding) for encoding in encodings]
        own, augmented = map(model.head.loss, outputs, batches, strict=True)
        losses = {"own": own / 2, "augmented": augmented / 2}
        # An unchanged partner is no other domain, and has nothing to diverge from.
        changed = on(own.device, partners.lengths != step.videos.lengths)
        share = changed / changed.sum().clamp(min=1)
        if self.domain_weight:
            strength = math.tanh(5 * step.progress) if self.ramp else 1.0
            domain = domain_loss(model.aids["domain"], encodings[0].pooled, encodings[1].pooled, strength)
            losses["domain"] = self.domain_weight * share @ domain
        if self.divergence_weight:
            original, partner = map(model.head.distribution, outputs)
            losses["divergence"] = (
                self.divergence_weight * share @ divergence_loss(original, partner, self.bounded)
            )
        return Outcome(losses, outputs[0])
