"""The table of `vmrlib compare`, for the terminal, a paper, a spreadsheet or a web page."""

import html
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from vmrlib.metrics import HEADLINE_METRICS

# The figures that have an interval beside them, with their headings and formats.
_PAIRED = {
    "margin": ("Over guessing", "+z.1f"),
    "to_best": ("To best", "+z.1f"),
    "lost": ("From video", "z.1f"),
}
COLUMNS = [
    *("name", "kind", "queries", *HEADLINE_METRICS, "R1@0.5_low", "R1@0.5_high"),
    *(column + part for column in (*_PAIRED, "missed") for part in ("", "_low", "_high")),
    *("lost_of", "lost_from", "lost_queries"),
]
# How each kind of file opens, by which an earlier table is known.
_TEX = "% Written by vmrlib compare. It needs the packages booktabs and graphicx.\n"
_CSV = ",".join(COLUMNS) + "\n"
_HTML = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="vmrlib compare">
"""
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Models compared</title>
<style>
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem; font: 1rem/1.4 system-ui, sans-serif }
div { overflow-x: auto }
table { width: 100%; border-collapse: collapse; border-block: 2px solid; font-variant-numeric: tabular-nums }
th, td { padding: .3em .6em; text-align: right; white-space: nowrap }
tbody { border-top: 1px solid }
tbody th { font-weight: 400; text-align: left }
</style>
"""


def is_ours(text: str) -> bool:
    """Whether a file is one of these tables, and has not grown into a document around it."""
    if text.startswith(_CSV):
        return all(line.count(",") >= len(COLUMNS) - 1 for line in text.splitlines())
    ends = (_TEX, "\\end{table}"), (_HTML, "</html>")
    return any(
        text.startswith(first) and text.rstrip().partition(last)[1:] == (last, "") for first, last in ends
    )


def cells(table: pd.DataFrame) -> pd.DataFrame:
    """The figures as text, without the columns that no row has a figure in."""

    def shown(column: str, form: str = ".1f") -> list[str]:
        return ["" if np.isnan(value) else format(value, form).replace("-", "−") for value in table[column]]

    found = {metric: shown(metric) for metric in HEADLINE_METRICS}
    for column, (heading, form) in _PAIRED.items():
        marks = np.where((table["lost_from"] == "twins") & (column == "lost"), "†", "")
        parts = shown(column, form), marks, shown(f"{column}_low", "z.1f"), shown(f"{column}_high", "z.1f")
        found[heading] = [
            f"{value}{mark} ({low}, {high})" if low else value
            for value, mark, low, high in zip(*parts, strict=True)
        ]
    found["Missed"] = shown("missed")
    filled = {heading: text for heading, text in found.items() if any(text)}
    return pd.DataFrame(filled, table.index.rename(None))


def terminal(table: pd.DataFrame, caption: str, notes: Sequence[str]) -> str:
    lines = [line.rstrip() for line in cells(table).to_string().replace("−", "-").splitlines()]
    below = [textwrap.fill(note, 100, break_on_hyphens=False) for note in (caption, *notes)]
    return "\n".join([*lines, "", *below])


def latex(table: pd.DataFrame, caption: str) -> str:
    from vmrlib.report.tex import latex_table  # slow to import, as is `escaping`

    text = cells(table)
    written = latex_table(text, [True] * text.shape[1], True, "comparison", caption)
    lines = written.replace("†", r"$^\dagger$").split("\n")
    first, kinds = lines.index(r"\midrule") + 1, table["kind"].to_numpy()
    for row in np.flatnonzero(kinds[1:] != kinds[:-1])[::-1]:
        lines.insert(first + row + 1, r"\midrule")
    return _TEX + "\n".join(lines)


def csv(table: pd.DataFrame, caption: str) -> str:
    """Every figure in a column of its own. A caption would trip a reader of CSV, so there is none."""
    from vmrlib.report.escaping import spreadsheet

    whole = table.astype({"lost_queries": "Int64"})
    return whole.rename(index=spreadsheet).to_csv(float_format="%.2f", lineterminator="\n")


def html_table(table: pd.DataFrame, caption: str) -> str:
    return f"<div>{cells(table).to_html(border=0)}</div>\n<p>{html.escape(caption)}</p>"


def page(table: pd.DataFrame, caption: str) -> str:
    return f"{_HTML}{_HEAD}{html_table(table, caption)}\n</html>\n"


WRITERS = {".tex": latex, ".csv": csv, ".html": page}
