"""The `vmrlib` command: a thin layer over the package's functions of the same names."""

import os
import sys
from collections import Counter
from collections.abc import Sequence

import tyro

import vmrlib
from vmrlib.cli import audit, evaluate, generate, reproduce, train

COMMANDS = (
    audit.audit,
    audit.compare,
    evaluate.evaluate,
    generate.generate,
    train.train,
    train.predict,
    reproduce.reproduce,
)


def main(args: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    args = sys.argv[1:] if args is None else args
    try:
        _refuse_repeats(args)
        tyro.extras.subcommand_cli_from_dict(
            {command.__name__: command for command in COMMANDS},
            prog="vmrlib",
            description=vmrlib.__doc__,
            args=args,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except BrokenPipeError:  # the reader left, as `head` does; Python's last flush must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (vmrlib.VmrlibError, OSError) as error:
        message = " ".join(str(error).splitlines())
    except MemoryError:
        # Printed below, once the failed work has let go of its memory.
        message = "ran out of memory. Close other programs, or work on a smaller part of the data."
    except KeyboardInterrupt:
        print("vmrlib: interrupted", file=sys.stderr)
        return 130
    else:
        return 0
    print("vmrlib:", message, file=sys.stderr)
    return 1


def _refuse_repeats(args: Sequence[str]) -> None:
    """The parser would keep only the last of a repeated option's values."""
    options = Counter(arg.partition("=")[0].replace("_", "-") for arg in args if arg.startswith("--"))
    if repeated := [option for option, count in options.items() if count > 1]:
        raise vmrlib.VmrlibError(
            f"{repeated[0]} is given twice, so one would be ignored. Give it once; an option that takes "
            "several values lists them after it, and `vmrlib compare` scores several prediction files."
        )
