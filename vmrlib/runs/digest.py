"""A digest of some values and of all the code that they can reach.

It reads the code that is loaded, not the files, so a class edited in a notebook cell counts, and comments,
docstrings and code that is never referred to do not. Installed libraries count by name and version.
An object counts by all that it holds, or is refused: nothing counts by its type alone.
"""

import copyreg
import dataclasses
import hashlib
import sys
import sysconfig
import types
from contextlib import suppress
from functools import cache, cached_property, reduce
from importlib import metadata
from pathlib import PurePath
from pickle import whichmodule  # type: ignore[attr-defined]
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from vmrlib.errors import VmrlibError
from vmrlib.files import InputFile
from vmrlib.runs.bytecode import Code, read_code

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_SCALARS = frozenset({bool, int, float, complex, str, bytes})
_DEFINITIONS = (type, FunctionType, BuiltinFunctionType)
# Compiled members of a class, which hold nothing but their name.
_SLOTS = (
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_CACHED_FUNCTION = type(cache(id))
_IMMUTABLE_TYPE = 1 << 8  # in `type.__flags__`
# Class members that Python writes for itself; some differ after a trip to a worker.
_BOOKKEEPING = frozenset(
    {"__doc__", "__module__", "__dict__", "__weakref__", "__annotations__", "__annotations_cache__"}
    | {"__annotate_func__", "__firstlineno__", "__static_attributes__", "__slotnames__", "__match_args__"}
    | {"__dataclass_fields__", "__dataclass_params__", "__abstractmethods__", "_abc_impl", "__orig_bases__"}
    | {"__repr__", "__protocol_attrs__", "__parameters__", "__type_params__", "__classdictcell__"}
)


class Digest:
    """`hex` names the values and their code; `files` are the sources of that code."""

    def __init__(self, *values: object) -> None:
        self.files: set[str] = set()
        self._hash = hashlib.sha256()
        self._own_packages = {"vmrlib", "__main__"}
        self._numbers: dict[int, int] = {}
        self._definitions: list[Any] = []
        self._open: list[int] = []
        self._add(values)
        for definition in self._definitions:  # grows as each one refers to others
            self._add_definition(definition)
        self.hex = self._hash.hexdigest()[:20]

    def _write(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _is_library(self, module_name: str | None) -> bool:
        package = (module_name or "builtins").partition(".")[0]
        if package in self._own_packages:
            return False
        # A user's own `code.py` or `types.py` may bear a standard module's name, so the file decides.
        if file := getattr(sys.modules.get(package), "__file__", None):
            return file.startswith(_LIBRARY_FOLDERS) or "-packages" in file
        return package in sys.stdlib_module_names

    def _add(self, value: Any) -> None:
        if value is None or type(value) in _SCALARS:
            self._write(value)
        elif id(value) in self._open:
            self._write("cycle", self._open.index(id(value)))
        elif isinstance(value, _DEFINITIONS):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._definitions)
                self._definitions.append(value)
            self._write("definition", self._numbers[id(value)])
        else:
            self._open.append(id(value))
            self._add_data(value)
            self._open.pop()

    def _add_data(self, value: Any) -> None:
        """Most tests are of the exact type, since a subclass may hold more."""
        kind = type(value)
        if kind in (tuple, list):
            self._write(kind.__name__, len(value))
            for item in value:
                self._add(item)
        elif kind in (dict, types.MappingProxyType):
            self._add(("dict", list(value.items())))
        elif kind in (set, frozenset):
            self._add(("set", sorted(value, key=repr)))
        elif kind in (np.ndarray, np.memmap):
            self._add_array(value)
        elif isinstance(value, torch.Tensor):
            raw = value.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy()
            self._add((kind, str(value.dtype), tuple(value.shape), value.requires_grad, raw, vars(value)))
        elif isinstance(value, ModuleType):
            self._add_module(value, None)
        elif isinstance(value, PurePath):
            self._write("path", str(value))
        elif isinstance(value, InputFile):
            self._add((kind, value.fingerprint()))
        elif kind in (classmethod, staticmethod, _CACHED_FUNCTION):
            self._add((kind, value.__wrapped__))
        elif kind is MethodType:
            self._add((value.__func__, value.__self__))
        elif kind is property:
            self._add((value.fget, value.fset, value.fdel))
        elif kind is cached_property:
            self._add((kind, value.func))
        elif kind in _SLOTS:
            self._add((value.__objclass__, value.__name__))
        else:
            self._add_instance(value)

    def _add_array(self, array: np.ndarray) -> None:
        self._write(array.dtype.descr, array.shape)
        if not array.dtype.hasobject:
            self._hash.update(array.tobytes())
        elif set(map(type, items := array.ravel().tolist())) <= {str}:  # the usual case, and much faster
            self._hash.update("\0".join(items).encode(errors="surrogatepass"))
        else:
            self._add(items)

    def _add_instance(self, value: Any) -> None:
        """Any other object counts by the recipe that would copy it. Nothing is ever rebuilt from that."""
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
            if isinstance(recipe, str):  # a name, which must lead back to the object
                recipe = whichmodule(value, recipe), recipe
        except Exception:  # each class has its own way to say that it cannot be copied
            raise _untrackable(f"a {type(value).__name__}") from None
        self._add((type(value), recipe[:3], [list(items or ()) for items in recipe[3:5]]))
        # A user's class may leave some of its state out of its recipe.
        if not self._is_library(type(value).__module__) and not _has_plain_recipe(type(value)):
            self._add(object.__getstate__(value))

    def _add_module(self, module: ModuleType, code: Code | None) -> None:
        """The parts of a module that `code` names; without code, all of it."""
        self._write(module.__name__)
        if self._is_library(module.__name__):
            self._write(_version(module.__name__.partition(".")[0]))
            return
        self._note_file(module.__name__)
        names = code.attributes if code else [name for name in vars(module) if not name.startswith("__")]
        scope = {name: getattr(module, name) for name in names if hasattr(module, name)}
        self._add_names(scope, code)

    def _add_names(self, scope: dict[str, Any], code: Code | None) -> None:
        for name, value in scope.items():
            if not isinstance(value, ModuleType):
                self._add((name, value))
            elif id(value) not in self._open:
                self._open.append(id(value))
                self._add_module(value, None if code and code.hands_on(name) else code)
                self._open.pop()

    def _note_file(self, module_name: str) -> None:
        if module_name != "__main__" and (file := getattr(sys.modules.get(module_name), "__file__", None)):
            self.files.add(file)

    def _add_definition(self, value: Any) -> None:
        if isinstance(value, type) and any(base.__module__.startswith("vmrlib.") for base in value.__mro__):
            # A user's model or method is their own code even when it is installed.
            self._own_packages.add(value.__module__.partition(".")[0])
        # A decorator's wrapper borrows the name of what it wraps, so ask where its code was written.
        home = value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
        self._write(value.__qualname__, value.__name__)
        if isinstance(value, BuiltinFunctionType) or self._is_library(home):
            self._add_from_library(value, home or "builtins")
            return
        self._note_file(home or "")
        if isinstance(value, type):
            self._add_class(value)
        else:
            self._add_function(value)

    def _add_from_library(self, value: Any, home: str) -> None:
        """Its name is enough only if that leads back to it. Otherwise the library made it for this user."""
        self._write(home, value.__module__, _version(home.partition(".")[0]))
        if isinstance(value, BuiltinFunctionType):
            self._add(None if isinstance(value.__self__, ModuleType) else value.__self__)
        elif self._is_library(value.__module__) and _is_named(value, value.__module__, value.__qualname__):
            return
        elif isinstance(value, FunctionType):
            held = value.__defaults__, value.__kwdefaults__, vars(value), _closure(value)
            self._add((value.__code__.co_qualname, held))
        elif not value.__flags__ & _IMMUTABLE_TYPE:
            self._add_class(value)

    def _add_class(self, value: type) -> None:
        members = {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
        # One that only repeats a base's, as a dataclass's `__replace__` does, is lost on the way to a worker.
        inherited = {name: member for base in value.__mro__[:0:-1] for name, member in vars(base).items()}
        members = {k: v for k, v in members.items() if k not in inherited or inherited[k] is not v}
        if dataclasses.is_dataclass(value):
            for name, member in list(members.items()):
                if isinstance(member, FunctionType) and "__create_fn__" in member.__code__.co_qualname:
                    del members[name]
            members["fields"] = [(f.name, f.compare, f.default_factory) for f in dataclasses.fields(value)]
        self._add((type(value), value.__bases__, sorted(members.items(), key=lambda item: item[0])))

    def _add_function(self, value: FunctionType) -> None:
        code, scope = read_code(value.__code__), value.__globals__
        if hidden := {"eval", "exec", "globals"}.intersection(code.names) - scope.keys():
            raise _untrackable(f"names through {min(hidden)}() in {value.__qualname__}", "Name them directly")
        self._write(code.text)
        self._add((value.__defaults__, value.__kwdefaults__, vars(value)))
        self._add_names(_closure(value), code)
        self._add_names({name: scope[name] for name in code.names if name in scope}, code)
        for name, wanted, level in code.imports:
            with suppress(ImportError):  # an optional import that is absent here
                self._add_names({name: __import__(name, scope, None, wanted, level)}, code)


def _untrackable(what: str, advice: str = "Create it inside the function that uses it") -> VmrlibError:
    return VmrlibError(f"Training code refers to {what}, whose changes cannot be tracked. {advice}.")


def _is_named(value: Any, module_name: str | None, name: str) -> bool:
    found = reduce(
        lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(module_name or "")
    )
    return found is value


def _has_plain_recipe(kind: type) -> bool:
    return all(getattr(kind, name) is getattr(object, name) for name in ("__reduce__", "__getstate__"))


@cache
def _version(package: str) -> str:
    if package in sys.stdlib_module_names:
        return sys.implementation.cache_tag
    if version := getattr(sys.modules.get(package), "__version__", None):
        return str(version).partition("+")[0]  # like the device, torch's build does not count
    return " ".join(map(metadata.version, metadata.packages_distributions().get(package, ())))


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has not been given a value
            found[name] = cell.cell_contents
    return found
