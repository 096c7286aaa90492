"""A table as LaTeX that fits its page. It needs the packages booktabs and graphicx."""

from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from vmrlib.report.escaping import latex, map_text

# A table is shrunk if it must be, and never enlarged. A fifth of the page is left for its caption.
_SHRINK = (
    r"\resizebox*{!}{\ifdim\totalheight>0.8\textheight 0.8\textheight\else\totalheight\fi}{%",
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
)


def latex_table(cells: pd.DataFrame, is_number: Sequence[bool], index: bool, name: str, caption: str) -> str:
    """`cells` are already text; `is_number` says which columns to align on the right."""
    labels = index * cells.index.nlevels
    tabular = map_text(cells, latex).to_latex(
        index=index,
        escape=False,
        multirow=False,  # would need another package
        multicolumn_format="c",
        column_format="l" * labels + "".join("r" if flag else "l" for flag in is_number),
    )
    lines = tabular.splitlines()
    if cells.columns.nlevels > 1:
        lines.insert(lines.index(r"\toprule") + 2, _rules(cells.columns.get_level_values(0), labels))
    head = r"\begin{table}", r"\centering", rf"\caption{{{latex(caption)}}}", rf"\label{{tab:{name}}}"
    return "\n".join([*head, *_SHRINK, *lines]) + "}}\n\\end{table}\n"


def _rules(titles: pd.Index, skipped: int) -> str:
    """A rule under each title, to show which columns it covers."""
    groups = groupby(enumerate(titles, start=skipped + 1), key=lambda column: column[1])
    places = ([place for place, _ in group] for _, group in groups)
    return " ".join(rf"\cmidrule(lr){{{own[0]}-{own[-1]}}}" for own in places)
