"""Test sets that depend on the result being tested, for the `on` of `scores`."""

from functools import lru_cache

import numpy as np
import torch

from vmrlib.models.base import Head, Output, best_spans
from vmrlib.runs.result import Result
from vmrlib.runs.run import View
from vmrlib.spans import grid_cells, iou, is_hit

MAX_BET_CLIPS = 128  # `best_bet` compares every span with every other


def reversed_half(result: Result, split: str = "test") -> View:
    """The split reversed by this model's own density or, for a second stage, by its base's."""
    return View(split, result.run.select_on[-1] if result.run.base else result.redis())


def both_halves(result: Result, split: str = "test") -> list[View]:
    """The ReDis test set: the original split together with its reversed copy."""
    return [View(split), reversed_half(result, split)]


def iid_and_ood(result: Result) -> dict[str, View]:
    """A resplit's two test splits, the main one first; or another data set's only one."""
    if "test_iid" in result.run.corpus.splits:
        return {"ood": View("test"), "iid": View("test_iid")}
    return {"test": View("test")}


def protocols(result: Result) -> dict[str, View | list[View]]:
    """The protocols that a result's data set serves."""
    if "ood" in iid_and_ood(result):
        return {"Resplit": View("test")}
    return {"Traditional": View("test"), "ReDis": both_halves(result)}


def can_bet(result: Result) -> bool:
    return result.run.model.max_clips <= MAX_BET_CLIPS


def best_bet(head: Head, output: Output, top: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A `View`'s `decode`: rank spans by their chance of a hit at IoU 0.5, not by their own probability."""
    spans = head.distribution(output)
    start, stop = grid_cells(spans.mask.shape[1]).T
    chance = torch.zeros_like(spans.log_p)
    chance[:, start, stop - 1] = spans.p[:, start, stop - 1] @ _hits(spans.mask.shape[1]).to(chance)
    return best_spans(chance, spans.valid, spans.mask, top, overlap=0.5)


@lru_cache(maxsize=4)
def _hits(clips: int) -> torch.Tensor:
    cells = grid_cells(clips)
    return torch.tensor(np.array([is_hit(iou(cell, cells), 0.5) for cell in cells]))
