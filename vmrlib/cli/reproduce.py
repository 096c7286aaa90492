"""The options of `vmrlib reproduce`."""

from typing import Annotated

import tyro

import vmrlib
from vmrlib.cli.options import Count, Device


def reproduce(
    profile: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="PROFILE")] = "demo",
    only: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME [NAME ...]")] = (),
    datasets: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME [NAME ...]")] = (),
    seeds: Count = None,
    jobs: Count = None,
    device: Device = None,
    fresh: bool = False,
    publish: bool = False,
    scheduler: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS")] = None,
) -> None:
    """Run the notebooks, and write every table and figure.

    Args:
        profile: demo, public, paper, or a TOML file of your own.
        only: Run only the notebooks with these numbers or outputs, such as 01 or kong_table2.
        datasets: Use only these of the profile's data sets.
        seeds: How many seeds to train, in place of the profile's number.
        jobs: How many training runs go at once.
        device: Where to train, such as cpu or cuda.
        fresh: First empty the profile's store of trained runs.
        publish: Also copy the executed notebooks over notebooks/.
        scheduler: Train on the Dask cluster at this address, such as tcp://HOST:8786.
    """
    vmrlib.reproduce(profile, only, datasets, seeds, jobs, device, fresh, publish, scheduler=scheduler)
