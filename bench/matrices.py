"""The call with no options on every family of matrices: its gap to the genie, in dB."""

import argparse
import warnings

import numpy as np

import jamp
from tests.problems.families import FAMILIES, MORE_FAMILIES, Problem, draw, gap_db


def outcome(p: Problem) -> tuple[float, bool, bool]:
    """The gap, whether the run converged, and whether VAMP made the estimate."""
    try:
        with warnings.catch_warnings(action="ignore", category=jamp.ConvergenceWarning):
            solution = jamp.solve(p.A, p.y)
    except jamp.SolveError:
        return np.inf, False, True
    return gap_db(np.asarray(solution.x), p), bool(solution.converged), bool(solution.used_vamp)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(512, 1024), metavar=("M", "N"))
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--more", action="store_true", help="the further families instead")
    options = parser.parse_args()

    print("| Family | Median gap | Worst gap | Not converged | Solved by VAMP |")
    print("|---|---|---|---|---|")
    for name, family in (MORE_FAMILIES if options.more else FAMILIES).items():
        runs = [outcome(draw(family, seed, *options.size)) for seed in range(options.seeds)]
        gaps, converged, vamp = map(np.array, zip(*runs, strict=True))
        cells = f"{np.median(gaps):.1f} | {gaps.max():.1f} | {np.sum(~converged)} | {vamp.sum()}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
