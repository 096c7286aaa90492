import gc
import json

import numpy as np
import pytest

from vmrlib import VmrlibError, evaluate, read_annotations
from vmrlib.data.catalog import released_predictions
from vmrlib.data.predictions import Predictions

TRUTH = "video,duration,start,end,query\nv_a,100,10,20,It's a café.\nv_a,100,50,70,Sit\nb,50,0,60,Go\n"
ANSWERS = [("v_a", "It's a café.", [10, 20]), ("v_a", "Sit", [50, 60]), ("b", "Go", [30, 20])]
LINES = [
    {"qid": row, "vid": video, "query": query, "pred_relevant_windows": [[*span, 0.5]]}
    for row, (video, query, span) in enumerate(ANSWERS)
]
LAYOUTS = {
    "moment-detr": LINES[::-1],
    "ids alone": [{key: line[key] for key in ("qid", "pred_relevant_windows")} for line in LINES[::-1]],
    "numbered by other code": [line | {"qid": 2 - line["qid"]} for line in LINES],
    "shuffling": {
        "results": {
            "b": [{"sentence": "go", "timestamp": [30, 20]}],
            "a": [
                {"sentence": "sit", "timestamp": [50, 60]},
                {"sentence": "it s a cafe\u0301", "timestamp": [10, 20]},
            ],
        }
    },
    "hirest": {query: {f"{video}.mp4": {"bounds": span}} for video, query, span in ANSWERS},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_aligned_with_the_truth(write, layout):
    result = evaluate(write(TRUTH, "truth"), write(LAYOUTS[layout]))
    assert result.per_query["mIoU"].tolist() == [100, 50, 0]
    assert (result["queries"], result["videos"]) == (3, 2)
    assert [result[key] for key in ("R1@0.5", "R1@0.7", "dR1@0.5")] == pytest.approx(
        [200 / 3, 100 / 3, 190 / 3]
    )
    assert result["intervals"]["R1@0.5"] == [0, 100]
    faults = {kind: count for kind, count in result.dirt.items() if count}
    assert faults == {"end_past_duration": 1, "empty_prediction": 1}
    assert ("mAP" in result.scores) == (layout not in ("shuffling", "hirest"))
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False)) == result.as_dict()


BAD = {
    "no prediction for 1 of 3 queries, such as 'Go' in video 'b'": LINES[:2],
    "line 3: a second prediction for 'Sit'": [*LINES[:2], LINES[1]],
    "line 4: the annotations have no qid '7'": [*LINES, {"qid": 7, "pred_relevant_windows": []}],
    "line 3: the annotations have no qid '2', video 'c'": [*LINES[:2], LINES[2] | {"vid": "c"}],
    "line 1: pred_relevant_windows must be seconds": [
        LINES[0] | {"pred_relevant_windows": [[float("inf"), 1, 1]]}
    ],
    "some windows have a score": [*LINES[:2], LINES[2] | {"pred_relevant_windows": [[1, 2]]}],
    "must be .start, end., a list of those": [LINES[0] | {"pred_relevant_windows": [1, 2, 3, 4]}],
    "found the fields 'qid', 'relevant_windows', but no answer.*pred_relevant_windows": [
        {"qid": 0, "relevant_windows": [[1, 2]]}
    ],
    "is this an annotation file": {"b": {"duration": 50}},
    "no predictions in it": {"results": {}},
    "line 2: .* no answer apart from the truth": TRUTH,
}


@pytest.mark.parametrize("message", BAD)
def test_predictions_that_do_not_fit_are_refused(write, message):
    with pytest.raises(VmrlibError, match=message):
        evaluate(write(TRUTH, "truth"), write(BAD[message]))


def test_unanswered_queries_can_be_scored_as_misses(write):
    result = evaluate(write(TRUTH, "truth"), write(LINES[1:]), allow_missing=True)
    assert result.per_query["R1@0.5"].tolist() == [0, 100, 0]
    assert "no prediction 1" in str(result)


def test_a_repeated_sentence_needs_its_id_or_its_true_window(write):
    truth = read_annotations(write("video,duration,start,end,query\na,99,0,10,sit\na,99,50,60,sit"))
    spans = [[50, 60], [0, 10]]
    entries = [{"sentence": "sit", "timestamp": span, "gt_timestamp": span} for span in spans]
    result = evaluate(truth, write({"results": {"a": entries}}))
    assert (result["mIoU"], result["intervals"]) == (100, {})
    lines = [{"vid": "a", "query": "sit", "pred_relevant_windows": [span]} for span in spans]
    assert evaluate(truth, write([lines[0] | {"qid": 1}, lines[1] | {"qid": 0}]))["mIoU"] == 100
    with pytest.raises(VmrlibError, match="annotated with several moments"):
        evaluate(truth, write(lines))


def test_arrays_in_fractions_draw_a_warning(write, caplog):
    evaluate(write(TRUTH, "truth"), Predictions(np.array([[0.1, 0.4]] * 3)))
    assert "fractions, not seconds" in caplog.text


MOMENT_DETR = {"R1@0.5": 53.94, "R1@0.7": 34.84, "mAP": 32.20, "mAP@0.5": 54.96, "mAP@0.75": 31.01}
MOMENT_DETR |= {"mAP-short": 3.28, "mAP-middle": 32.30, "mAP-long": 41.11}
TRUTH_FILES = {
    "qvhighlights": "qvhighlights/highlight_val_release.jsonl",
    "charades-cd": "charades-cd/charades_test_ood.json",
}


@pytest.mark.parametrize(
    "dataset, options, expected",
    [
        ("qvhighlights", {}, MOMENT_DETR),
        ("qvhighlights", {"strict": True}, {"R1@0.5": 51.48, "R1@0.7": 33.94}),
        ("charades-cd", {"strict": True, "clip_truth": False}, {"R1@0.5": 46.84, "R1@0.7": 27.47}),
        # The next two were checked in exact rational arithmetic.
        ("charades-cd", {"clip_truth": False}, {"R1@0.5": 47.44, "R1@0.7": 27.85}),
        ("charades-cd", {}, {"R1@0.5": 47.14, "R1@0.7": 27.14}),
    ],
)
def test_released_predictions_give_the_known_scores(real_data, dataset, options, expected):
    result = evaluate(real_data / TRUTH_FILES[dataset], released_predictions(dataset), **options)
    assert {name: round(result[name], 2) for name in expected} == expected


@pytest.mark.parametrize(
    "clip_truth, expected",
    [
        (False, {"R1@0.5": 47.29, "R1@0.7": 27.59, "dR1@0.5": 42.74, "dR1@0.7": 26.05}),
        (True, {"R1@0.5": 46.99, "R1@0.7": 26.87}),
    ],
)
def test_shuffles_own_float32_copy_of_the_truth_loses_some_ties(real_data, write, clip_truth, expected):
    path = released_predictions("charades-cd")
    copy = {
        video: {
            "duration": entries[0]["video_duration"],
            "timestamps": [entry["gt_timestamp"] for entry in entries],
            "sentences": [entry["sentence"] for entry in entries],
        }
        for video, entries in json.loads(path.read_text())["results"].items()
    }
    result = evaluate(write(copy), path, clip_truth=clip_truth)
    assert {name: round(result[name], 2) for name in expected} == expected
    assert result.dirt["empty_prediction"] == 5


def test_a_failed_evaluation_leaves_the_garbage_collector_on(write):
    with pytest.raises(VmrlibError):
        evaluate(write(""), write(""))
    assert gc.isenabled()
