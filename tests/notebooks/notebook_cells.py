"""Reaching the code in the notebooks' cells."""

import ast
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def path_of(number):
    return next(path for path in NOTEBOOKS if path.name.startswith(number))


def sources(number):
    """The code cells after the one with the parameters."""
    return [cell.source for cell in nbformat.read(path_of(number), 4).cells if cell.cell_type == "code"][1:]


def definitions(number, *constants, **given):
    """A notebook's imports, functions and these `constants`, with `given` in place of its other variables."""
    found = given | {"statements": [line for source in sources(number) for line in ast.parse(source).body]}
    for line in found["statements"]:
        is_constant = isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) in constants
        if is_constant or isinstance(line, ast.Import | ast.ImportFrom | ast.FunctionDef):
            exec(ast.unparse(line), found)
    return found


def slider_of(found, description):
    lines = map(ast.unparse, found["statements"])
    (line,) = (line for line in lines if line.startswith("Slider(") and repr(description) in line)
    return eval(line, found)
