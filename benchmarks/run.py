"""Time vmrlib's side of every row in docs/performance.md.

python benchmarks/run.py [ROW ...] [--device cuda] [--json]
"""

import sys
import tempfile
from functools import partial
from json import dumps
from pathlib import Path

import pandas as pd
import tyro
from analysis import bias, scoring
from commands import commands, run_all
from edit_share import edit_share
from epochs import model_times
from flops import flops
from scaling import scaling
from threadpoolctl import threadpool_limits
from workloads import WORKLOADS, Setup

from vmrlib.errors import VmrlibError
from vmrlib.runs.devices import choose_device, in_fixed_order, reproducibly

ROWS = {name: partial(model_times, workload) for name, workload in WORKLOADS.items()} | {
    "flops": flops,
    "bias": bias,
    "scoring": scoring,
    "edits": edit_share,
    "scaling": scaling,
    "commands": commands,
    "run-all": run_all,
}


def main(rows: tuple[str, ...] = (), /, device: str = "cpu", json: bool = False, toy: bool = False) -> None:
    """Time vmrlib.

    Args:
        rows: The rows to time; by default, all.
        device: Where models train and predict.
        json: Print one JSON object and nothing else.
        toy: Only check that the rows run, offline and at tiny sizes.
    """
    if unknown := [name for name in rows if name not in ROWS]:
        raise VmrlibError(f"There is no row {unknown[0]!r}: choose from {', '.join(ROWS)}.")
    results = {}
    for name in rows or ROWS:
        with tempfile.TemporaryDirectory() as scratch, reproducibly(), threadpool_limits(1):
            setup = Setup(choose_device(device), Path(scratch), toy)
            with in_fixed_order(setup.device):
                results[name] = list(ROWS[name](setup))
        if not json:
            table = pd.DataFrame(results[name]).to_string(
                index=False, float_format="{:.4g}".format, na_rep=""
            )
            print(f"{name}\n{table}\n", flush=True)
    if json:
        print(dumps(results, indent=2))


if __name__ == "__main__":
    try:
        tyro.cli(main, config=(tyro.conf.FlagCreatePairsOff,))
    except VmrlibError as error:
        sys.exit(str(error))
