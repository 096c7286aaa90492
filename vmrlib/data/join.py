"""Which query each prediction answers: by id, by video and sentence, by place in the video, or by row."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from vmrlib.data.annotations import Annotations
from vmrlib.data.parsing import bare_video, shown
from vmrlib.data.text import tokenize
from vmrlib.errors import VmrlibError

TRUTH_TOLERANCE_S = 1.0  # a file's copy of the truth may be rounded to whole seconds
MIN_ORDER_EVIDENCE = 10  # queries in the annotations' order, before that order may tell repeats apart
_NUMBERED = re.compile(r"(?:(.*)[\W_])?[a-zA-Z]*(\d{1,18})")


class Claim(NamedTuple):
    """What a prediction says about its query. Any part may be absent."""

    place: str
    qid: str | None
    video: str | None
    query: str | None
    is_prompt: bool  # whether `query` may have an instruction around it
    truth: tuple[float, float] | None  # in seconds, or in the predictions' unit
    duration_s: float  # or NaN


def named(truth: Annotations, row: int) -> str:
    return f"{shown(truth.query[row] or truth.qid[row])} in video {shown(truth.video[row])}"


def _letters(query: str) -> str:
    """What survives other code's tidying: no case, spacing or punctuation."""
    return "".join(tokenize(unicodedata.normalize("NFKC", query)))


class Join:
    """Finds rows of `truth`. A way of joining is used only if everything else in every record agrees."""

    def __init__(self, truth: Annotations, seconds_per_unit: np.ndarray) -> None:
        self.truth, self.seconds_per_unit = truth, seconds_per_unit
        self.letters, self.bare = cache(_letters), cache(bare_video)
        self.videos = set(truth.video)
        self.unchecked = False  # whether the rows rest on an order that nothing confirms

    def rows(self, claims: Sequence[Claim], called_qid: bool) -> list[int]:
        """Each claim's row. Where annotations have an `id` and no `qid`, a qid is first of all the row."""
        row_of = {qid: row for row, qid in enumerate(self.truth.qid)}
        by_id = _look_up(claims, row_of)
        if own := self.truth.qid_of_id:
            by_own_id = _look_up(claims, {name: row_of.get(qid, -1) for name, qid in own.items()})
            if not called_qid or self._problem(claims, by_id):
                by_id = by_own_id
            elif by_id != by_own_id and not self._problem(claims, by_own_id):
                self.unchecked = True
        if not (problem := self._problem(claims, by_id)):
            return by_id
        # A key or an `id` may be the video, or the sentence.
        if all(not c.video and c.qid and self.bare(c.qid) in self.rows_of_video for c in claims):
            claims = [claim._replace(video=claim.qid, qid=None) for claim in claims]
        elif not any(c.query for c in claims) and " " in "".join(c.qid or "" for c in claims):
            claims = [claim._replace(query=claim.qid, qid=None) for claim in claims]
        if all(claim.video or claim.query for claim in claims):
            try:
                return self._by_content(claims)
            except VmrlibError as error:
                problem = error
        ways = {
            tuple(rows): way for way, rows in self._by_position(claims) if not self._problem(claims, rows)
        }
        if len(ways) == 1:
            ((rows, way),) = ways.items()
            self.unchecked = way.startswith("row") and not all(c.query or c.truth for c in claims)
            return list(rows)
        if ways:
            (one, way), (other, other_way), *_ = ways.items()
            claim, a, b = next(trio for trio in zip(claims, one, other, strict=True) if trio[1] != trio[2])
            raise VmrlibError(
                f"{claim.place}: by {way} this answers {named(self.truth, a)}, and by {other_way} "
                f"{named(self.truth, b)}; give every prediction its video and query"
            )
        raise problem

    @cached_property
    def rows_of_video(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, video in enumerate(self.truth.video):
            rows[self.bare(video)].append(row)
        return dict(rows)

    def _problem(self, claims: Sequence[Claim], rows: Sequence[int]) -> VmrlibError | None:
        """Why these rows cannot be the claims'."""
        free = set(range(len(self.truth)))
        for claim, row in zip(claims, rows, strict=True):
            if not 0 <= row < len(self.truth) or self._clash(claim, row):
                return self._unknown(claim, row)
            if row not in free:
                return VmrlibError(f"{claim.place}: a second prediction for {named(self.truth, row)}")
            free.remove(row)
        return None

    def _clash(self, claim: Claim, row: int) -> str | None:
        """What the claim says that is not true of the row."""
        video, query = self.truth.video[row], self.truth.query[row]
        if claim.video and claim.video != video:
            # Folders are ignored, unless the annotations tell two videos apart by them.
            exact = claim.video in self.videos and "#t=" not in video
            if exact or self.bare(claim.video) != self.bare(video):
                return f"its video is {shown(claim.video)}"
        if claim.query and query and claim.query != query:
            said, wanted = self.letters(claim.query), self.letters(query)
            if said != wanted and not (claim.is_prompt and wanted in said):
                return f"its query is {shown(claim.query)}"
        if claim.truth and self._gap_s(claim.truth, row) > TRUTH_TOLERANCE_S:
            own, ours = ("{:g} to {:g}".format(*span) for span in (claim.truth, self.truth.windows_s[row, 0]))
            return f"its own true span is {own}, not {ours} s"
        # Copies of a video differ in length, so this is asked only when there is nothing better.
        if claim.duration_s > 0 and not (claim.video or claim.query or claim.truth):
            duration_s = self.truth.duration_s[row]
            if abs(claim.duration_s - duration_s) > 0.1 * duration_s + 2:
                return f"its video lasts {claim.duration_s:g} s, not {duration_s:g} s"
        return None

    def _gap_s(self, span: tuple[float, float], row: int) -> float:
        """How far a copy of the truth, in either unit, is from the row's nearest window, both clipped."""
        limit_s, (start, end), gaps_s = float(self.truth.duration_s[row]), sorted(span), []
        for low_s, high_s in map(sorted, self.truth.windows_s[row].tolist()):
            for scale in {1.0, float(self.seconds_per_unit[row])} if low_s == low_s else ():
                pairs = (start * scale, low_s), (end * scale, high_s)
                gaps_s.append(max([abs(min(own, limit_s) - min(ours, limit_s)) for own, ours in pairs]))
        return min(gaps_s, default=0.0)

    def _by_content(self, claims: Sequence[Claim]) -> list[int]:
        truth, index = self.truth, defaultdict(list)
        for row, (video, query) in enumerate(zip(truth.video, truth.query, strict=True)):
            index[self.bare(video), self.letters(query)].append(row)
            index["", self.letters(query)].append(row)
        taken: dict[int, None] = {}
        for claim in claims:
            video = self.bare(claim.video or "")
            same = index.get((video, self.letters(claim.query))) if claim.query else None
            near = same or self.rows_of_video.get(video, [])
            if not (rows := [row for row in near if not self._clash(claim, row)]):
                raise self._unknown(claim, same[0] if same else -1)
            if len(rows) > 1 and claim.truth:
                gaps_s = [self._gap_s(claim.truth, row) for row in rows]
                rows = [row for row, gap_s in zip(rows, gaps_s, strict=True) if gap_s == min(gaps_s)]
            elif len(rows) > 1:
                rows = [row for row in rows if truth.query[row] == claim.query] or rows
                rows = [row for row in rows if f"/{truth.video[row]}." in f"/{claim.video}."] or rows
                if len({(truth.video[row], truth.windows_s[row].tobytes()) for row in rows}) > 1:
                    raise VmrlibError(
                        f"{claim.place}: ambiguous, as {named(truth, rows[0])} is one of {len(rows)} queries "
                        "that fit, annotated with several moments; give every prediction its query's qid "
                        "(the row number from 0, if the annotations have none)"
                    )
            if (free := next((row for row in rows if row not in taken), None)) is None:
                raise VmrlibError(f"{claim.place}: a second prediction for {named(truth, rows[0])}")
            taken[free] = None
        return list(taken)

    def _by_position(self, claims: Sequence[Claim]) -> Iterator[tuple[str, Sequence[int]]]:
        """Each way in which other code numbers queries, if the file has the evidence to try it."""
        whole = len(claims) == len(self.truth)
        described = all(claim.query or claim.truth for claim in claims)
        checked = described or all(claim.video for claim in claims)
        varied = len({c.query or c.truth for c in claims}) >= MIN_ORDER_EVIDENCE
        if whole and (varied if described else not any(c.qid for c in claims)):
            yield "row", range(len(claims))
        found = [match for claim in claims if (match := _NUMBERED.fullmatch(claim.qid or ""))]
        if len(found) < len(claims):
            return
        numbers = [int(match[2]) for match in found]
        videos = [self.bare(c.video or match[1] or "") for c, match in zip(claims, found, strict=True)]
        numbered_by_row = all(qid == str(row) for row, qid in enumerate(self.truth.qid))
        for first in (0, 1):
            if whole or checked or numbered_by_row:
                places = zip(videos, numbers, strict=True)
                rows = [_item(self.rows_of_video.get(video, []), n - first) for video, n in places]
                yield f"place in the video from {first}", rows
            if whole or checked:
                yield f"row from {first}", [n - first for n in numbers]
        if checked:
            grouped = [row for rows in self.rows_of_video.values() for row in rows]
            yield "row, with rows grouped by video", [_item(grouped, n) for n in numbers]
        if whole and checked:
            yield "row, in the order of the ids", np.argsort(np.argsort(numbers)).tolist()

    def _unknown(self, claim: Claim, row: int) -> VmrlibError:
        given = {"qid": claim.qid, "video": claim.video, "query": claim.query, "span": claim.truth}
        said = ", ".join(f"{name} {shown(value)}" for name, value in given.items() if value)
        cause = f"the annotations have no {said}; are both files of the same split?"
        if 0 <= row < len(self.truth) and (clash := self._clash(claim, row)):
            cause = f"this would answer {named(self.truth, row)}, but {clash}; check the split and --unit"
        elif not said:
            cause = "nothing says which query this answers, and the file does not have one entry for each"
            cause += f" of the {len(self.truth)} queries; add qid, or video and query"
        return VmrlibError(f"{claim.place}: {cause}")


def _look_up(claims: Sequence[Claim], row_of: dict[str, int]) -> list[int]:
    return [row_of.get(c.qid or "", row_of.get(f"{c.qid}@{c.video}", -1)) for c in claims]


def _item(rows: Sequence[int], index: int) -> int:
    return rows[index] if 0 <= index < len(rows) else -1
