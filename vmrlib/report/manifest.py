"""A folder of outputs: its manifest, and reading back its tables and claims."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from vmrlib.errors import VmrlibError
from vmrlib.files import replacing

LABELS = ("real annotations", "generated annotations", "simulated features", "real features", "published")
MANIFEST_FORMAT = 1
CLAIMS = "_claims"  # ends the name of the output that holds a notebook's claims


def read_manifest(folder: Path) -> dict[str, dict[str, Any]]:
    """The outputs listed in `folder`, by name."""
    path = folder / "manifest.json"
    if not path.exists():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] == MANIFEST_FORMAT:
            return manifest["outputs"]
    except ValueError, KeyError, TypeError:
        pass
    raise VmrlibError(f"{path} is damaged or from another version of vmrlib: delete it and run again.")


def read_table(path: Path, header_rows: int, index_columns: int) -> pd.DataFrame:
    """A CSV file that `Outputs` wrote."""
    header = list(range(header_rows)) if header_rows > 1 else 0
    try:
        return pd.read_csv(path, header=header, index_col=list(range(index_columns)) or None)
    except OSError, ValueError, IndexError:
        raise VmrlibError(f"{path} is missing or damaged: run the notebook that writes it again.") from None


def update_manifest(folder: Path, entries: Mapping[str, dict[str, Any] | None]) -> None:
    """Add or replace `entries` in the manifest of `folder`; None removes one."""
    outputs = {name: entry for name, entry in sorted({**read_manifest(folder), **entries}.items()) if entry}
    with replacing(folder / "manifest.json") as scratch:
        scratch.write_text(json.dumps({"format": MANIFEST_FORMAT, "outputs": outputs}, indent=1) + "\n")


def read_claims(*folders: Path) -> pd.DataFrame:
    """Every notebook's claims, by paper. A notebook's claims in a later folder replace its earlier ones."""
    files = {name: folder / f"{name}.csv" for folder in folders for name in read_manifest(folder)}
    found = [read_table(files[name], 1, 2) for name in sorted(files) if name.endswith(CLAIMS)]
    if not found:
        index = pd.MultiIndex.from_tuples([], names=["paper", "claim"])
        return pd.DataFrame(index=index, columns=["verdict", "seeds", "ours rests on"])
    claims = pd.concat(found).sort_index(level="paper", sort_remaining=False, kind="stable")
    return claims.drop(columns=["published"] * bool(claims["published"].isna().all()))


def gather_claims(saved: Path, draft: Path, numbers: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Every claim, and which of the notebooks with these `numbers` have saved none.

    While any has not, the rest of the rows come from the table `claims` in `saved`, so that none is lost.
    """
    claims, listed = read_claims(saved, draft), read_manifest(saved)
    claimed = {name[:2] for name in [*listed, *read_manifest(draft)] if name.endswith(CLAIMS)}
    waiting = sorted(set(numbers) - claimed)
    if not (waiting and "claims" in listed):
        return claims, waiting
    earlier = read_table(saved / "claims.csv", 1, 2)
    if claims.empty:
        return earlier, waiting
    both = pd.concat([claims, earlier.drop(claims.index, errors="ignore")])
    order = earlier.index.union(claims.index, sort=False)
    return both.loc[order].sort_index(level="paper", sort_remaining=False, kind="stable"), waiting


def basis_of(claims: pd.DataFrame) -> list[str]:
    """The labels that any of these claims rests on."""
    return [label for label in LABELS if any(label in str(basis) for basis in claims["ours rests on"])]
