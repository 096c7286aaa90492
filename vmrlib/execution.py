"""Executing one notebook headlessly, and tidying the result for version control."""

import ast
import asyncio
import copy
import logging
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from vmrlib.errors import VmrlibError
from vmrlib.progress import Progress

KERNEL = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
WIDGET_STATE = "application/vnd.jupyter.widget-state+json"
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

# It would report each kernel that we stop as having died. `execute` names real failures itself.
logging.getLogger("papermill").addHandler(logging.NullHandler())


def read_notebook(path: Path) -> NotebookNode:
    """Read a notebook, refusing one that papermill would silently run with the wrong settings."""
    try:
        notebook = nbformat.read(path, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise VmrlibError(f"{path} is not a readable notebook: restore it.") from error
    if not isinstance(notebook.metadata.get("vmrlib", {}).get("outputs"), list):
        raise VmrlibError(f'{path.name} needs {{"vmrlib": {{"outputs": [...]}}}} in its notebook metadata.')
    code = _code_cells(notebook)
    if not (code and "parameters" in code[0].metadata.get("tags", []) and _sets_parameters(code[0].source)):
        raise VmrlibError(
            f"{path.name}: the first code cell must be tagged 'parameters' and set just PROFILE and OPTIONS, "
            "to literals."
        )
    return notebook


def _code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _sets_parameters(source: str) -> bool:
    try:
        lines: list[Any] = ast.parse(source).body
        values = {line.targets[0].id: ast.literal_eval(line.value) for line in lines}
    except SyntaxError, ValueError, AttributeError:
        return False
    return set(values) == {"PROFILE", "OPTIONS"}


def execute(
    notebook: NotebookNode,
    saved_as: Path,
    parameters: Mapping[str, Any],
    environment: Mapping[str, str],
    stop: threading.Event | None = None,
) -> NotebookNode:
    """Run `notebook` to its end in a new kernel, or raise. Either way, what ran is left in `saved_as`.

    Another thread can set `stop` to end the kernel.
    """
    saved_as.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        progress = stack.enter_context(Progress(len(notebook.cells) + 1, f"{saved_as.stem}, cells"))
        sockets = stack.enter_context(tempfile.TemporaryDirectory())

        class Kernel(AsyncKernelManager):
            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                # With no folders to search, "python3" is this interpreter, whatever the user has registered.
                self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
                self.transport, self.ip = "ipc", f"{sockets}/k"  # private, and no race for free ports
                # Ctrl-C abandons the running cell's task, which asyncio would report at great length.
                asyncio.get_running_loop().set_exception_handler(lambda *_: None)
                # Every shutdown starts with an interrupt, which the kernel sometimes logs as an error.
                options["extra_arguments"] = [*options.get("extra_arguments", []), "--log-level=CRITICAL"]
                await super().start_kernel(**options, env=dict(environment))
                # The kernel leads a process group that includes its workers. This guard ends the group when
                # its pipe closes, which happens even if we are killed outright.
                guard = ["sh", "-c", f"read line; kill -TERM -{self.provisioner.pgid} 2>/dev/null"]  # type: ignore[union-attr]
                process = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)
                pipe: Any = stack.enter_context(process).stdin
                if stop:
                    threading.Thread(target=lambda: stop.wait() and pipe.close(), daemon=True).start()

        try:
            executed = papermill.execute_notebook(
                notebook,
                str(saved_as).replace("{", "{{").replace("}", "}}"),  # papermill treats it as a template
                dict(parameters),
                kernel_name=KERNEL["name"],
                language=KERNEL["language"],
                cwd=Path.cwd(),
                request_save_on_cell_execute=False,
                progress_bar=False,
                stderr_file=sys.stderr,
                kernel_manager_class=Kernel,
                on_cell_start=lambda cell, cell_index: progress.update_to(cell_index),
            )
            errors = _unreported_errors(executed)
        except papermill.PapermillExecutionError as error:
            errors = [{"ename": error.ename, "evalue": error.evalue}]
        except DeadKernelError as error:
            raise VmrlibError(
                f"{saved_as.stem}: the kernel died. If memory ran out, lower --jobs."
            ) from error
    if errors:
        cause = " ".join(f"{errors[0]['ename']}: {errors[0]['evalue']}".split())
        raise VmrlibError(f"{saved_as.stem} failed with {cause} (see {saved_as}).")
    return executed


def _unreported_errors(executed: NotebookNode) -> list[dict[str, Any]]:
    """Papermill counts sys.exit(0), and an error caught by a widget, as success."""
    widgets = executed.metadata.get("widgets", {}).get(WIDGET_STATE, {}).get("state", {})
    holders = [*executed.cells, *(widget["state"] for widget in widgets.values())]
    return [out for holder in holders for out in holder.get("outputs", []) if out["output_type"] == "error"]


def normalise(source: NotebookNode, executed: NotebookNode, paths: Mapping[str, str]) -> NotebookNode:
    """`source` with the outputs of `executed`, less whatever varies by run or machine.

    `paths` maps each local path to what is printed in its place.
    """
    tidy = copy.deepcopy(source)
    tidy.nbformat_minor = 5  # the first with cell ids
    tidy.metadata.update(kernelspec=KERNEL, language_info={"name": "python", "pygments_lexer": "ipython3"})
    for key in ("papermill", "widgets"):
        tidy.metadata.pop(key, None)
    for index, cell in enumerate(tidy.cells):
        cell.id = f"cell-{index:02}"
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
    ran = [cell for cell in _code_cells(executed) if "injected-parameters" not in cell.metadata.tags]
    for count, (cell, result) in enumerate(zip(_code_cells(tidy), ran, strict=True), 1):
        cell.execution_count, cell.outputs = count, []
        for output in copy.deepcopy(result.outputs):
            if output.get("name") == "stderr" or WIDGET_VIEW in output.get("data", {}):
                continue
            if output.output_type == "execute_result":
                output.execution_count = count
            if cell.outputs and output.output_type == cell.outputs[-1].output_type == "stream":
                cell.outputs[-1].text += output.text  # where the kernel splits a stream depends on timing
            else:
                cell.outputs.append(output)
        for output in cell.outputs:
            holder = output.get("data", output)
            for key in [key for key in holder if key.startswith("text")]:
                for path in sorted(paths, key=len, reverse=True):
                    holder[key] = holder[key].replace(path, paths[path])
    return tidy
