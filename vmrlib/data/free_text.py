"""The span in a language model's answer. docs/data.md gives the rules, with examples.

Every pattern here either reads a bounded stretch or never backtracks, so time is linear in the text.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_CLOCK = r"\d{1,3}:\d\d?(?::\d\d?(?:[.,]\d{1,9})?|\.\d{1,20})?"
_NUMBER = r"\d{1,9}(?:\.\d{1,20})?"
_LENGTHS_S = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_UNIT = r"milliseconds?|ms|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|秒|frames?|%|per\s?cent"
_TIME = re.compile(
    rf"""(?<![a-z\d_])(?<!\d[.,:])
    (?: (?P<clock>{_CLOCK})
      | (?: (?P<hours>\d\d?) \ ?h(?:ours?|rs?)? ,?\ ? (?=\d\d?\ ?m) )?
        (?: (?P<minutes>\d{{1,3}}) \ ?m(?:inutes?|ins?)? ,?\ ? (?:and\ )?
            (?=\d\d?(?:\.\d{{1,9}})?\ ?s) )?
        (?P<number> \d{{1,3}},\d{{3}}\.\d{{1,9}} | \d{{1,9}},\d\d?(?!\d|\.\d|-\d++(?!,\d))
                  | {_NUMBER} | \.\d{{1,9}} )
    )
    (?:st|nd|rd|th)? (?:\ ?(?P<unit>{_UNIT})(?![a-z]))? (?![a-z\d]|[.:]\d|,\d{{3}})""",
    re.VERBOSE,
)
_ITEM = rf"""\s{{0,40}}+["']?(-?(?:{_CLOCK}|{_NUMBER})(?: ?(?:{_UNIT}))?)\.?["']?"""
_NEXT = r"(?:\s{0,40}+[,;]|\s(?!-))"
_BRACKETS = re.compile(rf"[\[(<{{]{_ITEM}{_NEXT}{_ITEM}(?:{_NEXT}{_ITEM})?\s{{0,40}}[\])>}}]")
_BARE_PAIR = re.compile(rf"{_ITEM}(?: and|{_NEXT}){_ITEM}\s*")
_DECIMAL_COMMAS = re.compile(r"[\[(][\d, ]{1,20};[\d, ]{1,20}[\])]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LENGTH = re.compile(r"(?:last(?:s|ing)?(?: for)?|continues for|duration(?: of| is|\W{0,3})) (?:about )?$")
_THOUGHT = "(?:think|thinking|reasoning)>"
_FILL = r"""(?:[\s*"'`<>()\[\]$]|the|about|around|approximately|frame|second|time|mark)*+"""
_RANGE = re.compile(rf"(?:\.(?= to | ?-))?{_FILL}(?:(and)|[-–—−~→到至]++>?|to|until|till|through){_FILL}")
_LABEL = re.compile(r"(?<![a-z])(?:(start|begin|from)|end|finish|stop|until)")
_MINUS = re.compile(r"[a-z:] -$")
_NEAR = 80  # characters between a word and the time that it describes


class Span(NamedTuple):
    start: float
    end: float
    unit: str | None = None  # where the text leaves no doubt: seconds on a clock, frames or percent


class _Time(NamedTuple):
    value: float
    unit: str  # as written; ":" for a clock time and "" for a bare number
    before: str = ""  # the text since the last time
    at: int = 0


def find_span(text: str) -> Span | None:
    """The first span outside any reasoning; a pair of bare numbers counts only if nothing is clearer."""
    text = _DATE.sub("", without_reasoning(text.lower()))
    text = _DECIMAL_COMMAS.sub(lambda pair: pair[0].replace(",", "."), text)
    options = []
    for clear, at, first, second in _pairs(text):
        options.append((not clear, at, first, second))
        if clear:
            break
    if found := _BRACKETS.search(text) or _BARE_PAIR.fullmatch(text):
        start, end = _lone_time(found[1]), _lone_time(found[2])
        options += [(False, found.start(), start, end)] if start and end else []
    if not options:
        return None
    _, _, first, second = min(options)
    unit = second.unit if ":" not in (first.unit, second.unit) else ""  # as in "1 to 2 minutes"
    start_s, end_s = _scaled(first.value, first.unit or unit), _scaled(second.value, second.unit)
    written = f"{first.unit} {second.unit} {'' if first.unit or second.unit else first.before[-16:]}"
    if "%" in written or "cent" in first.unit + second.unit:
        return Span(start_s, end_s, "percent")
    if re.search(r"(?<!time )(?<!time)frames?\W*(from|between)?\W*$|^frame", written):
        return Span(start_s, end_s, "frames")
    return Span(start_s, end_s, "seconds" if ":" in first.unit + second.unit else None)


def lone_seconds(text: str) -> float | None:
    """The seconds in a text that is one time and no more, such as `4.5s` or `1:05.5`."""
    time = _lone_time(text.strip().lower())
    return _scaled(time.value, time.unit) if time and not time.unit.startswith(("%", "f", "p")) else None


def without_reasoning(text: str) -> str:
    text = re.split(f"</{_THOUGHT}", text)[-1]
    if "<answer>" not in text or "</answer>" not in text:  # reasoning that was cut off has no answer
        text = re.split(f"<{_THOUGHT}", text, maxsplit=1)[0]
    return text.rpartition("<answer>")[2].partition("</answer>")[0]


def _scaled(value: float, unit: str) -> float:
    return value * _LENGTHS_S.get("ms" if unit.startswith(("ms", "mil")) else unit[:1], 1)


def _value(found: re.Match[str]) -> tuple[float, str]:
    if found["clock"]:
        parts = found["clock"].replace(",", ".").split(":")
        return sum(float(part) * 60**place for place, part in enumerate(reversed(parts))), ":"
    number = float(found["number"].replace(",", "" if "." in found["number"] else "."))
    if found["hours"] or found["minutes"]:
        whole_s = 3600 * int(found["hours"] or 0) + 60 * int(found["minutes"] or 0)
        return whole_s + _scaled(number, found["unit"] or ""), ":"
    return number, found["unit"] or ""


def _lone_time(text: str) -> _Time | None:
    if not (found := _TIME.fullmatch(text.removeprefix("-"))):
        return None
    value, unit = _value(found)
    return _Time(-value if text.startswith("-") else value, unit)


def _pairs(text: str) -> Iterator[tuple[bool, int, _Time, _Time]]:
    """Each range, and each start with its end: whether it is clearly of times, its place, and its ends."""
    last: _Time | None = None
    labelled: dict[str, _Time] = {}
    read_to = 0
    for found in _TIME.finditer(text):
        before, read_to = text[read_to : found.start()], found.end()
        joined = _RANGE.fullmatch(before) if last else None
        value, unit = _value(found)
        sign = -1 if not joined and _MINUS.search(before[-3:]) else 1
        time = _Time(sign * value, unit, before[-_NEAR:], found.start())
        if last and joined:
            introduced = last.before.rstrip().endswith(("from", "between", "frame", "frames"))
            if introduced or unit or not joined[1]:
                yield introduced or bool(last.unit or unit) and not joined[1], last.at, last, time
        if (start := labelled.get("start")) and _LENGTH.search(time.before):
            end_s = _scaled(start.value, start.unit) + _scaled(value, unit)
            yield True, time.at, start, time._replace(value=end_s, unit="")
        elif labels := _LABEL.findall(time.before):
            labelled["start" if labels[-1] else "end"] = time
            if len(labelled) == 2:
                yield True, time.at, labelled.pop("start"), labelled.pop("end")
        last = time
