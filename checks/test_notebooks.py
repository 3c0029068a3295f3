"""Each notebook runs at a small size without the public data, and is stored with its outputs."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
STRICT = '__import__("warnings").simplefilter("error", __import__("jamp").ConvergenceWarning)'

each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


def outputs(notebook) -> list:
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def printed(notebook) -> str:
    return "".join(output.get("text", "") for output in outputs(notebook))


def figures(notebook) -> int:
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@each_notebook
def test_runs(path, monkeypatch):
    monkeypatch.delenv("JAMP_DATA", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("JAMP_SMALL", "1")
    notebook = nbformat.read(path, as_version=4)
    stored_figures = figures(notebook)

    notebook.cells.insert(0, nbformat.v4.new_code_cell(STRICT))
    NotebookClient(notebook, resources={"metadata": {"path": FOLDER}}).execute()

    print(printed(notebook))  # for `pytest -rP`
    assert not re.search(r"\b(nan|inf)\b", printed(notebook))
    assert figures(notebook) == stored_figures > 0


@each_notebook
def test_is_stored_as_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert not [
        v for v in outputs(notebook) if v.output_type == "error" or v.get("name") == "stderr"
    ]
    assert not re.search(r"(^|[\s\"'])/\w+/", printed(notebook)), "an output holds a path"
