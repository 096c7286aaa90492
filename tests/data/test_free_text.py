import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmrlib.data.free_text import find_span

SPANS = {
    "The event happens in 12.5 - 20 seconds.": (12.5, 20),
    "12.5–20s": (12.5, 20),
    "12.5s~20s": (12.5, 20),
    "12.5 -20": (12.5, 20),
    "12.5, 20": (12.5, 20),
    "12.5 20.0": (12.5, 20),
    "12,5 - 20,5": (12.5, 20.5),
    "12,5-20,5": (12.5, 20.5),
    "10-20,30-40": (10, 20),
    "[1,5; 20]": (1.5, 20),
    "[12,20]": (12, 20),
    "(12.5s, 20s)": (12.5, 20),
    "See [[12.5, 20, 0.9], [1, 2, 0.1]].": (12.5, 20),
    "1,250.5 to 1,300.0 seconds": (1250.5, 1300),
    "from **12.5** to **20** seconds": (12.5, 20),
    "From <12.5> to <20>.": (12.5, 20),
    "<12.5 - 20 seconds>": (12.5, 20),
    "between the 5th and 10th second": (5, 10),
    "from second 5 to second 10": (5, 10),
    "from -2.0 to 5 seconds": (-2, 5),
    "from 1.5 to 2 minutes": (90, 120),
    "from 50 seconds to 2 minutes": (50, 120),
    "from 1 minute 5 seconds to 1 minute and 20 seconds": (65, 80),
    "between 1 minute and 20 seconds and 2 minutes": (80, 120),
    "1m5s - 1h2m": (65, 3720),
    "500 ms to 1500 ms": (0.5, 1.5),
    "00:18 - 00:23": (18, 23),
    "00:00:12,500 --> 00:01:02,000": (12.5, 62),
    "75:10 to 1:16:00": (4510, 4560),
    "从12.5秒到20秒": (12.5, 20),
    "Start: 5 s (frame 10), End: 9 s (frame 18)": (5, 9),
    "It starts at 5 seconds, when 2 people enter, and ends at 9 seconds.": (5, 9),
    "1. Start time: 5\n2. End time: 9": (5, 9),
    'Sure: {"end_time": 9, "start_time": "0:05"}': (5, 9),
    '{"startTime": 5, "endTime": 9}': (5, 9),
    '{"start":5,"end":9}': (5, 9),
    '{"query": "counts 1 to 3", "relevant_windows": [["5", "9"]]}': (5, 9),
    "'He does 2-3 push-ups' happens in 10 - 20 seconds.": (10, 20),
    "Of the 32 frames, the event is at 10 - 20 seconds.": (10, 20),
    "Seen from 10 to 20 seconds, and again from 30 to 40 seconds.": (10, 20),
    "The video is 30 seconds long from start to end. The event is at 10 - 20 seconds.": (10, 20),
    "From the 30 s video: it starts at 10 s and ends at 20 s.": (10, 20),
    "The event starts at 10 seconds and lasts for 5 seconds.": (10, 15),
    "20 to 10 seconds": (20, 10),  # reversed, and so a miss
    "<think>1 to 3 s? Reply in <answer></answer>.</think>5 to 9": (5, 9),
    "1 to 3 s is empty.</think>5 to 9": (5, 9),
    "<answer>1 to 2</answer> No: <answer>5 to 9</answer>": (5, 9),
}
NO_SPAN = [
    "",
    "At 12.5 seconds.",
    "None of the 32 frames shows 2 people.",
    "There are 2 and 3 people in it.",
    "<think>Perhaps 1 to 3 seconds, or",
    "<think>1 to 3 seconds, in <answer> tags, or 4 to 5",
    "<think>1 to 3 seconds</think><answer>unknown</answer>",
    "box [10, 20, 30, 40]",
    "1,250 to 1,300 seconds",
    "version 1.2.3-4.5.6",
    "Recorded on 2024-01-05.",
    "x264-h265",
]


@pytest.mark.parametrize("text", SPANS)
def test_the_span_is_found(text):
    assert find_span(text)[:2] == pytest.approx(SPANS[text])
    assert find_span(text).unit in (None, "seconds")


@pytest.mark.parametrize("text", NO_SPAN)
def test_no_span_is_made_up(text):
    assert find_span(text) is None


@pytest.mark.parametrize(
    "text, unit",
    [
        ("From Frame 13 to Frame 28.", "frames"),
        ("frames 13-28", "frames"),
        ("13 to 28 frames", "frames"),
        ("Start frame: 13, end frame: 28", "frames"),
        ("13% - 28%", "percent"),
        ("from 13 to 28 per cent", "percent"),
        ("The time frame is 13 - 28.", None),
        ("Time frame: 13 - 28", None),
    ],
)
def test_a_unit_that_the_text_names_is_kept(text, unit):
    assert find_span(text) == (13, 28, unit)


TIMES = [
    lambda t: f"{t / 10}",
    lambda t: f"{t / 10}s",
    lambda t: f"{t / 10:.2f} seconds",
    lambda t: f"{t // 600}:{t % 600 / 10:04.1f}",
    lambda t: f"{t // 36000:02d}:{t // 600 % 60:02d}:{t % 600 / 10:06.3f}",
    lambda t: f"{t // 600} min {t % 600 / 10} s",
]
FORMS = ["{} - {}", "{}-{}", "from {} to {}", "between {} and {}", "Start: {}\nEnd: {}"]
FORMS += ['{{"start": "{}", "end": "{}"}}', "it begins at {} and finishes at {}"]
tenths = st.integers(0, 99_999)
prose = st.lists(st.sampled_from(["The", "door", "opens,", "a", "friend", "sends", "it.", "\n", "né"])).map(
    " ".join
)


@given(tenths, tenths, st.sampled_from(TIMES), st.sampled_from(FORMS), prose, prose, st.text(), st.booleans())
def test_any_span_survives_its_wording(start, end, time, form, before, after, thought, upper):
    text = f"<think>{thought.replace('<', '')} 1 to 2 s</think>"
    text += f"{before} {form.format(time(start), time(end))} {after}"
    assert find_span(text.upper() if upper else text)[:2] == pytest.approx((start / 10, end / 10))


@given(st.text("0123456789.,:-[]()<> smh%to'\"٣\n") | st.text())
def test_any_text_gives_finite_times_or_nothing(text):
    span = find_span(text)
    assert span is None or abs(span.start) + abs(span.end) < 1e14


@pytest.mark.parametrize(
    "piece", ["1", "1 ", "1:", "1,", "[", "[1, ", " ", "-", "<think></think>", "start ", "1 the "]
)
def test_a_span_is_found_after_a_long_run_that_invites_backtracking(piece):
    assert find_span(piece * (100_000 // len(piece)) + " Yes, from 5 to 9 s")[:2] == (5, 9)
