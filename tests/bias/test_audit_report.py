"""What an audit adds to the blind scores, and the page that shows it."""

import json
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmrlib.bias import groups
from vmrlib.bias.audit import audit
from vmrlib.bias.words import biased_words
from vmrlib.data.annotations import Annotations
from vmrlib.data.generator import generate
from vmrlib.data.predictions import Predictions
from vmrlib.errors import VmrlibError

EARLY, MIDDLE, LATE, WHOLE, NONE = [0, 4], [14, 18], [28, 32], [0, 32], [np.nan, np.nan]
TABLE = "video,duration,start,end,query\na,32,0,8,sit\n"
# What marks a report of version 0.1.
EARLIER = """<!doctype html>
<html lang="en">
<title>Audit: Your annotations</title>
<footer class="note"><p>Written by <code>vmrlib audit</code> 0.1.0, which read no video.</p></footer>
"""


def table(*kinds, prefix="v", per_video=1):
    """From (count, query, windows) triples, in videos of 32 s."""
    queries, windows = zip(
        *((query, span) for count, query, span in kinds for _ in range(count)), strict=True
    )
    videos = [f"{prefix}{row // per_video:03}" for row in range(len(queries))]
    return Annotations.of(videos, [32] * len(videos), windows, queries)


def answers(*kinds):
    return Predictions(np.array([[span] for count, span in kinds for _ in range(count)], dtype=float))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]
        self.text += " " * (tag != "bdi")

    def handle_data(self, data):
        self.text += data


def test_a_models_figures_worked_by_hand(tmp_path):
    # Prior and text find the 30 early moments and whole_video the 10 whole ones. No one finds the other 60.
    test = table((30, "sit", EARLY), (10, "sit", WHOLE), (20, "sit", MIDDLE), (40, "sit", LATE))
    model = answers((15, EARLY), (25, LATE), (20, MIDDLE), (10, LATE), (30, EARLY))
    train = table((5, "sit", EARLY), prefix="t")
    found = audit(train=train, test=test, predictions=model, report=tmp_path / "a.html").as_dict()
    assert (found["model"]["R1@0.5"], found["margin"]["R1@0.5"]["margin"]) == (45, 15)

    missed = found["blind_missed"]
    assert (missed["queries"], missed["model"]) == (60, 50)
    assert missed["best_fixed_span"] == pytest.approx(100 * 40 / 60)
    assert missed["interval"] == pytest.approx(50 + np.array([-1.96, 1.96]) * 50 / 60**0.5, abs=2)

    def rows(key):
        return {name: [g["queries"], g["model"], g["blind"], g["margin"]] for name, g in found[key].items()}

    assert rows("by_position") == {
        "0-20%": [30, 50, 100, -50],
        "40-60%": pytest.approx([30, 200 / 3, 0, 200 / 3]),
        "80-100%": [40, 25, 0, 25],
    }
    assert rows("by_length") == {"10-20%": pytest.approx([90, 50, 100 / 3, 50 / 3]), "50-100%": [10, 0, 0, 0]}
    half_width = 1.96 * 100 * (0.25 * 0.75 / 40) ** 0.5
    assert found["by_position"]["80-100%"]["interval"] == pytest.approx(
        [25 - half_width, 25 + half_width], abs=2
    )
    assert found["by_length"]["50-100%"]["interval"] is None  # ten videos
    text = Page(tmp_path / "a.html").text
    assert all(
        part in text
        for part in (*found["answers"].values(), "miss 60 of the 100", "0–20% 30 50.0 100.0 −50.0")
    )


@pytest.mark.parametrize(
    ("copies", "model", "verdict"),
    [
        (20, (EARLY, LATE), "The model beats guessing. It scores 100.0 against 50.0: a margin of +50.0"),
        (20, (LATE, LATE), "not shown to beat guessing. It scores 50.0 against 50.0: a margin of +0.0"),
        (20, (MIDDLE, MIDDLE), "loses to guessing. It scores 0.0 against 50.0: a margin of -50.0"),
        (9, (EARLY, LATE), "too few test videos"),
    ],
)
def test_the_answer_claims_no_more_than_the_interval(copies, model, verdict):
    test, model = (
        table((copies, "a", EARLY), (copies, "a", LATE)),
        answers(*((copies, span) for span in model)),
    )
    assert verdict in audit(train=table((2, "a", EARLY)), test=test, predictions=model)["answer"]


def test_edges_go_up_and_several_windows_stand_apart():
    windows = [[[0.1, 0.3], NONE], [[0.7, 9], [5, 6]], [[0, 0.1], [0.5, 0.6]], [[0.6, 0.5], NONE]]
    test = Annotations.of(list("abcd"), [1] * 4, windows, ["sit"] * 4)

    def members(masks):
        return {name: "".join(test.video[rows]) for name, rows in masks.items() if rows.any()}

    apart = {"several moments": "c", "no valid moment": "d"}
    assert members(groups.masks(test)["by_position"]) == {"20-40%": "a", "80-100%": "b", **apart}
    assert members(groups.masks(test)["by_length"]) == {"20-30%": "a", "30-50%": "b", **apart}


@given(st.lists(st.lists(st.floats(-5, 40), min_size=4, max_size=4), min_size=1, max_size=8))
def test_every_query_is_in_one_group(times):
    test = table(*((1, "sit", np.reshape(row, (2, 2))) for row in times))
    for masks in groups.masks(test).values():
        assert (sum(masks.values()) == 1).all()


@pytest.mark.parametrize("per_video", [1, 2])
def test_a_biased_word_worked_by_hand(per_video):
    # "then" is late 60 times, and early, like the prior, 20 times. "rare" is in too few videos.
    kinds = (200, "sit", EARLY), (60, "then", LATE), (20, "then", EARLY), (16, "rare", MIDDLE)
    test = table((3, "Then, sit", LATE), (1, "then", EARLY), (5, "sit", LATE))
    (found,) = biased_words(table(*kinds, per_video=per_video), test)
    assert (found["word"], found["queries"], found["gain"]) == ("then", 80, 50)
    z = NormalDist().inv_cdf(1 - 0.05 / 2)  # two words are tried
    mean = (60 - 20) / (80 + z**2)
    squares = per_video * (60 * (1 - mean) ** 2 + 20 * (1 + mean) ** 2) + z**2 * mean**2
    assert found["gain_at_least"] == pytest.approx(100 * (mean - z * squares**0.5 / (80 + z**2)))
    assert found["span"][0] >= 0.75 and found["test"] == {"queries": 4, "word": 75, "prior": 25}


def test_words_unrelated_to_moments_are_not_listed():
    data = generate(videos=800)
    assert "then" in [found["word"] for found in biased_words(data.train, data.test, count=100)]
    for seed in range(3):
        shuffled = replace(data.train, query=np.random.default_rng(seed).permutation(data.train.query))
        assert biased_words(shuffled, data.test) == []


def test_a_lucky_rare_word_ranks_below_a_common_one():
    train = table((600, "sit", EARLY), (20, "rare", MIDDLE), (360, "then", LATE), (20, "then", WHOLE))
    rare, common = sorted(found := biased_words(train, train), key=lambda word: word["queries"])
    assert rare["gain"] > common["gain"] and found == [common, rare]


def test_queries_without_words():
    rows = table((30, "?", EARLY))
    result = audit(train=rows, test=rows)
    assert (result["blind"]["text"]["R1@0.5"], result["biased_words"]) == (100, [])


def test_words_are_found_in_any_script(tmp_path):
    train = table((90, "人坐", EARLY), (40, "人跑", LATE), (40, "किताब", MIDDLE))
    result = audit(train=train, test=table((1, "跑了", LATE)), report=tmp_path / "a.html")
    assert {found["word"] for found in result["biased_words"]} == {"跑", "किताब"}
    assert "किताब" in Page(tmp_path / "a.html").text


def test_users_text_stays_text(write, tmp_path):
    awkward = ["<script>alert(1)</script>", "$x^2$", "100%", "=1+1", "{{ 6 * 7 }} &amp;", "人が座る"]
    rows = [
        {"qid": row, "vid": text, "query": text, "duration": 30, "relevant_windows": [[0, 5], window]}
        for row, (text, window) in enumerate(zip(awkward, [[9, 31], [-1, 9], [9, 8]] * 2, strict=True))
    ]
    rows.append(rows[0] | {"qid": 9, "query": "half a pair: \ud83d"})
    file = write(rows, "<script>$x^2$ 100% =1+1")
    audit(train=file, test=file, report=tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert "script" not in page.tags and f"Test file: {file.name}." in page.text
    assert all(f"video {text} of 30 s" in page.text and f"“{text}”" in page.text for text in awkward)
    assert page.links and all(link.startswith(("data:image/png", "#")) for link in page.links)


def test_the_worst_overshoots_are_the_examples(tmp_path):
    rows = table((3, "rounded", [0, 32.001]), (1, "far", [0, 50]))
    audit(train=rows, test=table((1, "sit", EARLY)), report=tmp_path / "a.html")
    assert "video Training video v003 of 32 s, 0 to 50 s: “far”" in Page(tmp_path / "a.html").text


def test_a_video_is_shared_whatever_its_prefix(tmp_path):
    train, test = table((6, "sit", EARLY), prefix="v_x", per_video=3), table((5, "sit", LATE), prefix="x")
    assert audit(train=train, test=test, report=tmp_path / "a.html")["shared_videos"] == 2
    assert "x000 3 1 x001 3 1" in Page(tmp_path / "a.html").text


def test_one_query_gives_a_page_and_strict_json_without_torch(write, tmp_path):
    files = [
        write(TABLE),
        write([{"qid": 0, "pred_relevant_windows": [[0, 8]]}], "b"),
        tmp_path / "new/a.html",
    ]
    code = """import json, sys, vmrlib
_, rows, model, page = sys.argv
found = vmrlib.audit(train=rows, test=rows, predictions=model, report=page).as_dict()
print(json.dumps(found | {"torch": "torch" in sys.modules}, allow_nan=False))"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", code, *files]))
    assert (found["torch"], found["blind_missed"], found["biased_words"]) == (False, None, [])
    assert "1 test query in 1 video" in Page(files[2]).text


@pytest.mark.parametrize("role", ["train", "test", "durations", "predictions"])
def test_a_report_never_replaces_an_input(write, tmp_path, role):
    kept, link = write(TABLE, "a.html"), tmp_path / "link"
    link.symlink_to(kept)
    with pytest.raises(VmrlibError, match="not an earlier report"):
        audit(**{"train": write(TABLE), "test": write(TABLE), role: link}, report=kept)
    assert kept.read_text() == TABLE


@pytest.mark.parametrize("name", ["train.json", "folder.html"])
def test_a_report_is_an_html_file(tmp_path, name):
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(VmrlibError, match="ends in .html"):
        audit("activitynet", report=tmp_path / name)


def test_a_report_replaces_only_a_report(write):
    rows, page = write(TABLE), write(EARLIER, "a.html")
    for _ in range(2):
        audit(train=rows, test=rows, report=page)
    assert "How far does guessing get here?" in page.read_text(encoding="utf-8")
    mine = "<!doctype html><title>My own page</title>Figures from <code>vmrlib audit</code>"
    with pytest.raises(VmrlibError, match="not an earlier report"):
        audit(train=rows, test=rows, report=write(mine, "a.html"))
    assert page.read_text() == mine


def test_edited_videos_are_shared_through_their_source():
    train, test = table((4, "sit", EARLY), prefix="a"), table((3, "sit", LATE), prefix="b")
    train = replace(train, source=np.array(["x", "x", "y", "z"], dtype=object))
    test = replace(test, source=np.array(["x", "y", "w"], dtype=object))
    assert audit(train=train, test=test).shared == [("x", 2, 1), ("y", 1, 1)]


def test_broken_answers_are_counted_where_the_verdict_is(tmp_path):
    model = answers((3, [40, 50]), (2, [9, 3]), (1, NONE), (4, EARLY))
    rows = table((10, "sit", EARLY))
    result = audit(train=rows, test=rows, predictions=model, report=tmp_path / "a.html")
    counts = "no prediction 1, empty prediction 2, prediction after video 3"
    for text in (" ".join(str(result).split()), Page(tmp_path / "a.html").text):
        assert 0 < text.index(counts) < text.index("How far does guessing get here?")


def test_order_is_a_leak_and_is_kept_out_of_the_margin():
    def story(prefix):
        return table(*[(1, "sit", EARLY), (1, "sit", LATE)] * 300, prefix=prefix, per_video=2)

    result = audit(train=story("t"), test=story("v"), predictions=Predictions(story("v").windows_s))
    assert (result["blind"]["ordered"]["R1@0.5"], result["leak"]["gain"]) == (100, 50)
    assert result["margin"]["R1@0.5"]["margin"] == 50 and result["blind_missed"]["queries"] == 300
    assert "a guess scores 100.0: a leak" in result.answers["guessing"]
    assert result["leak"]["twins"] > 40 and "sees the queries' order" in result.answers["video"]
    assert result.answers["video"].startswith("It uses the video, or else the order of the queries.")


def test_without_predictions_it_says_what_to_conclude():
    result = audit(train=table((2, "a", EARLY)), test=table((10, "a", EARLY), (30, "a", LATE)))
    assert "A score of 25.0 or less here is no evidence" in result.answers["margin"]
    assert result["video_share"] is None and "leak" not in result.answer


def test_a_subset_is_set_against_guesses_on_the_same_queries(write):
    test = table((10, "a", EARLY), (30, "a", LATE))
    file = write([{"qid": row, "pred_relevant_windows": [[0, 12.5]]} for row in range(5, 25)])
    result = audit(train=table((2, "a", EARLY)), test=test, predictions=file, unit="percent", subset=True)
    assert (result["model"]["R1@0.5"], result["blind"]["prior"]["queries"]) == (25, 20)
    assert result["margin"]["R1@0.5"]["margin"] == 0 and result["commands"][2].count(
        "--unit percent --subset"
    )


def test_an_interrupted_report_keeps_the_last_one(write, tmp_path, monkeypatch):
    def write_half(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise KeyboardInterrupt

    rows, page = write(TABLE), write(EARLIER, "a.html")
    monkeypatch.setattr(Path, "write_text", write_half)
    with pytest.raises(KeyboardInterrupt):
        audit(train=rows, test=rows, report=page)
    assert page.read_text() == EARLIER and set(tmp_path.iterdir()) == {rows, page}
