"""The names that files give to each part of a record. Most new layouts need only a name added here.

Within a role, the first name that a record has is the one used. Case, spaces and punctuation do not
matter, and a time's name may end in "time" or "seconds".
"""

import re
from functools import lru_cache

_QID = ("qid", "query_id", "desc_id")  # any other id in annotations serves only to join predictions
_PREDICTED = ("pred", "predicted", "prediction", "model")
_TRUE = ("gt", "true", "ground_truth", "target")
_SPAN = (
    *("relevant_windows", "windows", "window", "timestamps", "timestamp", "spans", "span", "segments"),
    *("segment", "interval", "moments", "moment", "times", "bounds", "ts"),
)


def _joined(prefixes: tuple[str, ...], *names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}_{name}" for prefix in prefixes for name in names)


FIELDS: dict[str, tuple[str, ...]] = {
    # Which query the record is about.
    "qid": (*_QID, "sentence_id", "annotation_id", "question_id", "sample_id"),
    "id": ("id", "idx", "doc_id"),  # a query's id in most files, and the video's in some
    "video": (
        *("vid", "video_id", "video", "video_name", "vid_name", "vname", "clip_uid", "clip_id", "movie"),
        *("image_id", "video_path", "video_file", "video_url", "file_name", "file", "path", "file_path"),
    ),
    "query": ("query", "sentence", "queries", "sentences", "caption", "description", "desc", "question"),
    "prompt": ("q", "prompt", "input"),  # an instruction with the query somewhere inside
    "duration": ("video_duration", "v_duration", "movie_duration", "video_length", "duration", "length"),
    # The truth, which is never taken for the answer.
    "true_windows": ("relevant_windows", "ext_timestamps", *_joined(_TRUE, *_SPAN), "tgt", *_TRUE),
    "true_start": (*_joined(_TRUE, "start"), "start_gt"),
    "true_end": (*_joined(_TRUE, "end"), "end_gt"),
    # The answer, which is never taken for the truth.
    "predicted_windows": (*_joined(_PREDICTED, *_SPAN), "pred", "predict", "predicted", "prediction"),
    "predicted_start": (*_joined(_PREDICTED, "start"), "start_pred", "output_start"),
    "predicted_end": (*_joined(_PREDICTED, "end"), "end_pred", "output_end"),
    "response": (
        *("response", "filtered_resps", "output_text", "generated_cap", "generated_text", "pred_raw"),
        *_joined(_PREDICTED, "answer", "output", "response", "text"),
        *("output", "outputs", "completion", "raw_output", "raw_response", "resps"),
    ),
    # The truth in an annotation file, and the answer in a prediction file that has no other.
    "windows": (*_SPAN[1:], "value"),
    "start": ("start", "begin", "temporal_segment_start", "begin_time_ss_msec", "begin_time_hh_mm_ss_ms"),
    "end": ("end", "stop", "temporal_segment_end", "end_time_ss_msec", "end_time_hh_mm_ss_ms"),
    "answer": ("a", "answer", "answers"),
    "text": ("text",),  # the query in an annotation file
    # What some layouts add.
    "iou": ("iou", "tiou"),
    "crop_start": ("video_start",),
    "crop_end": ("video_end",),
    "glance": ("glance",),
    "source": ("source_vid",),
}
TIME_ROLES = frozenset(role for role in FIELDS if role.endswith(("start", "end", "duration")))
# Fields that hold further records, which share the other fields of the record around them.
NESTS = ("results", "annotations", "annos", "QA", "predictions", "logs", "data", "database", "videos")
# Values of `task` that mark another task's records, in a file that mixes several (VTimeLLM, E.T. Bench).
OTHER_TASKS = frozenset({"captioning", "rar", "eca", "rvq", "tal", "evs", "vhd", "dvc", "slc", "tem", "gvq"})


_NOT_LETTER = re.compile(r"[\W_]")
_SHORT = {f"{stem}_{end[0]}": stem + end for stem in ("gt", "pred", "output") for end in ("start", "end")}
# The endings that a role's names may have.
_ENDINGS: dict[str, tuple[str, ...]] = {
    role: ("", "s", "sec", "seconds") for role in FIELDS if role.endswith("windows")
}
_ENDINGS |= dict.fromkeys(TIME_ROLES, _joined(("", "time"), "", "s", "sec", "secs", "seconds"))


def _letters(name: str) -> str:
    return _NOT_LETTER.sub("", _SHORT.get(name, name).lower())


_KNOWN = {
    _letters(f"{name} {ending}"): (role, rank)
    for role, names in FIELDS.items()
    for rank, name in enumerate(names)
    for ending in _ENDINGS.get(role, ("",))
}


@lru_cache(maxsize=1024)
def role_of(name: str) -> tuple[str, int] | None:
    """A field's role, and its name's place among that role's names."""
    return _KNOWN.get(_letters(name))


@lru_cache(maxsize=256)
def roles(names: tuple[str, ...]) -> dict[str, str]:
    """For a record with these field names, the name that holds each role: {"video": "Video ID", ...}."""
    known = sorted((found, name) for name in names if (found := role_of(name)))
    return {role: name for (role, _), name in reversed(known)}


def is_qid(name: str) -> bool:
    return role_of(name) in map(role_of, _QID)
