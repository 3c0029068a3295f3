"""The Python blocks of each page run in order, in one empty namespace and an empty folder."""

import re
from pathlib import Path

import jax
import matplotlib
import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]


def program(page: Path) -> str:
    """The page's Python blocks on their own lines, so that a traceback points into the page."""
    source = ""
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type == "fence" and token.info.lower().startswith("py"):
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
