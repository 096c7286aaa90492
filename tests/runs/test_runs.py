import json
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from toys import CPU, UNIFORM, toy_corpus, toy_run

import vmrlib
from vmrlib.data.features import open_features
from vmrlib.errors import VmrlibError
from vmrlib.methods import DEA, Shuffle
from vmrlib.models import targets, vslnet
from vmrlib.runs import checkpoint
from vmrlib.runs.prediction import predict
from vmrlib.runs.result import Result
from vmrlib.runs.run import Schedule, View
from vmrlib.runs.run_folder import RunFolder, run_digest
from vmrlib.runs.store import Store

TEST = [View("test")]
TESTS = Path(__file__).parents[1]


def name(run):
    return run_digest(run).hex


def test_every_setting_and_the_data_name_the_run():
    run = toy_run()
    train = run.corpus.splits["train"]
    edited = replace(train, query=np.array(["x", *train.query[1:]], object))
    variants = [
        run,
        replace(run, seed=1),
        replace(run, method=Shuffle()),
        replace(run, protocol=UNIFORM),
        replace(run, model=replace(run.model, dropout=0.3)),
        replace(run, schedule=replace(run.schedule, rate=1)),
        replace(run, corpus=toy_corpus(noise=0.4)),
        replace(run, corpus=replace(run.corpus, splits=run.corpus.splits | {"train": edited})),
        run.then(DEA(), UNIFORM),
        replace(run, seed=1).then(DEA(), UNIFORM),
        run.then(DEA(fair_weight=2), UNIFORM),
    ]
    assert len(set(map(name, variants))) == len(variants)
    assert name(toy_run()) == name(run) and name(run.then(DEA(fair_weight=2.0), UNIFORM)) == name(
        variants[-1]
    )


def test_a_feature_file_counts_by_content_not_by_path(tmp_path):
    def named(file, noise):
        toy_corpus(noise=noise).features.load().save(tmp_path / file)
        return name(replace(toy_run(), corpus=replace(toy_corpus(), features=open_features(tmp_path / file))))

    assert named("a.h5", 1) == named("b.h5", 1) != named("a.h5", 2)


def test_patching_code_renames_only_the_runs_that_use_it(monkeypatch):
    runs = [toy_run("vslnet"), toy_run("viga")]
    before = list(map(name, runs))
    monkeypatch.setattr(vslnet, "clip_cross_entropy", lambda *args, **kwargs: 0)
    assert [name(run) == old for run, old in zip(runs, before, strict=True)] == [False, True]
    monkeypatch.undo()
    monkeypatch.setattr(targets.clip_cross_entropy, "__defaults__", (3,))
    assert name(runs[0]) != before[0]


def test_editing_a_loss_in_a_file_retrains_and_editing_a_plot_or_a_comment_does_not(tmp_path):
    package = tmp_path / "vmrlib"
    shutil.copytree(Path(vmrlib.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    script = "import toys, vmrlib.report.style; from vmrlib.runs.store import Store;"
    script += "Store('store', jobs=1).complete([(toys.toy_run(), [])])"

    def edit(file, old, new):
        text = (package / file).read_text()
        assert old in text
        (package / file).write_text(text.replace(old, new))

    def trained():
        env = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{TESTS}", "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("store/*/weights.safetensors")}

    Store(tmp_path / "store", jobs=1).complete([(toy_run(), [])])
    first = {path: path.stat().st_mtime_ns for path in tmp_path.glob("store/*/weights.safetensors")}
    with (package / "report/style.py").open("a") as style:
        style.write("\nBAR_HEIGHT = 0.7\n")
    edit("models/vslnet.py", "        margin = ", "        # A comment.\n\n        margin = ")
    edit("models/targets.py", "Binary cross-entropy of", "Another docstring:")
    assert trained() == first and len(first) == 1
    edit("models/targets.py", "(positive_weight - 1)", "(positive_weight - 0.5)")
    assert len(trained()) == 2


def test_editing_a_loss_in_a_notebook_cell_retrains_and_editing_a_plot_does_not(tmp_path):
    def cell(weight, comment=""):
        return f"""
            class Mine(Plain):
                def losses(self, model, step):  {comment}
                    losses, output = super().losses(model, step)
                    return Outcome({{"own": {weight} * scale(losses["own"])}}, output)
            train()"""

    setup = f"""
        import sys; sys.path.insert(0, {str(TESTS)!r})
        from toys import toy_run
        from vmrlib.methods.base import Outcome, Plain
        from vmrlib.runs.store import Store
        def scale(x): return x
        def plot(): return 1
        def train():
            (folder,) = Store({str(tmp_path)!r}, jobs=1).complete([(toy_run(method=Mine()), [])])
            print(folder.weights.stat().st_mtime_ns, folder.curve()[0]["own loss"])"""
    sources = [setup, cell(1), "def plot(): return 2\ntrain()", cell(1, "# why"), cell(10)]
    sources.append("def scale(x): return 10 * x\ntrain()")
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(textwrap.dedent(s)) for s in sources]
    )
    NotebookClient(notebook, kernel_name="python3").execute()
    printed = [[o.text for o in cell.outputs if o.get("name") == "stdout"][0] for cell in notebook.cells[1:]]
    assert printed[0] == printed[1] == printed[2]
    losses = [float(line.split()[1]) for line in printed[2:]]
    assert losses == pytest.approx([losses[0], 10 * losses[0], 100 * losses[0]], rel=0.01)


def test_workers_give_the_same_numbers_and_never_train_other_code(tmp_path, monkeypatch):
    runs = [toy_run("qave"), toy_run("qave", seed=1), toy_run("vslnet")]
    # The workers import the file, and so do not see this.
    monkeypatch.setattr(vslnet.VSLNetHead, "loss", lambda self, output, batch: 0 * output["start"].sum() + 7)
    parallel = Store(tmp_path / "a", jobs=2).complete((run, TEST) for run in runs)
    with ThreadPoolExecutor(1) as executor:
        serial = Store(tmp_path / "b", executor=executor).complete((run, TEST) for run in runs)
    assert [folder.curve() for folder in parallel] == [folder.curve() for folder in serial]
    assert parallel[0].curve() != parallel[1].curve()
    assert parallel[2].curve()[0]["own loss"] == 7


@pytest.mark.parametrize("stage", ["base", "dea"])
def test_an_interrupted_run_resumes_to_the_same_numbers(tmp_path, monkeypatch, stage):
    run = toy_run(epochs=4, method=Shuffle())
    run = replace(run, model=replace(run.model, dropout=0.2))
    if stage == "dea":
        Store(tmp_path / "cut", jobs=1).complete([(run, [])])
        run = run.then(DEA(), UNIFORM)
    (whole,) = Store(tmp_path / "whole", jobs=1).complete([(run, TEST)])
    cut, replace_file, saves = RunFolder(tmp_path / "cut" / name(run)), os.replace, []

    def interrupting(source, target):
        saves.append(target.name == checkpoint.CHECKPOINT)
        if saves[-1] and sum(saves) == 3:
            raise KeyboardInterrupt
        replace_file(source, target)

    monkeypatch.setattr(os, "replace", interrupting)
    with pytest.raises(KeyboardInterrupt):
        cut.complete(run, TEST, CPU)
    assert not cut.weights.exists()
    cut.complete(run, TEST, CPU)
    assert sum(saves) == 5  # two kept, one lost, two more
    assert cut.weights.read_bytes() == whole.weights.read_bytes() and cut.curve() == whole.curve()


def test_the_best_validation_epoch_is_kept_and_test_data_plays_no_part(tmp_path):
    run = replace(toy_run(), schedule=Schedule(epochs=6, rate=0.05, decay="none"))
    store = Store(tmp_path, jobs=1)
    blind = replace(
        run, corpus=replace(run.corpus, splits={k: run.corpus.splits[k] for k in ("train", "val")})
    )
    folder, blind_folder = store.complete([(run, []), (blind, [])])
    result = Result(run, folder, store)
    curve = result.curve()["val mIoU"]
    assert curve.idxmax() != 6
    assert result.scores(View("val")).mIoU.mean() == pytest.approx(curve.max())
    assert folder.weights.read_bytes() == blind_folder.weights.read_bytes()


def test_a_result_refuses_to_answer_after_its_code_changes(tmp_path, monkeypatch):
    run, store = toy_run(), Store(tmp_path, jobs=1)
    result = Result(run, *store.complete([(run, TEST)]), store)
    monkeypatch.setattr(vslnet.VSLNetHead, "suppression_overlap", 0.9, raising=False)
    with pytest.raises(VmrlibError, match="changed since it was trained"):
        result.scores(*TEST)


def test_a_reversed_split_is_drawn_once_whatever_the_model_or_batch():
    feeder, view = toy_corpus().load(CPU), View("train", UNIFORM)
    a, b = (
        predict(toy_run(m).build(feeder.inputs), feeder, view, n) for m, n in (("vslnet", 5), ("viga", 64))
    )
    np.testing.assert_array_equal(a.truth.windows_s, b.truth.windows_s)
    clips = a.fractions * feeder.samples["train"].lengths[:, None]
    assert np.abs(clips - clips.round()).max() < 1e-12
    assert (a.truth.windows_s != feeder.samples["train"].annotations.windows_s).any(axis=2).all()


def test_stored_runs_open_without_their_code_and_later_formats_are_refused(tmp_path):
    (folder,) = Store(tmp_path, jobs=1).complete([(toy_run(), TEST)])
    assert folder.settings()["model"]["class"] == "VSLNet" and len(folder.curve()) == 1
    with np.load(next(folder.path.glob("test-*.npz"))) as answers:
        assert answers["qid"].tolist() == toy_corpus().splits["test"].qid.tolist()
    (folder.path / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(VmrlibError, match="later vmrlib"):
        folder.settings()


def test_divergence_is_an_error_not_a_result(tmp_path):
    run = replace(toy_run(), schedule=Schedule(epochs=2, rate=1e30, max_gradient_norm=0))
    with pytest.raises(VmrlibError, match="diverged"):
        RunFolder(tmp_path).complete(run, TEST, CPU)
    assert not RunFolder(tmp_path).weights.exists()


def test_learning_rates():
    linear = Schedule(rate=1, warmup_share=0.2)
    assert [linear.rate_at(p, []) for p in (0.1, 0.2, 0.6)] == pytest.approx([0.5, 1, 0.5])
    assert Schedule(rate=1, decay="step", step_epochs=2).rate_at(0.5, [0] * 5) == pytest.approx(0.01)
    plateau = Schedule(rate=1, decay="plateau")
    assert [plateau.rate_at(0.5, [5] + [4] * n) for n in (3, 4, 8)] == [1, 0.5, 0.25]
    assert Schedule(rate=1, decay="none").rate_at(0.9, [5] + [4] * 9) == 1
