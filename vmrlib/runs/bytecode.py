"""What a compiled function does and refers to, apart from its line numbers, comments and docstring."""

import dis
import inspect
from functools import cache
from types import CodeType
from typing import NamedTuple

type Import = tuple[str, tuple[str, ...] | None, int]  # the module, the names taken from it, leading dots


class Code(NamedTuple):
    """A function's code, with that of the functions and classes inside it."""

    text: str
    names: tuple[str, ...]  # the globals that it reads
    attributes: tuple[str, ...]  # what it reads after a dot, or imports by name
    bare: frozenset[str]  # what it reads other than to take an attribute of it
    imports: tuple[Import, ...]

    def hands_on(self, name: str) -> bool:
        """Whether parts of `name` may be used that this code does not spell out."""
        return name in self.bare or "getattr" in self.names


@cache
def read_code(code: CodeType) -> Code:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    signature = code.co_varnames, code.co_argcount, code.co_kwonlyargcount, starred, code.co_exceptiontable
    text, imports = [repr(signature)], list[Import]()
    names, attributes, bare = set[str](), set[str](), set[str]()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        argument = step.argval
        if isinstance(argument, CodeType):
            argument = (inner := read_code(argument)).text
            names.update(inner.names)
            attributes.update(inner.attributes)
            bare.update(inner.bare)
            imports += inner.imports
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            names.add(argument)
        elif step.opname in ("LOAD_ATTR", "IMPORT_FROM"):
            attributes.add(argument)
        elif step.opname == "IMPORT_NAME":
            imports.append((argument, steps[at - 1].argval, steps[at - 2].argval))
        if (
            step.opname.startswith("LOAD_")
            and step.opname != "LOAD_CONST"
            and steps[at + 1].opname != "LOAD_ATTR"
        ):
            bare.update(argument if isinstance(argument, tuple) else [argument])
        text.append(f"{step.opname} {argument!r}")
    return Code(
        "\n".join(text), tuple(sorted(names)), tuple(sorted(attributes)), frozenset(bare), tuple(imports)
    )
