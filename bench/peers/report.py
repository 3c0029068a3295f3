"""The table and the figure of error against time."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

Results = dict[str, dict[str, dict]]  # by race, then by contender

_TABLE = re.compile(r"(<!-- bench.peers -->\n).*(<!-- end -->)", re.DOTALL)
_COLOURS = {"jamp": "C3", "NumPy": "C7", "spgl1": "C0", "celer": "C2", "scikit": "C1"}
_COLOURS |= {"bm3d": "C4", "deepinv": "C0", "SCICO": "C2"}


def _chosen(result: dict) -> list[float]:
    return result["curve"][result["choice"][1]]


def table(results: Results) -> str:
    lines = [
        "| Problem | Method | dB | ms | More in the first call, s | Peak MB | Tuned to |",
        "|---|---|--:|--:|--:|--:|---|",
    ]
    for title, race in results.items():
        for k, (name, result) in enumerate(race.items()):
            seconds, error = _chosen(result)
            cells = [
                "" if k else title,
                name,
                f"{error:.1f}" if title.startswith("Sparse") else f"{-error:.2f}",
                f"{1e3 * seconds:.{int(seconds < 0.1)}f}",
                f"{max(result['first'] - seconds, 0):.1f}",
                f"{result['megabytes']:.0f}",
                re.sub(r"[][']", "", str(result["values"])),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def figure(results: Results) -> plt.Figure:
    fig, panels = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
    for axes, (title, race) in zip(panels.flat, results.items(), strict=True):
        is_sparse, colours = title.startswith("Sparse"), []
        for name, result in race.items():
            colours.append(_COLOURS[re.match(r"\w+", name)[0]])
            style = {"color": colours[-1], "marker": "osD^"[colours.count(colours[-1]) - 1]}
            seconds, errors = np.transpose(result["curve"]) * [[1], [1 if is_sparse else -1]]
            axes.semilogx(seconds, errors, markersize=3, linewidth=1, **style)
            chosen = result["choice"][1]
            axes.plot(seconds[chosen], errors[chosen], markersize=8, label=name, **style)
        axes.set(title=title, xlabel="Seconds", ylabel="Error, dB" if is_sparse else "PSNR, dB")
        axes.grid(alpha=0.3)
    for axes in panels[:, 1]:  # each has all the methods of the panel beside it
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return fig


def write(results: Results, page: Path, picture: Path) -> None:
    figure(results).savefig(picture, dpi=100)
    page.write_text(_TABLE.sub(lambda m: m[1] + table(results) + m[2], page.read_text()))
