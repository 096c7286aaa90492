import json
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

from vmrlib.bias.audit import audit
from vmrlib.cli import main
from vmrlib.data.annotations import Annotations
from vmrlib.data.catalog import load_dataset, released_predictions
from vmrlib.data.generator import generate
from vmrlib.data.predictions import Predictions
from vmrlib.errors import VmrlibError
from vmrlib.report import bias_plots, bias_tables, published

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


def test_published_look_ups():
    assert published.kong_value("charades-sta", "viga", "traditional", "bias_ratio") == 93.04
    assert published.kong_value("activitynet", "shuffle", "redis", "mIoU", dea=True) == 37.09
    assert published.kong_value("qvhighlights", "moment-detr", "redis", dea=True) == 37.26
    assert np.isnan(published.kong_value("charades-cd", "shuffle", "resplit", dea=True))
    assert np.isnan(published.kong_value("generated", "viga", "traditional"))
    assert published.kong_table2()["R1@0.5"].tolist() == [17.38, 26.28, 16.75, 22.41]
    recalls = published.kong().query("table == 1")[["R1@0.3", "R1@0.5", "R1@0.7"]]
    assert (np.diff(recalls) < 0).all()


def test_generated_data_is_set_beside_nothing_published():
    datasets = [generate(videos=40)]
    for table in (bias_tables.bias_ratios(datasets, lambda _: (0.2,)), bias_tables.blind_baselines(datasets)):
        assert bias_tables.rests_on(datasets, table) == ["generated annotations"]


def test_published_models_stand_beside_the_split_they_were_tested_on(real_data):
    datasets = [load_dataset("activitynet")]
    table = bias_tables.blind_baselines(datasets)
    models = table[table.kind == "published, with video"].index.droplevel(0)
    assert set(models) == {("val_2", "ViGA"), ("val_2", "Shuffle"), ("val_1", "VSLNet")}
    assert table["R1@0.5"].to_dict()["ActivityNet", "val_1", "text"] == pytest.approx(41.1, abs=0.3)
    assert [claim.split()[0] for claim in bias_tables.beaten_by_text(table)] == ["ViGA", "VSLNet"]
    assert bias_tables.rests_on(datasets, table) == ["real annotations", "published"]


def test_a_query_stays_text_in_its_picture():
    fig = bias_plots.plot_guess(r"pays $\oops$ for it", 30, np.array([0, 8]), np.array([0, 9]))
    fig.draw_without_rendering()  # would raise if the dollars opened a formula
    assert r"$\oops$" in fig.axes[0].get_title()
    plt.close(fig)
