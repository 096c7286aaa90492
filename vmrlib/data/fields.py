"""The names that files give to each part of a record. Most new layouts need only a name added here.

Within a role, the first name that a record has is the one used. Case, spaces and punctuation do not
matter, and a time's name may end in "time" or "seconds".
"""

import re
from functools import lru_cache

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
    "qid": ("qid", "sentence_id", "query_id", "desc_id", "annotation_id", "question_id", "sample_id"),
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
    "predicted_windows": (
        *_joined(_PREDICTED, *_SPAN),
        "pred",
        "preds",
        "predicted",
        "prediction",
        "predictions",
    ),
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
NESTS = (
    "results",
    "annotations",
    "annos",
    "QA",
    "predictions",
    "logs",
    "samples",
    "data",
    "database",
    "videos",
)
# Values of `task` that mark another task's records, in a file that mixes several (VTimeLLM, E.T. Bench).
OTHER_TASKS = frozenset({"captioning", "rar", "eca", "rvq", "tal", "evs", "vhd", "dvc", "slc", "tem", "gvq"})


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


_KNOWN = {
    _letters(name) + ending: (role, rank)
    for role, names in FIELDS.items()
    for rank, name in enumerate(names)
    for ending in (
        [time + unit for time in ("", "time") for unit in ("", "s", "sec", "secs", "seconds")]
        if role in TIME_ROLES
        else ["", "s", "sec", "seconds"] * role.endswith("windows") or [""]
    )
}


@lru_cache(maxsize=1024)
def role_of(name: str) -> tuple[str, int] | None:
    """A field's role, and its name's place among that role's names."""
    return _KNOWN.get(_letters(name))


def meanings(names: tuple[str, ...]) -> list[tuple[str, int] | None]:
    """`role_of` each of a record's names. Beside `gt_e`, the s of `gt_s` is for start, and not seconds."""
    stems = [name[:-1] for name in names if name.endswith("_e") and name[:-1] + "s" in names]
    full = {stem + word[0]: stem + word for stem in stems for word in ("start", "end")}
    return [role_of(full.get(name, name)) for name in names]


@lru_cache(maxsize=256)
def roles(names: tuple[str, ...]) -> dict[str, str]:
    """For a record with these field names, the name that holds each role: {"video": "Video ID", ...}."""
    known = sorted((found, name) for found, name in zip(meanings(names), names, strict=True) if found)
    return {role: name for (role, _), name in reversed(known)}
