"""Training and prediction, timed through the functions that a run calls."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from timing import Clock, Record, median_s, once_s
from workloads import Setup, Workload

from vmrlib.runs.corpus import Samples
from vmrlib.runs.prediction import predict
from vmrlib.runs.run import Run, View
from vmrlib.runs.training import PREDICTION_BATCHES, make_optimiser, train_epoch

WARM_UP_QUERIES = 4


def clock_for(device: torch.device) -> Clock:
    """On one CPU thread, CPU time is a quiet machine's wall time. A GPU's queued work is waited for."""

    def wall_s() -> float:
        torch.accelerator.synchronize(device)
        return time.perf_counter()

    return time.process_time if device.type == "cpu" else wall_s


class Trainer:
    """A run's model with its features loaded, and without validation or checkpoints."""

    def __init__(self, run: Run, device: torch.device) -> None:
        torch.manual_seed(run.seed)
        self.run, self.feeder, self.clock = run, run.corpus.load(device), clock_for(device)
        self.model = run.build(self.feeder.inputs).to(device)
        self.optimiser = make_optimiser(self.model, run.schedule)
        self.curve: list[dict[str, float]] = []

    def epoch(self) -> None:
        train_epoch(self.run, self.model, self.optimiser, self.feeder, self.curve)
        self.curve.append({"val mIoU": len(self.curve)})  # the next epoch is shuffled afresh

    def answer(self, top: int, batch_size: int) -> None:
        predict(self.model, self.feeder, View("val", top=top), batch_size)

    def warm_up(self, workload: Workload) -> None:
        """Train on a few queries and answer a few, which loads the kernels and the optimiser's state."""
        samples, splits = self.feeder.samples, self.run.corpus.splits
        self.feeder.samples = {
            name: Samples(name, split[:WARM_UP_QUERIES], self.feeder.table) for name, split in splits.items()
        }
        self.epoch()
        self.answer(workload.top, workload.prediction_batch_size)
        self.feeder.samples = samples

    def ms_per_query(self, work: Callable[[], None], split: str) -> float:
        return 1000 * median_s(work, self.clock) / len(self.feeder.samples[split])


def model_times(workload: Workload, setup: Setup) -> Iterator[Record]:
    """Prediction is timed at the original's batch size, and at the one that a run chooses."""
    workload = workload.sized_for(setup)
    run = workload.run(setup.toy)
    schedules = {"default": run.schedule, "fp32": replace(run.schedule, precision="fp32")}
    for precision, schedule in schedules.items():
        trainer = Trainer(replace(run, schedule=schedule), setup.device)
        trainer.warm_up(workload)
        answer = partial(trainer.answer, workload.top)
        record: Record = {"precision": precision}
        if workload.rehearse:
            first_s = once_s(partial(answer, workload.prediction_batch_size), trainer.clock)
            record["first_prediction_ms_per_query"] = 1000 * first_s / len(run.corpus.splits["val"])
            trainer.epoch()
        record |= {
            "training_ms_per_query": trainer.ms_per_query(trainer.epoch, "train"),
            "prediction_ms_per_query": trainer.ms_per_query(
                partial(answer, workload.prediction_batch_size), "val"
            ),
        }
        if precision == "default":
            own_size = PREDICTION_BATCHES * workload.batch_size
            record["own_batch_ms_per_query"] = trainer.ms_per_query(partial(answer, own_size), "val")
        yield record
