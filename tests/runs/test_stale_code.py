"""Training code that is edited on disk under a running process."""

import importlib
import os
import sys

import pytest
from toys import toy_run

from vmrlib.errors import VmrlibError
from vmrlib.models import vslnet
from vmrlib.runs import stale_code
from vmrlib.runs.store import Store

FILES = {
    "my_method": "from vmrlib.methods import Plain\nfrom my_settings import SHARE\n"
    "class Mine(Plain):\n    edited_share = property(lambda self: 0.5 * SHARE)\n",
    "my_settings": "from my_defaults import (\n    SHARE,\n)\n",
    "my_defaults": "SHARE = 1.0\n",
    "my_plots": "HEIGHT = 1\n",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, source in reversed(FILES.items()):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        importlib.import_module(name)
    yield toy_run(method=sys.modules["my_method"].Mine())
    for name in FILES:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("my_method", "0.5", "0.25"),
        ("my_method", "Mine", "Renamed"),
        ("my_method", "0.5", "1 / 0 +* "),
        ("my_defaults", "1.0", "0.25"),  # which only hands on a number
    ],
)
def test_an_edit_is_refused_even_if_the_file_looks_old(tmp_path, monkeypatch, run, name, old, new):
    monkeypatch.setattr(stale_code, "_STARTED_S", (tmp_path / "my_method.py").stat().st_ctime)
    file = tmp_path / f"{name}.py"
    while file.stat().st_ctime <= stale_code._STARTED_S:  # time stamps are coarse
        file.write_text(FILES[name].replace(old, new))
        os.utime(file, (0, 0))  # as `cp -p` or `rsync` would leave it
    with pytest.raises(VmrlibError, match=f"{name}.py has changed since it was loaded"):
        Store(tmp_path / "store", jobs=1).complete([(run, [])])
    assert not (tmp_path / "store").exists()


def test_a_comment_is_let_through_and_a_later_edit_is_not(tmp_path, run):
    store, file = Store(tmp_path / "store", jobs=1), tmp_path / "my_method.py"
    file.write_text("# A comment.\n" + FILES["my_method"])
    os.utime(file, (2**32, 2**32))  # from a machine whose clock is wrong
    assert store.folders([run]) == store.folders([run])
    (tmp_path / "my_defaults.py").write_text("SHARE = 0.125\n")
    with pytest.raises(VmrlibError, match="my_defaults.py has changed"):
        store.folders([run])


def test_editing_files_that_a_run_does_not_use_leaves_a_patch_alone(tmp_path, monkeypatch, run):
    store = Store(tmp_path / "store", jobs=1)
    before = store.folders([toy_run()])
    monkeypatch.setattr(vslnet.VSLNetHead, "loss", lambda *args: 0)
    (tmp_path / "my_plots.py").write_text("HEIGHT = 2\n")
    assert store.folders([toy_run()]) != before
