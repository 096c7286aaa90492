import json
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vmrlib import VmrlibError, read_annotations
from vmrlib.data import parsing
from vmrlib.data.annotations import BEST_RATED, GLANCE, WORST_RATED, Annotations
from vmrlib.data.readers import dirt

HEADER = "video,duration,start,end,query\n"
ROWS = [("007", 90.5, [[1.5, 7]], "a café opens"), ("b", 1250.5, [[65, 1200]], "sit, then read")]
RECORDS = [
    {"qid": 9 - row, "vid": video, "duration": seconds, "relevant_windows": windows, "query": query}
    for row, (video, seconds, windows, query) in enumerate(ROWS)
]
TABLE = HEADER + '007,90.5,1.5,7,a café opens\nb,1250.5,65,1200,"sit, then read"\n'
CHARADES = "007 1.5 7##a café opens\n\nb 65 1200##sit, then read"
LAYOUTS = {
    "table": TABLE,
    "windows": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "title and empty rows": "My video,,,,\n\n" + TABLE.replace("\nb", "\n,,,,\nb") + "\n",
    "semicolons": "sep=;\nVideo ID; Duration (s);Start;End;Query\n007;90,5;1,5;7;a café opens\n"
    "b;1.250,5;65;1200;sit, then read",
    "tabs and clocks": "query\tEND\tstart_time\tlength\tvid\na café opens\t0:07\t0:01.5\t1:30.5\t007\n"
    "sit, then read\t0:20:00\t01:05\t20:50.5\tb",
    "other columns": 'id,"notes, if any",' + TABLE.replace("\n007", "\n1,x,007").replace("\nb", "\n2,,b"),
    "activitynet": {v: {"duration": d, "timestamps": w, "sentences": [f" {q}"]} for v, d, w, q in ROWS},
    "charades-cd": {v: {"video_duration": d, "timestamps": w, "sentences": [q]} for v, d, w, q in ROWS},
    "tacos": {
        f"{v}.avi": {"fps": 2, "num_frames": 2 * d, "timestamps": [[2 * t for t in w[0]]], "sentences": [q]}
        for v, d, w, q in ROWS
    },
    "row numbers and file names": "id,filename,duration,start,end,query\n1,007.mp4,90.5,1.5,7,a café opens\n"
    '2,b.mp4,1250.5,65,1200,"sit, then read"',
    "other columns with known names": "target,segment,"
    + TABLE.replace("\n007", "\n2-3 men,1,007").replace("\nb", "\n,2,b"),
    "nested": {
        "videos": [
            {"video_id": v, "duration": d, "annotations": [{"text": q, "segment": w[0]}]}
            for v, d, w, q in ROWS
        ]
    },
    "qvhighlights": RECORDS,
    "array": json.dumps(RECORDS, indent=1),
    "hirest": {
        q: {f"{v}.mp4": {"clip": True, "v_duration": d, "bounds": w[0]}, "other.mp4": {"clip": False}}
        for v, d, w, q in ROWS
    },
}


def rows_of(table):
    return list(zip(table.video, table.duration_s, table.windows_s.tolist(), table.query, strict=True))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(write, layout):
    assert rows_of(read_annotations(write(LAYOUTS[layout]))) == ROWS


def test_charades_takes_durations_from_tables_and_json(write):
    table, mapping = write("id,scene,length\n007,Hall,90.5", "a"), write({"b": {"duration": 1250.5}}, "b")
    assert rows_of(read_annotations(write(CHARADES), [table, mapping])) == ROWS
    with pytest.raises(VmrlibError, match="line 3: no duration for video 'b'; give --durations"):
        read_annotations(write(CHARADES), table)


def test_elan_has_a_column_for_each_tier(write):
    header = "Begin Time - hh:mm:ss.ms\tEnd Time - hh:mm:ss.ms\tDuration - hh:mm:ss.ms\tHands\tBody\tFile\n"
    rows = "00:00:01.500\t00:00:07.000\t00:00:05.500\ta café opens\t\t007.eaf\n"
    rows += "00:01:05.000\t00:20:00.000\t00:18:55.000\t\tsit, then read\tb.eaf"
    assert rows_of(read_annotations(write(header + rows), write({"007": 90.5, "b": 1250.5}, "d"))) == ROWS


def test_a_file_of_durations_replaces_those_of_the_moments(write):
    table = read_annotations(write(HEADER + "a,5,2,7,q\na,9,11,20,r"), write({"clips/a.mkv": 30}, "d"))
    assert table.duration_s.tolist() == [30, 30]


def test_a_query_is_taken_whole_from_its_prompt(write):
    prompt = "Let's find 'the girls' room opens' in it. Reply as 'start - end'."
    entry = {"video": "a", "duration": 9, "QA": [{"q": prompt, "a": "In 1 - 2 seconds."}]}
    assert read_annotations(write([entry])).query[0] == "the girls' room opens"


def test_no_language_is_dirt(write):
    rows = "a,30,2,10,他打开门\nb,30,9,17,ドアを開ける\nc,30,16,24,il boit un café"
    assert not any(dirt(read_annotations(write(HEADER + rows))).values())


def test_a_table_takes_memory_in_proportion_to_its_size(write):
    path = write(
        HEADER + "".join(f"v{n // 3},30.5,2.5,9.25,a person opens door number {n}\n" for n in range(9000))
    )
    tracemalloc.start()
    rows, peak_bytes = read_annotations(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 9000 and peak_bytes < 10 * path.stat().st_size


def test_glances_are_read_in_seconds(write):
    text = read_annotations(write("b 1 7##2.5##sit"), write({"b": 30}, "durations"))
    assert (text.query[0], text.marks_s[0, GLANCE]) == ("sit", 2.5)
    entry = {"fps": 10, "num_frames": 300, "timestamps": [[10, 70]], "sentences": ["sit"], "glance": [25]}
    assert read_annotations(write({"b": entry})).marks_s[0, GLANCE] == 2.5


def test_qvhighlights_keeps_ids_windows_and_rated_clips(write):
    rated = {"relevant_clip_ids": [1, 2, 5], "saliency_scores": [[4, 0, 1], [3, 3, 3], [1, 1, 1]]}
    first = RECORDS[0] | rated | {"relevant_windows": [[2, 6], [10, 12]]}
    table = read_annotations(write([first, RECORDS[1] | {"qid": 8.0}]))
    assert table.qid.tolist() == ["9", "8"]
    assert_array_equal(table.windows_s, [[[2, 6], [10, 12]], [[65, 1200], [np.nan, np.nan]]])
    assert_array_equal(table.marks_s[:, [BEST_RATED, WORST_RATED]], [[5, 11], [np.nan, np.nan]])


def test_three_decimals_follow_the_files_own_decimal_mark(write):
    assert read_annotations(write(HEADER + "a,30,1.234,7,q")).windows_s[0, 0, 0] == 1.234
    assert read_annotations(write(HEADER.replace(",", ";") + "a;30;1,234;7;q")).windows_s[0, 0, 0] == 1.234


BAD = {
    "the file is empty": " \n",
    "not UTF-8": pickle.dumps(ROWS),
    "not a known layout": "some notes\n",
    "no query with a moment": HEADER,
    "'end (ms)', 'query', but no end to go with 'start'": "video,start,end (ms),query\na,1,2,q",
    "two columns could be the start": "start time," + HEADER,
    "line 2: more cells than headings": HEADER + "a,30,1,2,sit, then read",
    "line 2: the row ends before its column 'end'": HEADER + "a,30,1",
    "line 2: badly quoted": HEADER + 'a,30,1,2,"sit\nb,30,1,2,read',
    "line 2: start must be seconds, mm:ss or h:mm:ss, not 'inf'": HEADER + "a,30,inf,2,q",
    "line 2: duration must be above zero": HEADER + "a,0,1,2,q",
    "line 2: duration '1,250' may be thousands": HEADER + 'a,"1,250",1.5,2,q',
    "takes mm:ss for hours": HEADER + "a,01:30:00,00:00:00,00:07:00,q",
    "line 4: the query is empty": TABLE + "Total,1341,66.5,1207,",
    "line 4: video 'b' lasts 30 s here": TABLE + "b,30,1,2,q",
    "line 2: expected 'video start end##query'": "a 1 2##q\na 1",
    "line 2: broken or cut-off JSON": "\n".join(map(json.dumps, RECORDS))[:-9],
    "the key 'a' appears twice": '{"a": {}, "a": {}}',
    "line 1": "[" * 100_000,
    "entry 'a': found the fields 'id', 'timestamps', but no query; wanted query or sentence": {
        "a": {"timestamps": []}
    },
    "lists of one length": {"a": {"duration": 9, "timestamps": [[1, 2]], "sentences": []}},
    "no video (id seems to number the queries)": "id,movie clip,duration,start,end,query\n1,a,9,1,2,q",
    "several sets of records, under 'test', 'train'": {"train": RECORDS[:1], "test": RECORDS[1:]},
    "a number is too long": '{"qid": ' + "9" * 5000 + "}",
    "do not hold what docs/data.md lists": {"videos": [{"video_uid": "a", "clips": [[]]}]},
    "not fractions": HEADER + "a,30,0.1,0.4,q\na,30,0.2,0.5,r\nb,40,0.6,0.9,s",
    "so it is the moment's": HEADER + "a,5,2,7,q\na,9,11,20,r",
    "line 2: qid '9' is used twice": [RECORDS[0]] * 2,
    "unlabelled split": [{"qid": 1, "vid": "a", "query": "q", "duration": 150}],
    "at most 64 windows, not 65": [RECORDS[0] | {"relevant_windows": [[1, 2]] * 65}],
    "needs both a start and an end": [RECORDS[0] | {"relevant_windows": [[1, None]]}],
    "HiREST's placeholder": {"q": {"a.mp4": {"clip": True, "v_duration": 9, "bounds": [0, 1]}}},
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_one_line_naming_the_place_and_the_cause(write, message):
    path = write(BAD[message])
    with pytest.raises(VmrlibError) as caught:
        read_annotations(path)
    (line,) = str(caught.value).splitlines()
    assert line.startswith(str(path)) and message in line


def test_absent_and_oversized_files_are_refused(write, tmp_path, monkeypatch):
    with pytest.raises(VmrlibError, match="No such file"):
        read_annotations(tmp_path / "absent")
    monkeypatch.setattr(parsing, "MAX_FILE_BYTES", 10)
    with pytest.raises(VmrlibError, match="larger than the limit"):
        read_annotations(write(TABLE))


def test_dirt_counts_queries_of_each_kind():
    windows_s = [[1, 11], [5, 4], [3, 3], [11, 12], [-1, 2], [0, 10]]
    table = Annotations.of(list("aaaaab"), [10] * 6, windows_s, ["Sit", " sit", "café", "", "go", "sit"])
    found = dirt(table)
    assert found.pop("end_past_duration") == 2
    assert list(found.values()) == [1] * 6


@pytest.mark.parametrize(
    "content",
    [
        "video,duration,query\na,30,sits",
        "video,duration,start,end,query\na,30,,,sits",
        [{"qid": 0, "vid": "a", "duration": 30, "query": "sits"}],
        {"a": {"duration": 30, "sentences": ["sits"]}},
        {"sits": {"a.mp4": {"clip": True, "v_duration": 30, "bounds": [0, 1]}}},
    ],
)
def test_queries_without_moments_are_read_only_on_request(write, content):
    rows = read_annotations(write(content), labelled=False)
    assert (*rows.video, *rows.duration_s, *rows.query) == ("a", 30, "sits")
    with pytest.raises(VmrlibError):
        read_annotations(write(content))


def test_times_in_frames_are_not_taken_for_seconds(write):
    rows = "".join(f"a,30,{start},{start + 150},sits\n" for start in (0, 240, 600))
    with pytest.raises(VmrlibError, match="line 2.* 3 of 3 .*not frames"):
        read_annotations(write("video,duration,start,end,query\n" + rows))
