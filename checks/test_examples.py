"""The Python blocks of each page run in order, in one empty namespace and an empty folder."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib
import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]


def fences(page: Path) -> list:
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [v for v in tokens if v.type == "fence" and v.info.lower().startswith("py")]


def program(page: Path) -> str:
    """The page's Python blocks on their own lines, so that a traceback points into the page.
    A block with a title is a file of its own."""
    source = ""
    for token in fences(page):
        if "title=" not in token.info:
            source += "\n" * (token.map[0] + 1 - source.count("\n")) + token.content
    return source


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if program(page)]


def test_the_examples_are_found():
    assert {ROOT / "README.md", ROOT / "docs/first-solve.md"} <= set(PAGES)


@pytest.mark.filterwarnings("error::jamp.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JAMP_DATA", raising=False)
    matplotlib.use("agg")
    try:
        exec(compile(program(page), page, "exec"), {"__name__": "__main__"})
    finally:
        jax.clear_caches()  # hundreds of executables would exhaust the process's memory maps

    printed = capsys.readouterr().out
    print(printed)  # for `pytest -rP`
    assert not re.search(r"\bnan\b", printed)


def test_the_launch_on_two_hosts(tmp_path):
    (script,) = [v for page in PAGES for v in fences(page) if "title=" in v.info]
    (file := tmp_path / "solve_rows.py").write_text(script.content)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    commands = [[sys.executable, file, address, "2", rank] for rank in "01"]
    hosts = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        errors = [float(host.communicate(timeout=300)[0].split()[-2]) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert errors[0] == errors[1] < -40
