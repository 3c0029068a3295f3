"""Builds the site's home page from the README, and a page from each notebook's stored outputs.

Links are written to work in the repository. They are rewritten here, before MkDocs checks them.
"""

import base64
import re
import textwrap
from pathlib import Path

import nbformat
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def notebook_page(path: Path) -> tuple[str, dict[str, bytes]]:
    """The Markdown, and its figures by file name."""
    blocks, figures = [], {}
    for cell in nbformat.read(path, as_version=4).cells:
        blocks.append(
            cell.source if cell.cell_type == "markdown" else f"```python\n{cell.source}\n```"
        )
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "image/png" in data:
                name = f"{path.stem}-{len(figures) + 1}.png"
                figures[name] = base64.b64decode(data["image/png"])
                blocks.append(f"![The figure that this cell draws]({name})")
            else:
                blocks.append(textwrap.indent(output.get("text") or data["text/plain"], "    "))
    blocks.insert(1, f"[Download this notebook]({path.name}){{ download }}")
    return "\n\n".join(blocks).replace("](../docs/", "](../"), figures


def on_files(files, config):
    contents = {"index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")}
    for path in sorted((ROOT / "notebooks").glob("*.*")):
        if path.suffix in (".ipynb", ".py"):
            contents[f"notebooks/{path.name}"] = path.read_bytes()
        if path.suffix == ".ipynb":
            contents[f"notebooks/{path.stem}.md"], figures = notebook_page(path)
            contents |= {f"notebooks/{name}": figure for name, figure in figures.items()}
    for name, content in contents.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, page, config, files):
    markdown = re.sub(r"\]\((?:\.\./)?(notebooks/\w+)\.ipynb", r"](\1.md", markdown)
    return markdown.replace("](../README.md", "](index.md")
