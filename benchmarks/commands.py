"""Whole commands: wall time on every core, start-up included, and peak memory."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from timing import Record, whole_command
from workloads import Setup, dataset, write_queries

CHECKOUT = Path(__file__).resolve().parent.parent
REPEATS = 3


def commands(setup: Setup) -> Iterator[Record]:
    audit: list[object] = ["--dataset", "activitynet"]
    if setup.toy:
        splits = dataset("activitynet", toy=True).splits
        audit = [
            f"--{name}={write_queries(setup.scratch / f'{name}.jsonl', splits[name])}" for name in splits
        ]
    for name, options in ("--help", []), ("audit", audit):
        command = [sys.executable, "-m", "vmrlib", name, *options]
        results = [whole_command(command) for _ in range(1 if setup.toy else REPEATS)]
        yield {"command": name, **sorted(results, key=lambda result: result["wall_s"])[len(results) // 2]}


def run_all(setup: Setup) -> Iterator[Record]:
    """In a copy of the checkout, so that the user's store and figures are never touched."""
    for folder in "vmrlib", "notebooks", "figures/public":
        shutil.copytree(CHECKOUT / folder, setup.scratch / folder, ignore=shutil.ignore_patterns(".*"))
    for file in "run_all.sh", "pyproject.toml", ".python-version", "README.md", "LICENSE":
        shutil.copy(CHECKOUT / file, setup.scratch)
    command = [
        setup.scratch / "run_all.sh",
        "--device",
        setup.device,
        *(["--only", "01"] if setup.toy else []),
    ]
    # With this Python first on the path, the script finds its dependencies and installs nothing.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for store in "empty", "full":
        yield {"store": store, **whole_command(command, environment)}
