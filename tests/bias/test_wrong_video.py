"""The wrong-video test: who gets which video, and the files that say so."""

import json
from pathlib import Path

import numpy as np
import pytest

from vmrlib.bias.wrong_video import length_gap, write_wrong_video, wrong_videos
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import load_dataset
from vmrlib.data.generator import generate
from vmrlib.data.readers import read_annotations
from vmrlib.errors import VmrlibError

TABLE = "video,duration,start,end,query\na,30,0,6,sit\nb,31,2,9,run\n"


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_video_with_the_same_event_is_passed_over():
    queries = ["A person opens the door.", "someone is opening a door", "he eats", "she is eating"]
    test = Annotations.of(list("abcd"), [30, 30, 31, 31], [[0, 5]] * 4, queries)
    rows, matching = wrong_videos(test)
    assert set(test.video[rows[:2]]) == {"c", "d"} and not matching.any()


def test_clips_of_one_upload_are_not_exchanged():
    videos = ["x_60.0_210.0", "x_210.0_360.0", "y_60.0_210.0", "y_360.0_510.0"]
    test = Annotations.of(videos, [150] * 4, [[0, 5]] * 4, ["sit", "run", "eat", "hop"])
    assert [name[0] for name in test.video[wrong_videos(test)[0]]] == list("yyxx")


def test_whole_videos_change_places_whatever_the_order_of_rows():
    test = generate(videos=1200).test
    rows, _ = wrong_videos(test)
    pairs = set(zip(test.video, test.video[rows], strict=True))
    assert len(pairs) == len(set(test.video)) == len({other for _, other in pairs})
    assert all(own != other for own, other in pairs)
    assert np.quantile(length_gap(test.duration_s, test.duration_s[rows]), 0.9) < 0.05
    backwards = test[::-1]
    assert pairs == set(zip(backwards.video, backwards.video[wrong_videos(backwards)[0]], strict=True))


def test_a_seed_changes_nothing_and_says_so(tmp_path, caplog):
    test = generate(videos=200).test
    first, second = (write_wrong_video(test, tmp_path / str(seed), seed=seed).out for seed in (0, 5))
    assert rows_of(first / "annotations.jsonl") == rows_of(second / "annotations.jsonl")
    assert caplog.text.count("seed is not used") == 1


def test_the_files_worked_by_hand(write, tmp_path):
    found = write_wrong_video(write(TABLE, "test.csv"), tmp_path / "new")
    assert rows_of(found.out / "annotations.jsonl")[0] == {
        "qid": 0,
        "query": "sit",
        "vid": "b",
        "duration": 31,
        "relevant_windows": [[0, pytest.approx(6.2)]],
        "source_vid": "a",
    }
    assert found.copy.read_text() == "video,duration,start,end,query\nb,31,0,6,sit\na,30,2,9,run\n"
    assert (found.queries, found.far, found.matching) == (2, 0, 0) and "3.33%" in str(found)


def activitynet(first, second):
    return {
        first[0]: {"duration": first[1], "timestamps": [[0, 6], [9, 3]], "sentences": ["sit", "nod"]},
        second[0]: {"duration": second[1], "timestamps": [[2, 9]], "sentences": ["run"]},
    }


def tacos(first, second):
    return {
        f"{video}.avi": {"timestamps": [[0, 60]], "sentences": [query], "fps": 10, "num_frames": 10 * seconds}
        for (video, seconds), query in ((first, "sit"), (second, "run"))
    }


def qvhighlights(first, second):
    return [
        {"qid": qid, "query": query, "vid": video, "duration": seconds, "relevant_windows": [[0, 6]], "by": 1}
        for (video, seconds), query, qid in ((first, "sit", "b"), (second, "a", "a_1"))
    ]


def hirest(first, second):
    return {
        query: {f"{video}.mp4": {"clip": True, "v_duration": seconds, "bounds": [0, 6]}}
        for (video, seconds), query in ((first, "sit"), (second, "run"))
    }


def charades(first, second):
    return f"{first[0]} 0 6##sit on a\n\n{second[0]} 2 9##run to b\n"


def spreadsheet(first, second):
    rows = (f'{name}.mp4;0:{seconds};1,5;6;"{name == first[0]}; so";x\n' for name, seconds in (first, second))
    return "My labels\nVideo;Length;Start;End;Sentence;Note\n" + "".join(rows)


@pytest.mark.parametrize("layout", [activitynet, tacos, qvhighlights, hirest, charades, spreadsheet])
def test_the_copy_differs_only_in_its_videos(write, tmp_path, layout):
    a, b = ("a", 30), ("b", 31)
    durations = write(dict([a, b]), "lengths.json")
    found = write_wrong_video(write(layout(a, b), "annotations.jsonl"), tmp_path / "new", durations=durations)
    assert found.copy.read_text().strip() == write(layout(b, a)).read_text().strip()
    copy, plain = (
        read_annotations(file, durations) for file in (found.copy, found.out / "annotations.jsonl")
    )
    assert (list(copy.qid), list(copy.video)) == (list(plain.qid), list(plain.video))


@pytest.mark.parametrize(
    "case", ["didemo", "ego4d-nlq", "elan", "mad", "timeit", "tvgbench", "unitime", "via"]
)
def test_a_copy_is_right_or_is_not_made(tmp_path, case):
    folder = Path(__file__).parents[1] / "data/cases" / case
    (file,), durations = folder.glob("truth.*"), list(folder.glob("lengths.json"))
    found = write_wrong_video(file, tmp_path / "new", durations=durations)
    if case in ("ego4d-nlq", "via"):  # a clip is nested in its video, or named in JSON inside a cell
        assert found.copy is None and "No copy could be made" in str(found)
        return
    files = file, found.copy, found.out / "annotations.jsonl"
    test, copy, plain = (read_annotations(path, durations) for path in files)
    assert list(copy.video) == list(plain.video) and (copy.video != test.video).all()
    assert np.array_equal(copy.windows_s, test.windows_s, equal_nan=True) and plain.rule == test.rule


@pytest.mark.parametrize("out", [".", "test.csv"])
def test_nothing_of_the_users_is_replaced(write, tmp_path, out):
    file = write(TABLE, "test.csv")
    with pytest.raises(VmrlibError, match="new or empty folder"):
        write_wrong_video(file, tmp_path / out)
    assert file.read_text() == TABLE and list(tmp_path.iterdir()) == [file]


def test_a_failed_write_leaves_no_half_of_a_test(write, tmp_path, monkeypatch):
    def full_disk(path, text, **options):
        if path.suffix == ".jsonl":
            raise OSError("No space left on device")
        path.write_bytes(text.encode())

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_wrong_video(write(TABLE, "test.csv"), tmp_path / "new")
    assert not list((tmp_path / "new").iterdir())


def test_one_video_is_too_few(tmp_path):
    with pytest.raises(VmrlibError, match="at least two videos"):
        write_wrong_video(Annotations.of(["a"], [9], [[0, 5]], ["sit"]), tmp_path / "new")


def test_charades_is_closely_matched(real_data):
    test = load_dataset("charades-sta").test
    rows, matching = wrong_videos(test)
    assert not set(zip(test.video, test.query, strict=True)) & set(
        zip(test.video[rows], test.query, strict=True)
    )
    assert (
        matching.mean() < 0.01 and (length_gap(test.duration_s, test.duration_s[rows]) > 0.05).mean() < 0.01
    )
