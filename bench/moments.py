"""Every prior and likelihood against posterior moments computed at 60 digits, in float32."""

import argparse
import json
from pathlib import Path

import numpy as np

from tests.problems.moments import ROWS, errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=Path, default=ROWS)
    rows = json.loads(parser.parse_args().rows.read_text())
    print("| Kind | Mean | Variance | Log evidence | Finite gradients |\n|---|---|---|---|---|")
    for kind in sorted({row["kind"] for row in rows}):
        found = np.array([errors(row) for row in rows if row["kind"] == kind])
        worst = " | ".join(f"{value:.0e}" for value in found[:, :3].max(axis=0))
        print(f"| {kind} | {worst} | {found[:, 3].sum():.0f} of {len(found)} |")


if __name__ == "__main__":
    main()
