import json
import subprocess
import sys

import pytest

from vmrlib.bias.audit import audit
from vmrlib.cli import main
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import released_predictions
from vmrlib.data.generator import generate
from vmrlib.data.predictions import Predictions
from vmrlib.errors import VmrlibError

HEADER = "video,duration,start,end,query\n"
TRAIN = HEADER + "a,32,0,8,sit\nb,32,0,8,sit\nc,32,20,10,sit\n"
TEST = HEADER + "a,32,0,8,sit\nd,32,24,32,stand\ne,32,24,40,stand\nf,32,0,32,walk\n"


def test_an_audit_worked_by_hand(write, capsys):
    windows = {"a": [0, 8], "d": [24, 32], "e": [24, 32], "f": [0, 1]}
    answers = [{"qid": row, "pred_relevant_windows": [span]} for row, span in enumerate(windows.values())]
    files = {"--train": write(TRAIN, "a"), "--test": write(TEST, "b"), "--predictions": write(answers, "c")}
    assert main(["audit", "--json", *(str(word) for pair in files.items() for word in pair)]) == 0
    found = json.loads(capsys.readouterr().out)
    recalls = {name: scores["R1@0.5"] for name, scores in found["blind"].items()}
    fair = dict.fromkeys(["whole_video", "prior", "text", "learned", "ordered"], 25)
    assert recalls == fair | {"best_fixed_span": 75}  # [16, 32]
    assert found["bias_ratio"] == pytest.approx((found["data_bias"] + found["model_bias"]) / 2)
    assert (found["dirt"]["train"]["reversed"], found["dirt"]["test"]["end_past_duration"]) == (1, 1)
    assert (found["shared_videos"], found["model"]["R1@0.5"]) == (1, 75)
    assert found["margin"]["R1@0.5"]["margin"] == 50  # and not the 0 that the oracle would leave
    assert found["margin"]["mIoU"]["baseline"] == "whole_video"


def test_the_margin_is_paired():
    data = generate(videos=200)
    alone = audit(data)
    best = alone["best_blind"]
    result = audit(data, predictions=alone.blind[best].predictions)
    assert result["margin"]["R1@0.5"] == {"baseline": best, "margin": 0, "interval": [0, 0]}
    assert f"+0.00 over {best}" in str(result) and f"{result['bias_ratio']:.2f}" in str(result)


def test_one_test_video_gives_no_intervals():
    rows = Annotations.of(["a"], [10], [[0, 5]], ["sit"])
    result = audit(train=rows, test=rows, predictions=Predictions(rows.windows_s))
    assert result["data_bias"] == 100 and result["margin"]["R1@0.5"]["interval"] is None
    assert "Videos in both splits: 1." in str(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either --dataset"),
        ({"train": "a"}, "either --dataset"),
        ({"dataset": "hirest", "test": "a"}, "either --dataset"),
        ({"dataset": "hirest", "candidates": "viga"}, "choose from all, viga-charades"),
        ({"dataset": "charades"}, "unknown data set"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(VmrlibError, match=message):
        audit(**arguments)


def test_moments_outside_their_videos(write):
    with pytest.raises(VmrlibError, match="no test moment"):
        audit(train=write(TRAIN, "a"), test=write(HEADER + "a,32,4000,8000,sit\n", "b"))


def test_auditing_does_not_import_torch():
    code = "import sys, vmrlib; vmrlib.audit; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_shuffles_released_predictions(real_data):
    result = audit("charades-cd", predictions=released_predictions("charades-cd"))
    guess = result["blind"][result["best_blind"]]["R1@0.5"]
    assert result["margin"]["R1@0.5"]["margin"] == pytest.approx(47.1 - guess, abs=0.1)
