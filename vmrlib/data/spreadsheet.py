"""Delimited tables as spreadsheets save them, with the decimal mark of their times made plain."""

import csv
import re
from itertools import islice

from vmrlib.data.fields import TIME_ROLES, role_of, roles
from vmrlib.data.parsing import Entries, lines_of, shown
from vmrlib.errors import VmrlibError

HEADER_SEARCH_LINES = 20
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
# A separator is sure to mark thousands when a different mark follows it, or when it is a space.
_THOUSANDS = re.compile(r"(?<=\d)(,(?=\d{3}\.)|\.(?=\d{3},)|\s(?=\d{3}\b))")


def read_table(text: str, name: str) -> Entries:
    """(place, {heading: cell}) for each row below the header."""
    skipped, delimiter, header = find_header(text, name)
    headings = _headings(next(islice(lines_of(text), skipped - 1, None)), delimiter)
    times = [heading for heading, role in zip(headings, header, strict=True) if role in TIME_ROLES]
    needed = max(column for column, role in enumerate(header) if role)

    def rows() -> Entries:
        lines = islice(lines_of(text), skipped, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        place = f"{name}, line {skipped + 1}"
        try:
            for cells in reader:
                if any(cells := list(map(str.strip, cells))):
                    if any(cells[len(header) :]):
                        raise VmrlibError(f"{place}: more cells than headings; quote any with {delimiter!r}")
                    if len(cells) <= needed:
                        absent = shown(headings[len(cells)])
                        raise VmrlibError(f"{place}: the row ends before its column {absent}")
                    yield place, dict(zip(headings, cells, strict=False))
                place = f"{name}, line {skipped + reader.line_num + 1}"
        except csv.Error:
            limit = csv.field_size_limit()
            raise VmrlibError(f"{place}: badly quoted cell, or over {limit:,} characters") from None

    # The file is read twice, so that its rows need not all be held at once.
    written = {cell: _THOUSANDS.sub("", cell) for cell in {row[time] for _, row in rows() for time in times}}
    plain = _plain_times(written, name, delimiter)
    for place, row in rows():
        for time in times:
            if row[time] not in plain:
                doubt = f"{time} {row[time]!r} may be thousands or a decimal"
                raise VmrlibError(f"{place}: {doubt}; drop thousands separators")
            row[time] = plain[row[time]]
        yield place, row


def find_header(text: str, name: str) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter, and each column's role ("" for one that is not read)."""
    options = [
        (line, delimiter, _headings(content, delimiter))
        for line, content in enumerate(islice(lines_of(text), HEADER_SEARCH_LINES), 1)
        for delimiter in ",;\t|"
    ]
    line, delimiter, headings = max(options, key=lambda option: len(roles(tuple(option[2]))))
    role_by_heading = {heading: role for role, heading in roles(tuple(headings)).items()}
    if not role_by_heading:
        raise VmrlibError(
            f"{name}: not a known layout; it begins {shown(text.lstrip()[:100].partition('\n')[0])}, and "
            "a table needs a header such as video,duration,start,end,query or qid,pred_start,pred_end"
        )
    found = list(map(role_of, headings))
    for heading, role in role_by_heading.items():
        if found.count(role_of(heading)) > 1:
            what = role.replace("_", " ")
            raise VmrlibError(f"{name}, line {line}: two columns could be the {what}; rename one")
    return line, delimiter, [role_by_heading.get(heading, "") for heading in headings]


def _headings(line: str, delimiter: str) -> list[str]:
    line = line[:10_000].removeprefix("# CSV_HEADER = ")  # as VIA writes it
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _plain_times(cells: dict[str, str], name: str, delimiter: str) -> dict[str, str]:
    """Each time as written, and with a decimal point. One whose mark is in doubt is left out."""
    clocks = [cell for cell in cells if ":" in cell and cell.strip("0:")]
    if clocks and all(re.fullmatch(r"\d+:\d\d:00", cell) for cell in clocks):
        raise VmrlibError(
            f"{name}: every time is like {min(clocks)}, as when a spreadsheet takes mm:ss for hours and "
            "minutes; write them in seconds"
        )
    # 1,234 is read as a decimal only if the file's unambiguous numbers all use that mark.
    marks = {m for cell in cells.values() if not _MAYBE_THOUSANDS.fullmatch(cell) for m in ".," if m in cell}
    marks = marks or {"," if delimiter == ";" else "."}
    return {
        written: cell.replace(",", ".")
        for written, cell in cells.items()
        if not (grouped := _MAYBE_THOUSANDS.fullmatch(cell)) or marks == {grouped[1]}
    }
