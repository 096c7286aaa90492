"""The digest changes with all that code can reach, and refuses what it cannot see into."""

import importlib
import sys

import cloudpickle
import pytest

from vmrlib.errors import VmrlibError
from vmrlib.runs.digest import Digest

IMPORTS = """
import collections, dataclasses, enum, operator, re, threading, weakref
import numpy as np, scipy.linalg, scipy.sparse.linalg, torch
from functools import *
"""


def defined(source):
    scope = {"__name__": "__main__"}
    exec(IMPORTS + source, scope)
    return scope["f"]


def digest(source):
    return Digest(defined(source)).hex


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("def f(x): return x.clamp(min=0)", "min", "max"),
        ("def f(x): return [1 * y for y in x]", "1", "1.0"),
        ("def f(*x): return x", "*", "**"),
        ("def f[T](x: T) -> T: return x + 1", "1", "2"),
        ("def f(x): return f.w\nf.w = 1", "1", "2"),
        ("def make(w): return lambda x: w * x\nf = make(1)", "1", "2"),
        ("def make():\n  def g(): return 1 or w\n  return g\n  w = 0\nf = make()", "1", "2"),
        # What a library makes of the user's code or values.
        ("@torch.no_grad()\ndef f(x): return x", "no_", "enable_"),
        ("@torch.no_grad()\ndef f(x): return 1", "1", "2"),
        ("f = torch.no_grad()(torch.nn.functional.relu)", "no_", "enable_"),
        ("f = torch.vmap(torch.sum, in_dims=0)", "0", "1"),
        ("f = np.vectorize(lambda x: x + 1)", "1", "2"),
        ("f = operator.itemgetter(1)", "1", "2"),
        ("f = re.compile('1').match", "1", "2"),
        ("g = {'a': 1}.get\ndef f(x): return g(x)", "1", "2"),
        ("class f: g = partialmethod(max, 1)", "1", "2"),
        ("f = partial(max, 1)", "1", "2"),
        ("f = update_wrapper(partial(max, 1), max)", "1", "2"),
        ("@cache\ndef g(): return 1\nf = partial(g)", "1", "2"),
        # Library functions that are alike in type, or in name.
        ("from torch.nn.functional import max_pool1d as g\ndef f(x): return g(x)", "1d", "2d"),
        ("f = torch.Tensor.sum", "sum", "mean"),
        ("f = int.__add__", "add", "sub"),
        ("f = np.add", "add", "subtract"),
        ("f = scipy.linalg.norm", "linalg", "sparse.linalg"),
        # Objects that hold more than their kind usually does.
        (
            "class D:\n  def __init__(s, w): s.w = w\n  def __get__(s, *_): return s.w\nclass f: g = D(1)",
            "1",
            "2",
        ),
        ("class D:\n  def __getstate__(s): return {}\nf = D(); f.w = 1", "1", "2"),
        ("class D(list): pass\nf = D(); f.w = 1", "1", "2"),
        ("class D(set): pass\nf = D(); f.w = 1", "1", "2"),
        ("class D:\n  def __str__(s): return ''\nd = D(); d.w = 1\nf = np.array([d])", "1", "2"),
        ("class f:\n  def __eq__(s, o): return o == 1", "1", "2"),
        ("class M(type):\n  def __call__(c): return 1\nclass f(metaclass=M): pass", "1", "2"),
        ("class f(enum.Enum): A = 1", "1", "2"),
        ("@dataclasses.dataclass\nclass f: a: int = 0; b: int = 0", "a: int = 0; b", "b: int = 0; a"),
        ("f = collections.namedtuple('P', 'a')(1)", "1", "2"),
        ("f = np.ma.array([0, 0], mask=[0, 1], fill_value=0)", "0, 1", "1, 0"),
        ("W = torch.ones(3)\ndef f(x): return W * x", "ones", "zeros"),
        ("f = torch.tensor(1j)", "1", "2"),
        ("f = torch.tensor(2**60 + 1)", "1", "2"),
    ],
)
def test_small_edits_change_the_digest(source, old, new):
    assert digest(source) == digest("# A comment.\n" + source) != digest(source.replace(old, new))


@pytest.mark.parametrize(
    "source",
    [
        "f = (x for x in [1])",
        "f = threading.Lock()",
        "f = weakref.ref(np.random.Generator)",
        "f = np.frompyfunc(lambda x: x, 1, 1)",
        "def f(name): return globals()[name]",
        "def f(name): return eval(name)",
    ],
)
def test_what_cannot_be_tracked_is_refused(source):
    with pytest.raises(VmrlibError, match="cannot be tracked"):
        digest(source)


@pytest.mark.parametrize(
    "source",
    [
        "from mine import parts\ndef f(): return parts.g()",
        "from mine import parts\ndef f(name): return getattr(parts, name)()",
        "from mine import parts\ndef use(module): return module.g()\ndef f(): return use(parts)",
        "def f():\n  from ..parts import g\n  return g()",
        "def f():\n  from .. import parts\n  return parts.g()",
        "def f():\n  import mine.parts\n  return mine.parts.g()",
    ],
)
def test_a_function_in_the_users_own_package_counts_however_it_is_reached(tmp_path, monkeypatch, source):
    def digest_with(value, folder):
        (package := tmp_path / folder / "mine/inner").mkdir(parents=True)
        (package / "user.py").write_text(source)
        (package.parent / "parts.py").write_text(f"def g(): return {value}")
        monkeypatch.syspath_prepend(tmp_path / folder)
        try:
            return Digest(importlib.import_module("mine.inner.user").f).hex
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
                del sys.modules[name]

    assert digest_with(1, "a") == digest_with(1, "b") != digest_with(2, "c")


def test_a_class_from_a_cell_keeps_its_digest_on_the_way_to_a_worker():
    value = defined(
        "@dataclasses.dataclass(frozen=True)\nclass M[T]:\n  w: float = 1\n  def g(s) -> M: ...\nf = M()"
    )
    before, sent = Digest(value).hex, cloudpickle.dumps(value)
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()  # else the same class would come back
    copy = cloudpickle.loads(sent)
    assert type(copy) is not type(value) and Digest(copy).hex == before
