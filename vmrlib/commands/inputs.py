"""What the commands share: checking a user's options, and saying what is in their annotations."""

import sys

from vmrlib.data.annotations import Annotations
from vmrlib.data.readers import dirt
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import dirt_in_words


def note(text: object) -> None:
    print(text, file=sys.stderr, flush=True)


def summary(annotations: Annotations, title: str) -> str:
    """How many rows are usable, and what was dirty."""
    clean = annotations.clean()
    lines = [f"{title}: {len(clean):,} queries in {len(set(clean.video)):,} videos."]
    if faults := dirt_in_words(dirt(annotations)):
        lines.append(f"  Dirty rows: {faults}.")
    if dropped := len(annotations) - len(clean):
        lines.append(f"  Left out, having no moment inside the video: {dropped:,}.")
    return "\n".join(lines)


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise VmrlibError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")


def json_id(qid: str) -> int | str:
    """A query's id as QVHighlights' own scripts expect it: a number, where that loses nothing."""
    return int(qid) if qid.isdecimal() and len(qid) < 16 and str(int(qid)) == qid else qid
