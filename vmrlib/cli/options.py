"""How the commands' options are shown in `--help`, and how their results are printed."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any

import tyro

File = Annotated[Path, tyro.conf.arg(metavar="FILE")]
OptionalFile = Annotated[Path | None, tyro.conf.arg(metavar="FILE")]
Files = Annotated[tuple[Path, ...], tyro.conf.arg(metavar="FILE [FILE ...]")]
Folder = Annotated[Path, tyro.conf.arg(metavar="DIR")]
Features = Annotated[tuple[Path, ...], tyro.conf.arg(metavar="PATH [PATH ...]")]
Name = Annotated[str, tyro.conf.arg(metavar="NAME")]
Seed = Annotated[int, tyro.conf.arg(metavar="N")]
Count = Annotated[int | None, tyro.conf.arg(metavar="N")]
OnByDefault = Annotated[bool, tyro.conf.arg(help_behavior_hint="")]  # the flag is --no-NAME
Device = Annotated[str | None, tyro.conf.arg(metavar="DEVICE")]


def show(result: Any, json: bool) -> None:
    print(dumps(result.as_dict(), indent=2) if json else result, flush=True)
