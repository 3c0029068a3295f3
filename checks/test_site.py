"""The built site shows every public name with its signature and docstring."""

import enum
import html
import inspect
import re
import subprocess
import sys
from pathlib import Path

import jamp

ROOT = Path(__file__).parents[1]


def public_objects(module):
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from public_objects(member)
        else:
            yield f"{module.__name__}.{name}", member


def words(text: str) -> str:
    return " ".join(re.findall(r"[A-Za-z0-9]+", text))


def text_of(markup: str) -> str:
    return html.unescape(re.sub(r"<[^>]+>", "", markup))


def test_api_is_complete(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    site = "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob("api/**/*.html"))
    entries = dict(re.findall(r'<h2 id="(jamp[\w.]+)"(.*?)(?=<h2 |</article>)', site, re.DOTALL))

    for name, member in public_objects(jamp):
        assert name in entries
        assert words(inspect.getdoc(member).split("\n\n")[0]) in words(text_of(entries[name])), name
        if inspect.isclass(member) and issubclass(member, enum.Enum | Exception):
            continue
        head = text_of(entries[name].partition('class="doc doc-contents')[0])
        assert set(inspect.signature(member).parameters) <= set(re.findall(r"\w+", head)), name
