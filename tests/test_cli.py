import json
import subprocess
import sys

import pytest

import vmrlib
from vmrlib.cli import main


@pytest.fixture
def evaluate(write):
    truth, durations = write("a 0 10##sit\nb 10 30##go", "truth"), write("id,length\na,20\nb,20", "durations")
    lines = [{"qid": row, "pred_relevant_windows": [span]} for row, span in enumerate([[0, 5], [10, 20]])]
    return ["evaluate", f"--truth={truth}", f"--predictions={write(lines)}", "--durations", str(durations)]


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True)


@pytest.mark.parametrize("flags, recall", [([], 100), (["--strict"], 50), (["--strict", "--unclipped"], 0)])
def test_evaluate_prints_one_json_object(evaluate, capsys, flags, recall):
    assert main([*evaluate, "--json", *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["queries"], result["R1@0.5"]) == (2, recall)


def test_evaluate_prints_scores_intervals_and_dirt(evaluate, capsys):
    assert main(evaluate) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "mIoU 75.00 50.00 to 100.00" in text and "end past duration 1" in text


def test_an_error_is_one_line_on_stderr_and_a_failing_status(evaluate):
    done = python("-m", "vmrlib", *evaluate[:3], "--json")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.startswith("vmrlib: ") and "--durations" in line


def test_running_out_of_memory_is_one_line(evaluate, monkeypatch, capsys):
    def exhausted(*args, **options):
        raise MemoryError

    monkeypatch.setitem(vars(vmrlib), "evaluate", exhausted)
    assert main(evaluate) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "ran out of memory" in line


@pytest.mark.parametrize(
    "again", [["--truth", "x"], ["--durations=x"], ["--allow-missing", "--allow_missing"]]
)
def test_a_repeated_option_is_refused(evaluate, capsys, again):
    assert main([*evaluate, *again]) == 1
    assert "is given twice" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags", [["--dataset", "tacos"], ["--split", "val"], ["--subset", "--allow-missing"]]
)
def test_options_that_contradict_each_other_are_refused(evaluate, capsys, flags):
    assert main([*evaluate, *flags]) == 1
    assert flags[0] in capsys.readouterr().err


def test_evaluate_takes_a_data_set_by_name(real_data, capsys):
    predictions = str(real_data / "predictions/charades_test_timechat_paper.json")
    assert main(["evaluate", "--dataset", "charades-sta", "--predictions", predictions, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["R1@0.5"] == pytest.approx(32.66, abs=0.005)


def test_audit_reads_the_users_files(write, capsys):
    rows = [f"v{row},30,{row % 5},{10 + row % 7},person opens door {row % 3}" for row in range(40)]
    path = str(write("\n".join(["video,duration,start,end,query", *rows])))
    assert main(["audit", "--train", path, "--test", path, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["data_bias"] == pytest.approx(100)
    assert {"whole_video", "prior", "text", "best_fixed_span"} <= result["blind"].keys()


@pytest.mark.parametrize(
    "line, expected",
    [
        ("", ("demo", (), (), None, None, None, False, False, None)),
        (
            "public --only 03 --datasets a b --seeds 1 --jobs 2 --device cpu --fresh --publish --scheduler s",
            ("public", ("03",), ("a", "b"), 1, 2, "cpu", True, True, "s"),
        ),
    ],
)
def test_reproduce_passes_its_options_on(monkeypatch, line, expected):
    calls = []
    monkeypatch.setitem(vars(vmrlib), "reproduce", lambda *args, scheduler: calls.append((*args, scheduler)))
    assert main(["reproduce", *line.split()]) == 0
    assert calls == [expected]


def test_help_needs_no_numpy_and_scoring_no_torch():
    done = python(
        "-c",
        "import sys, vmrlib.cli; print('numpy' in sys.modules);"
        "vmrlib.evaluate, vmrlib.audit, vmrlib.load_dataset; print('torch' in sys.modules)",
    )
    assert done.stdout.split() == ["False", "False"], done.stderr
