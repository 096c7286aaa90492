"""Every kind of prediction file gives the same spans, and every doubtful one is refused."""

import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from vmrlib import VmrlibError, evaluate, read_annotations, read_predictions
from vmrlib.data.annotations import Annotations

VIDEOS, DURATIONS = ["a", "b", "a", "b", "c", "c"], [200.0, 160.0, 200.0, 160.0, 40.0, 40.0]
QUERIES = ["sits down", "opens a door", "stands up", "shuts a door", "eats", "drinks"]
TRUE = [[20, 60], [100, 140], [150, 190], [10, 40], [4, 16], [22, 38]]
SPANS = [[22.5, 64], [96, 136], [144, 188], [12, 44], [6, 18], [20, 36]]
PLACES, GROUPED = [0, 0, 1, 1, 0, 1], [0, 2, 1, 3, 4, 5]
TRUTH = Annotations.of(VIDEOS, DURATIONS, TRUE, QUERIES)


def each(record):
    """A record for each query, from its row, video, query and predicted start and end; last row first."""
    return [record(row, VIDEOS[row], QUERIES[row], *SPANS[row]) for row in reversed(range(6))]


def table(header, line):
    return "\n".join([header, *each(line)])


def merged(record):
    return {key: value for part in each(record) for key, value in part.items()}


def iou(row):
    (a, b), (c, d) = SPANS[row], TRUE[row]
    return round((min(b, d) - max(a, c)) / (max(b, d) - min(a, c)), 2)


FILES = {
    "a student's table": table(
        "Video ID,Query,Pred Start (s),pred_end", lambda r, v, q, s, e: f"{v},{q},{s},{e}"
    ),
    "decimal commas": table("qid;start;end", lambda r, v, q, s, e: f"{r};{s};{e}".replace(".", ",")),
    "ids from pandas": table(",qid,start,end", lambda r, v, q, s, e: f"{5 - r},{r}.0,{s},{e}"),
    "a list in a cell": table("id,predicted_window", lambda r, v, q, s, e: f'{r},"({s}, {e})"'),
    "NumPy's scalars in a cell": table(
        "id;pred", lambda r, v, q, s, e: f"{r};[np.float32({s}), np.int64({e})]"
    ),
    "an array in a cell": table("id,pred", lambda r, v, q, s, e: f"{r},[ {float(s)}  {e}. ]"),
    "the answer's own length": table("qid,start,end,duration", lambda r, v, q, s, e: f"{r},{s},{e},{e - s}"),
    "short words with full stops": table("id,predict", lambda r, v, q, s, e: f"{r},{s} sec. to {e} sec."),
    "words in a cell": table("id\tresponse", lambda r, v, q, s, e: f"{r}\tFrom {s} to {e} s"),
    "s and e": table(
        "id,gt_s,gt_e,output_s,output_e", lambda r, v, q, s, e: f"{r},{TRUE[r][0]},{TRUE[r][1]},{s},{e}"
    ),
    "truth beside the answer": each(lambda r, v, q, s, e: {"id": r, "timestamp": TRUE[r], "pred": [s, e]}),
    "truth beside words": each(lambda r, v, q, s, e: {"id": r, "timestamp": TRUE[r], "answer": f"{s}-{e}"}),
    "a letter beside a span": each(lambda r, v, q, s, e: {"id": r, "answer": "B", "start": s, "end": e}),
    "a letter as the response": each(lambda r, v, q, s, e: {"id": r, "response": "B", "span": [s, e]}),
    "objects": each(lambda r, v, q, s, e: {"id": r, "predictions": [{"start": s, "end": e, "score": 1}]}),
    "a wrapper": {"config": {"fps": 1}, "predictions": merged(lambda r, v, q, s, e: {f"test_{r}": [s, e]})},
    "a wrapper with a description": {
        "description": "run 3",
        "results": merged(lambda r, v, q, s, e: {r: {"pred": [s, e]}}),
    },
    "bare pairs": json.dumps(SPANS),
    "bare texts": json.dumps([f"{s} to {e}" for s, e in SPANS]),
    "rows from 1": each(lambda r, v, q, s, e: {"id": r + 1, "pred": [s, e]}),
    "a running number": each(lambda r, v, q, s, e: {"id": r + 900, "video": v, "pred": [s, e]}),
    "video and place": merged(lambda r, v, q, s, e: {f"{v}_{PLACES[r]}": [s, e]}),
    "video and place from 1": merged(lambda r, v, q, s, e: {f"{v}_{PLACES[r] + 1}": [s, e]}),
    "sentences alone": each(lambda r, v, q, s, e: {"sentence": q.upper() + ".", "pred": [s, e]}),
    "keyed by sentence": merged(lambda r, v, q, s, e: {q: [s, e]}),
    "keyed by video and sentence": {
        v: merged(lambda r, w, q, s, e, v=v: {q: [s, e]} if w == v else {}) for v in "abc"
    },
    "a prompt": each(
        lambda r, v, q, s, e: {
            "video": f"C:\\x\\{v}.MOV",
            "prompt": f"Say when this happens: {q}",
            "output": f"{s}-{e}",
        }
    ),
    "Time-R1, grouped by video": each(
        lambda r, v, q, s, e: {"qid": f"charades_{GROUPED[r]}", "pred": [s, e], "target": TRUE[r]}
    ),
    "TimeChat, parsed": merged(
        lambda r, v, q, s, e: {r: {"timestamp": [[s, e]], "query": q, "vid": f"{v}.mp4"}}
    ),
    "lmms-eval, TimeLens tasks": each(
        lambda r, v, q, s, e: (
            {"doc_id": 5 - r, "target": str([TRUE[r]]), "filtered_resps": f"{s} - {e}"}
            | {
                f"timelens_{m}": {f"videos/{v}.mp4>>>{q}>>>{[TRUE[r]]}": f"{s} - {e}"}
                for m in ("mIOU", "IOU03")
            }
        )
    ),
    "lmms-eval, ExtremeWhenBench": each(
        lambda r, v, q, s, e: (
            {"doc_id": r, "target": str(TRUE[r]), "filtered_resps": [f"1-2 s, no, {s}-{e}"]}
            | {"ewb_mIoU": {"qid": f"x{r * 7}y", "video_id": v, "pred_interval": [s, e], "iou": iou(r)}}
        )
    ),
    "TVR": {
        "video2idx": {"a": 0},
        "SVMR": each(lambda r, v, q, s, e: {"desc_id": r, "desc": q, "predictions": [[7, s, e, 0.5]]}),
    },
}


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_spans(write, kind):
    assert_allclose(read_predictions(write(FILES[kind]), TRUTH).spans_s[:, 0], SPANS)


def scaled(per_second, rows=range(6), **more):
    return each(
        lambda r, v, q, s, e: (
            {"qid": r, "pred": [t * (per_second(r) if r in rows else 1) for t in (s, e)]}
            | {name: value(r) for name, value in more.items()}
        )
    )


REFUSED = {
    "--unit percent fits best": scaled(lambda r: 100 / DURATIONS[r]),
    "--unit fraction fits best": scaled(lambda r: 1 / DURATIONS[r]),
    "--fps 16 fits best": scaled(lambda r: 16),
    "--fps 0.5 fits best": scaled(lambda r: 0.5),
    "2 of 6 answers end long after": scaled(lambda r: 25, rows=(0, 1)),
    "2 of 6 answers end within": scaled(lambda r: 1 / DURATIONS[r], rows=(0, 1)),
    "own IoUs differ from ours in any usual unit": scaled(lambda r: 1, iou=lambda r: 0.2),
    "IoU above zero in the file, but no span": each(lambda r, *_: {"qid": r, "output": "<7><9>", "iou": 0.5}),
    "give --unit frames --fps N": each(lambda r, v, q, s, e: {"qid": r, "output": f"frame {s} to frame {e}"}),
    "its own true span is": scaled(lambda r: 1, gt=lambda r: TRUE[r - 1]),
    "its video lasts 500 s": scaled(lambda r: 1, duration=lambda r: 500),
    "holds one time and not a span": table("qid,output,other", lambda r, v, q, s, e: f"{r},{s},{e}"),
    "'mine'.* no answer apart from the truth": each(
        lambda r, v, q, s, e: {"qid": r, "span": TRUE[r], "mine": [s, e]}
    ),
    "'response'.* no answer apart from the truth": each(
        lambda r, *_: {"doc_id": r, "doc": {"timestamp": TRUE[r]}, "target": TRUE[r], "response": "No."}
    ),
    "no span in any text": each(lambda r, v, q, s, e: {"qid": r, "text": q, "mine": [s, e]}),
    "ambiguous, as 'eats' in video 'c'": each(lambda r, v, q, s, e: {"video": v, "pred": [s, e]}),
    "nothing says which query": json.dumps(SPANS[:5]),
    "have no qid 'test_4'": {"test_4": [1, 20]},
    "by place in the video from 0 this answers 'stands up'.* from 1 'sits down'": {"a_1": [1, 20]},
    "have no video 'a', query 'sits down slowly'": [
        {"video": "a", "query": "sits down slowly", "pred": [1, 20]}
    ],
    "have no video 'a', query 'sits down and then eats a large meal'": [
        {"video": "a", "query": "sits down and then eats a large meal", "pred": [1, 20]}
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_file_is_refused(write, message):
    with pytest.raises(VmrlibError, match=message):
        read_predictions(write(REFUSED[message]), TRUTH, allow_missing=True)


def test_a_file_scored_in_the_wrong_unit_by_its_own_code_is_still_refused(write):
    with pytest.raises(VmrlibError, match="2 of 6 answers end long after"):
        read_predictions(write(scaled(lambda r: 25, rows=(0, 1), iou=lambda r: iou(r) * (r > 1))), TRUTH)


def test_a_copy_of_the_truth_in_another_unit_is_not_scored(write):
    lines = [{"qid": row, "span": [2 * t for t in span], "mine": [1, 9]} for row, span in enumerate(TRUE)]
    with pytest.raises(VmrlibError, match="no answer apart from the truth"):
        read_predictions(write(lines), TRUTH, unit="frames", fps=2)


@pytest.mark.parametrize(
    "perfect",
    [
        table("qid,start,end", lambda r, *_: f"{r},{TRUE[r][0]},{TRUE[r][1]}"),
        each(lambda r, *_: {"qid": r, "pred_relevant_windows": [[*TRUE[r], 1]]}),
        merged(lambda r, v, q, *_: {q: {v: {"clip": True, "bounds": TRUE[r]}}}),
        each(lambda r, v, q, *_: {"vid": v, "sentence": q, "timestamp": TRUE[r], "gt_timestamp": TRUE[r]}),
    ],
)
def test_a_perfect_model_is_scored(write, perfect):
    assert evaluate(TRUTH, write(perfect))["mIoU"] == 100


def annotated(ids):
    rows = zip(ids, VIDEOS, DURATIONS, TRUE, QUERIES, strict=True)
    return "id,video,duration,start,end,query" + "".join(
        f"\n{i},{v},{d},{s},{e},{q}" for i, v, d, (s, e), q in rows
    )


def test_the_annotations_are_not_taken_for_a_perfect_model(write):
    with pytest.raises(VmrlibError, match="is this an annotation file"):
        evaluate(TRUTH, write(annotated(range(6))))


@pytest.mark.parametrize("ids", [[5, 4, 3, 2, 1, 0], [1, 2, 3, 4, 5, 6], [7, 8, 7, 8, 9, 9], "uvwxyz"])
@pytest.mark.parametrize("prefix", ["", "sentence_"])
def test_a_qid_is_the_row_number_beside_an_id_column(write, ids, prefix):
    truth = read_annotations(write(prefix + annotated(ids), "t"))
    assert truth.qid.tolist() == list("012345")
    some = write(scaled(lambda r: 1)[:5])
    assert_allclose(read_predictions(some, truth, allow_missing=True).spans_s[1:, 0], SPANS[1:])


@pytest.mark.parametrize("name, ids", [("id", [5, 4, 3, 2, 1, 0]), ("qid", [6, 5, 4, 3, 2, 1])])
def test_answers_may_use_the_id_column(write, name, ids):
    answers = write(each(lambda r, v, q, s, e: {name: ids[r], "pred": [s, e]}))
    assert_allclose(
        read_predictions(answers, read_annotations(write(annotated(ids), "t"))).spans_s[:, 0], SPANS
    )


def test_an_id_that_restarts_in_each_video_is_not_taken_for_a_place(write):
    ids = [1 - place for place in PLACES]
    answers = write(each(lambda r, v, q, s, e: {"id": ids[r], "video": v, "pred": [s, e]}))
    truth = read_annotations(write(annotated(ids), "t"))
    assert_allclose(read_predictions(answers, truth).spans_s[:, 0], SPANS)


def test_a_named_unit_is_converted_and_still_checked(write):
    frames = write(scaled(lambda r: 25, gt=lambda r: [25 * t for t in TRUE[r]], iou=lambda r: 100 * iou(r)))
    assert_allclose(read_predictions(frames, TRUTH, unit="frames", fps=25).spans_s[:, 0], SPANS)
    with pytest.raises(VmrlibError, match="not seem to be in percent"):
        read_predictions(write(scaled(lambda r: 1 / DURATIONS[r])), TRUTH, unit="percent")
    assert read_predictions(write(scaled(lambda r: 0.5)), TRUTH, unit="seconds").spans_s[5, 0, 1] == 18


@pytest.mark.parametrize("options", [{"fps": 2}, {"unit": "frames", "fps": 0}, {"unit": "hours"}])
def test_a_unit_and_a_rate_must_make_sense(write, options):
    with pytest.raises(VmrlibError, match="--fps|unknown unit"):
        read_predictions(write(FILES["rows from 1"]), TRUTH, **options)


def test_answers_with_no_span_are_counted_and_shown(write):
    lines = each(lambda r, v, q, s, e: {"qid": r, "response": "Not shown." if r < 2 else f"{s} - {e}"})
    result = evaluate(TRUTH, write(lines))
    assert (result["queries"], result["unread_answers"], result["R1@0.5"]) == (6, 2, pytest.approx(400 / 6))
    assert "No span was found in 2 of the answers, such as 'Not shown.'." in str(result)


def test_a_span_that_a_harness_took_from_the_reasoning_is_a_miss(write):
    lines = scaled(lambda r: 1, output_text=lambda r: "<think>1 to 2 s" + "</think>3 to 4" * (r > 0))
    assert evaluate(TRUTH, write(lines))["unread_answers"] == 1


def test_blank_cells_are_misses(write):
    lines = table(
        "qid,pred_start,pred_end", lambda r, v, q, s, e: ["0,,", "1,N/A,N/A"][r] if r < 2 else f"{r},{s},{e}"
    )
    assert evaluate(TRUTH, write(lines)).dirt["no_prediction"] == 2


def test_a_join_that_nothing_confirms_says_so(write):
    assert "joined to the queries by row" in str(evaluate(TRUTH, write(FILES["bare pairs"])))
    assert not evaluate(TRUTH, write(FILES["Time-R1, grouped by video"])).notes


def test_a_subset_says_which_rows_it_scored(write):
    result = evaluate(TRUTH, write(scaled(lambda r: 1)[:2]), subset=True)
    assert (result.rows.tolist(), result.truth.query.tolist()) == ([False] * 4 + [True] * 2, QUERIES[4:])
    assert "4 of 6" in str(result)


def test_folders_count_only_where_they_tell_videos_apart(write):
    truth = Annotations.of(["left/a", "right/a"], [60, 60], [[0, 10], [30, 50]], ["sits"] * 2)
    lines = [
        {"video": f"/data/{v}.mkv", "query": "sits", "pred": w}
        for v, w in (("right/a", [30, 50]), ("left/a", [0, 10]))
    ]
    assert evaluate(truth, write(lines))["mIoU"] == 100
    with pytest.raises(VmrlibError, match="ambiguous"):
        evaluate(truth, write([line | {"video": "a"} for line in lines]))


def test_the_member_of_a_zip_file_that_fits_is_read(write, tmp_path):
    def zipped(**members):
        with zipfile.ZipFile(tmp_path / "submission.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in members.items():
                archive.writestr(name.replace("_", "."), text)
        return tmp_path / "submission.zip"

    val, test = FILES["decimal commas"], '{"qid": 77, "pred": [1, 2]}'
    assert_allclose(read_predictions(zipped(test_jsonl=test, val_csv=val), TRUTH).spans_s[:, 0], SPANS)
    with pytest.raises(VmrlibError, match="several files answer"):
        read_predictions(zipped(one_csv=val, two_csv=val), TRUTH)
    with pytest.raises(VmrlibError, match="save it as CSV"):
        read_predictions(zipped(sheet_xml="<a/>"), TRUTH)
    with pytest.raises(VmrlibError, match="damaged"):
        read_predictions(write(zipped(val_csv=val).read_bytes().replace(b"val.csv", b"vbl.csv", 1)), TRUTH)


def test_ego4d_submissions_are_joined_by_their_three_part_id(write):
    queries = [{}, {"query": "where?", "clip_start_sec": 10, "clip_end_sec": 30}]
    clip = {"clip_uid": "c", "video_start_sec": 60, "video_end_sec": 540}
    clip["annotations"] = [{"annotation_uid": "n", "language_queries": queries}]
    answer = {"clip_uid": "c", "annotation_uid": "n", "query_idx": 1, "predicted_times": [[10, 20], [10, 30]]}
    result = evaluate(
        write({"version": "1", "videos": [{"video_uid": "v", "clips": [clip]}]}, "t"),
        write({"results": [answer]}),
    )
    assert (result["mIoU"], result["R3@0.7"]) == (50, 100)


def test_unitimes_windows_are_one_set(write):
    truth = {"qid": 1, "id": "a", "duration": 99, "annos": [{"query": "q", "window": [[0, 10], [20, 30]]}]}
    answer = {"qid": 1, "pred_relevant_windows": [[5, 10], [20, 40], [25, 35]]}
    assert evaluate(write([truth], "t"), write([answer]))["mIoU"] == pytest.approx(100 * 15 / 30)


def test_didemo_needs_three_annotators(write):
    times = [[[0, 0], [1, 1], [1, 1], [1, 1]], [[1, 1], [1, 1], [1, 2], [4, 4]]]
    truth = [
        {"video": "a", "description": f"q{n}", "num_segments": 6, "times": t} for n, t in enumerate(times)
    ]
    result = evaluate(write(truth, "t"), write(json.dumps([[5, 10]] * 2)))
    assert (result["Rank@1"], result.per_query["mIoU"].tolist()) == (50, pytest.approx([100, 250 / 3]))


def test_a_negative_may_reuse_its_positives_id(write):
    line = {"qid": 1, "query": "sits", "duration": 30}
    truth = [
        line | {"vid": "a", "relevant_windows": [[2, 8]]},
        line | {"vid": "b", "relevant_windows": [[0, 0]]},
    ]
    answers = [{"qid": 1, "vid": "b", "pred": []}, {"qid": 1, "vid": "a", "pred": [2, 5]}]
    result = evaluate(write(truth, "t"), write(answers))
    assert (result["queries"], result["mIoU"], result["no_moment"]) == (1, 50, {"queries": 1, "rejected": 1})


NAMES = "qid id video query duration pred pred_start pred_end start end response answer gt iou"
NAMES += " timestamps sentences"
NAMES += (
    " results annotations data annos times num_segments location clip glance a>>>b>>>c info x video_start"
)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers(-1, 9)
    | st.sampled_from(["a", "", "eats", "1-2", "[1"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=4)
    ),
    max_leaves=8,
)
GOOD = {
    "video": "c",
    "query": "eats",
    "duration": 40,
    "relevant_windows": [[4, 16]],
    "predicted_window": [1, 9],
}


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from([*NAMES.split(), *GOOD]), values, max_size=3), st.booleans())
def test_any_json_is_read_or_refused_in_our_own_words(write, fields, on_a_good_record):
    path = write([GOOD | fields if on_a_good_record else fields])
    for read in (read_annotations, lambda path: read_predictions(path, TRUTH, allow_missing=True).spans_s):
        try:
            assert len(read(path))
        except VmrlibError as error:
            assert str(error).startswith(str(path)) and "object" not in str(error)
