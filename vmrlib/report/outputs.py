"""Showing a notebook's tables, figures and claims, and saving each with a record of what it rests on."""

import base64
import html
import inspect
import re
import textwrap
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Image, display
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from vmrlib.errors import VmrlibError
from vmrlib.files import replacing
from vmrlib.report.claims import judge
from vmrlib.report.escaping import keep_dollars, map_text, spreadsheet
from vmrlib.report.manifest import CLAIMS, LABELS, basis_of, read_manifest, read_table, update_manifest
from vmrlib.report.scores import labels
from vmrlib.report.style import use_style
from vmrlib.report.tex import latex_table
from vmrlib.study import Study
from vmrlib.version import VERSION

LIBRARIES = ("torch", "numpy", "scipy", "pandas", "matplotlib", "seaborn", "h5py")


class Outputs:
    """The tables and figures of one notebook, saved in `folder` and listed in its manifest.json.

    `rests_on` takes any of `LABELS`, or is empty for a schematic. Captions and cells are text, never markup.
    Each output is followed by its namesake in the folder `beside`, if there is one.
    """

    def __init__(self, folder: Path, notebook: str, seeds: Sequence[int], beside: Path | None = None) -> None:
        self.folder, self.notebook, self.seeds, self.beside = Path(folder), notebook, seeds, beside
        self._claims: dict[tuple[str, str], dict[str, Any]] = {}
        use_style()

    @classmethod
    def of(cls, study: Study, notebook: str) -> Self:
        """Under `demo`, each output is shown beside the one committed from the real annotations."""
        beside = study.saved_figures.with_name("public") if study.name == "demo" else None
        return cls(study.figures, notebook, study.seeds, beside)

    def table(
        self,
        name: str,
        frame: pd.DataFrame,
        *,
        caption: str,
        rests_on: Sequence[str],
        decimals: int | Mapping[Any, int] = 2,
        seeds: Sequence[int] | None = None,
        hide: Sequence[Any] = (),
    ) -> None:
        """Show `frame`, and write `name`.csv with every digit and `name`.tex rounded.

        `decimals` is one number, or one for each column that should differ from 2. Columns or titles named
        in `hide` are only in the files, and so is `seed sd`. A `published` label joins `rests_on`.
        """
        entry = self._entry(name, (".csv", ".tex"), caption, rests_on, seeds)
        if "published" not in entry["data"] and _has_label(frame, "published"):
            entry["data"].append("published")
        caption = f"{caption} {_basis(entry['data'])}"
        index, cells = _has_index(frame), _for_readers(frame, decimals)
        is_number = frame.dtypes.map(pd.api.types.is_numeric_dtype).tolist()
        tex = latex_table(cells, is_number, index, name, caption)
        with (
            replacing(self.folder / f"{name}.csv") as first,
            replacing(self.folder / f"{name}.tex") as second,
        ):
            _write_csv(frame, first)
            second.write_text(tex, encoding="utf-8")
        update_manifest(self.folder, {name: entry})
        shown = _without(cells, hide)
        if shown.shape != cells.shape:
            caption += f" {name}.csv has more columns."
        _show(name, caption, _html(shown, index), shown.to_string(index=index) + "\n")
        if other := self._namesake(name, ".csv"):
            index_columns = index * frame.index.nlevels
            if frame.columns.nlevels > 1:  # the other table can have other factors, each with no title
                index_columns = re.split(rb"[^,]", other.read_bytes(), maxsplit=1)[0].count(b",")
            theirs = _without(read_table(other, frame.columns.nlevels, index_columns), hide)
            if not isinstance(decimals, int):  # and columns that this one lacks
                decimals = dict.fromkeys(theirs, max(decimals.values(), default=2)) | dict(decimals)
            _show_namesake(other, _html(_for_readers(theirs, decimals), index))

    def claim(
        self,
        text: str,
        evidence: pd.DataFrame,
        *,
        rests_on: Sequence[str],
        paper: str = "ours",
        shown_in: str = "argued",
        measure: str = "gain",
        seeds: Sequence[int] | None = None,
        needs_real_features: bool = False,
    ) -> None:
        """Judge a claim by gains that are above zero if it is true, show the verdict, and save it.

        `shown_in` is the paper's own evidence, and `measure` says what ours is. Simulated features cannot
        speak to a claim about a score itself, which `needs_real_features`.
        """
        name, about = self.notebook + CLAIMS, "The claims that this notebook tests."
        own = self._entry(name, [".csv"], about, rests_on, seeds)
        is_real = "real features" in rests_on and "simulated features" not in rests_on
        found = judge(evidence, can_tell=is_real or not needs_real_features)
        row = {"verdict": found["verdict"], "measure": measure, "shown in": shown_in} | found
        self._claims[paper, text] = row | {
            "seeds": len(own["seeds"]),
            "ours rests on": ", ".join(own["data"]),
        }
        claims = pd.DataFrame.from_dict(self._claims, "index").rename_axis(["paper", "claim"])
        with replacing(self.folder / f"{name}.csv") as csv:
            _write_csv(claims, csv)
        update_manifest(self.folder, {name: self._entry(name, [".csv"], about, basis_of(claims), None)})
        counts = f"{found['for']} for and {found['against']} against, of {found['of']}"
        detail = f"{measure}: {found['ours']:+z.1f} on average; {counts}" if found["of"] else "no comparison"
        claim, outcome = f"“{text}” ({paper}, {shown_in}):", f"({detail}). {_basis(own['data'])}"
        page = f"<p>{html.escape(claim)} <b>{found['verdict']}</b> {html.escape(outcome)}</p>"
        _show_page(page, f"{claim} {found['verdict']} {outcome}")

    def figure(
        self,
        name: str,
        fig: Figure,
        *,
        caption: str,
        rests_on: Sequence[str],
        seeds: Sequence[int] | None = None,
        numbers: pd.DataFrame | None = None,
    ) -> None:
        """Show `fig`, write `name`.png and `name`.pdf, and close it. Its labels are text, never formulas.

        The `numbers` that it draws, if given, go to `name`.csv.
        """
        entry = self._entry(
            name, [".png", ".pdf"] + [".csv"] * (numbers is not None), caption, rests_on, seeds
        )
        plt.close(fig)  # or the notebook would show it again when the cell ends
        keep_dollars(fig)
        basis = _basis(entry["data"])
        with replacing(self.folder / f"{name}.png") as png, replacing(self.folder / f"{name}.pdf") as pdf:
            _save(fig, basis, png, pdf)
            if numbers is not None:
                with replacing(self.folder / f"{name}.csv") as csv:
                    _write_csv(numbers, csv)
        update_manifest(self.folder, {name: entry})
        display(Image((self.folder / f"{name}.png").read_bytes()))
        _show(name, f"{caption} {basis}")
        if rests_on and (other := self._namesake(name, ".png")):
            picture = base64.b64encode(other.read_bytes()).decode()
            _show_namesake(other, f'<img alt="{name}" src="data:image/png;base64,{picture}">')

    def _namesake(self, name: str, suffix: str) -> Path | None:
        if self.beside and name in read_manifest(self.beside) and (self.beside / f"{name}{suffix}").is_file():
            return self.beside / f"{name}{suffix}"
        return None

    def _entry(
        self,
        name: str,
        suffixes: Sequence[str],
        caption: str,
        data: Sequence[str],
        seeds: Sequence[int] | None,
    ) -> dict[str, Any]:
        if not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
            raise VmrlibError(f"{name!r} cannot name an output: use letters, digits, '_' and '-'.")
        if isinstance(data, str) or not set(data) <= set(LABELS):
            raise VmrlibError(f"{name}: rests_on is {data!r}; give a list drawn from {', '.join(LABELS)}.")
        return {
            "files": [name + suffix for suffix in suffixes],
            "notebook": self.notebook,
            "caption": caption,
            "data": [label for label in LABELS if label in data],
            "seeds": [int(seed) for seed in (self.seeds if seeds is None else seeds)],
            "versions": {"vmrlib": VERSION} | {library: version(library) for library in LIBRARIES},
        }


def say(text: str) -> None:
    """Show Markdown, for prose that quotes computed numbers."""
    text = inspect.cleandoc(text)
    markdown = re.sub(r"(?<=R\d)@", r"\\@", text)  # or JupyterLab takes R1@0.5 for an email address
    display({"text/markdown": markdown, "text/plain": text}, raw=True)


def show_source(*objects: Any) -> None:
    """Show the code of functions or classes. Both JupyterLab and GitHub highlight a fenced block."""
    sources = [inspect.getsource(getattr(item, "fget", item)) for item in objects]
    code = "\n\n".join(map(textwrap.dedent, sources))
    display({"text/markdown": f"````python\n{code}````", "text/plain": code}, raw=True)


def _basis(data: Sequence[str]) -> str:
    return f"Rests on: {', '.join(data)}." if data else "Schematic: rests on no data."


def _html(cells: pd.DataFrame, index: bool) -> str:
    # JupyterLab would put a title over the last of its columns, as if it covered no others.
    ruled = '" style="text-align: center; border-bottom: 1px solid gray">'
    return cells.to_html(index=index, border=0).replace('" halign="left">', ruled)


def _show(name: str, caption: str, table_html: str = "", table_text: str = "") -> None:
    _show_page(f"{table_html}<p><b>{name}.</b> {html.escape(caption)}</p>", f"{table_text}{name}. {caption}")


def _show_namesake(path: Path, content_html: str) -> None:
    entry = read_manifest(path.parent)[path.stem]
    title = html.escape(f"For comparison, {path.stem} as saved from the {path.parent.name} profile")
    caption = html.escape(f"{entry['caption']} {_basis(entry['data'])}")
    page = f"<details open><summary><b>{title}</b></summary>{content_html}<p>{caption}</p></details>"
    _show_page(page, f"For comparison, see figures/{path.parent.name}/{path.name}.")


def _show_page(page: str, text: str) -> None:
    # MathJax pairs dollar signs only within one element.
    display({"text/html": page.replace("$", "<span>$</span>"), "text/plain": text}, raw=True)


def _has_label(frame: pd.DataFrame, label: str) -> bool:
    return any(label in labels(key) for key in (*frame.columns, *frame.index))


def _without(frame: pd.DataFrame, hide: Sequence[Any]) -> pd.DataFrame:
    return frame.loc[:, [{key, *labels(key)}.isdisjoint([*hide, "seed sd"]) for key in frame.columns]]


def _has_index(frame: pd.DataFrame) -> bool:
    return not (isinstance(frame.index, pd.RangeIndex) and frame.index.name is None)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    text = map_text(frame, spreadsheet).to_csv(index=_has_index(frame), lineterminator="\n")
    path.write_text(text, encoding="utf-8")


def _save(fig: Figure, basis: str, png: Path, pdf: Path) -> None:
    """Lay the figure out once, and save it cropped, with `basis` below it."""
    if engine := fig.get_layout_engine():
        engine.execute(fig)
    # The saved page grows to hold the note. A figure's legend would follow its edge, so it is pinned.
    for legend in fig.legends:
        anchor = legend.get_bbox_to_anchor().transformed(fig.transFigure.inverted())
        legend.set_bbox_to_anchor(anchor, fig.transFigure)
    box, (width, height) = fig.get_tightbbox(), fig.get_size_inches()
    note = fig.text(box.x0 / width, (box.y0 - 0.08) / height, basis, va="top", size=8, color="0.35")
    page = Bbox.union([box, note.get_window_extent().transformed(fig.dpi_scale_trans.inverted())]).padded(0.1)
    # Given any layout engine, even "none", savefig first draws the figure an extra time.
    with plt.rc_context({"figure.constrained_layout.use": False}):
        fig.set_layout_engine(None)
        fig.savefig(png, dpi=110, bbox_inches=page)
        fig.savefig(pdf, dpi=200, bbox_inches=page, metadata={"CreationDate": None})
    note.remove()


def _for_readers(frame: pd.DataFrame, decimals: int | Mapping[Any, int]) -> pd.DataFrame:
    shown = frame.astype(object)
    for i, column in enumerate(frame.columns):
        places = decimals if isinstance(decimals, int) else decimals.get(column, 2)
        shown.isetitem(i, [_rounded(value, places) for value in shown.iloc[:, i]])
    return shown


def _rounded(value: Any, places: int) -> str:
    if pd.isna(value) is True:
        return "–"
    return f"{value:z.{places}f}" if isinstance(value, float | np.floating) else str(value)
