"""The training loop. Each epoch's randomness comes from the seed alone, so a resumed run is the same run."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from vmrlib.errors import VmrlibError
from vmrlib.methods.base import Step
from vmrlib.models.base import Model
from vmrlib.runs.checkpoint import Checkpoint, Curve
from vmrlib.runs.corpus import Feeder, Samples
from vmrlib.runs.devices import in_fixed_order
from vmrlib.runs.prediction import Answers, predict
from vmrlib.runs.run import Run, Schedule
from vmrlib.spans import iou, is_hit

SORTED_BATCHES = 8  # this many batches at a time are sorted by length, to keep padding small
PREDICTION_BATCHES = 8  # prediction stores no gradients, so its batches can be up to this much larger


def fit(run: Run, feeder: Feeder, folder: Path, base_weights: Path | None) -> None:
    """Train, resuming if `folder` holds a checkpoint. The epoch with the best validation mIoU is kept."""
    with in_fixed_order(feeder.device):
        torch.manual_seed(run.seed)
        model = run.build(feeder.inputs, base_weights).to(feeder.device)
        optimiser = make_optimiser(model, run.schedule)
        checkpoint = Checkpoint(folder, model, optimiser)
        curve = checkpoint.resume()
        while len(curve) < run.schedule.epochs:
            losses = train_epoch(run, model, optimiser, feeder, curve)
            if not math.isfinite(sum(losses.values())):
                raise VmrlibError(
                    f"Training diverged in epoch {len(curve) + 1}, at {losses}. Lower the rate."
                )
            curve.append({"epoch": len(curve) + 1, **losses, **validate(run, model, feeder)})
            checkpoint.save(curve, is_best=max(curve, key=lambda row: row["val mIoU"]) is curve[-1])
        checkpoint.finish(curve)


def train_epoch(
    run: Run, model: Model, optimiser: torch.optim.Optimizer, feeder: Feeder, curve: Curve
) -> dict[str, float]:
    """One pass over the training split; gives each loss term's mean."""
    schedule, samples = run.schedule, feeder.samples["train"]
    rng = np.random.default_rng([run.seed, len(curve), run.base is not None])
    torch.manual_seed(int(rng.integers(2**63)))
    scores = [row["val mIoU"] for row in curve]
    learning = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    history = defaultdict(list)
    model.train()
    for number, index in enumerate(shuffled_batches(samples, schedule.batch_size, rng)):
        progress = (len(curve) + (number + 0.5) / run.steps_per_epoch) / schedule.epochs
        videos = run.protocol.videos(samples, index, rng.random(len(index)))
        if run.method.edited_share < 1:
            videos = videos.where(rng.random(len(index)) < run.method.edited_share, samples.videos(index))
        batch = partial(feeder.batch, run.model, "train", index)
        losses, _ = run.method.losses(
            model, Step(videos, batch, samples.has_order_word[index], progress, rng)
        )
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        if schedule.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(learning, schedule.max_gradient_norm, foreach=True)
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate_at(progress, scores)
        optimiser.step()
        for name, loss in losses.items():
            history[name].append(loss.detach())
    return {f"{name} loss": torch.stack(values).mean().item() for name, values in history.items()}


def validate(run: Run, model: Model, feeder: Feeder) -> dict[str, float]:
    batch_size = PREDICTION_BATCHES * run.schedule.batch_size
    answers = Answers.concat([predict(model, feeder, view, batch_size) for view in run.validation])
    overlap = iou(answers.spans_s, answers.truth.windows_s).max(axis=1)
    return {"val mIoU": 100 * overlap.mean(), "val R1@0.5": 100 * is_hit(overlap, 0.5).mean()}


def shuffled_batches(samples: Samples, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    order = rng.permutation(len(samples))
    order = order[np.lexsort((samples.lengths[order], np.arange(len(order)) // (SORTED_BATCHES * size)))]
    for first in rng.permutation(np.arange(0, len(order), size)):
        yield order[first : first + size]


def make_optimiser(model: Model, schedule: Schedule) -> torch.optim.Optimizer:
    """Built after the method has adapted the model, so new parameters learn and frozen ones cannot."""
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in learning if p.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [p for p in learning if p.ndim <= 1], "weight_decay": 0.0},
    ]
    decoupled = schedule.optimiser == "adamw"
    return torch.optim.Adam(groups, eps=schedule.epsilon, decoupled_weight_decay=decoupled, fused=True)
