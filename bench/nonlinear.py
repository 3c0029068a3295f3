"""Measurements that are not Gaussian: bits, quantisers, magnitudes, counts and outliers.

The scenarios are in tests/problems/nonlinear.py.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from tests.problems.families import conditioned
from tests.problems.nonlinear import (
    Errors,
    channel,
    counts,
    lasso,
    one_bit,
    outliers,
    phase_retrieval,
    trials,
)

TRIALS = 20


SCENARIOS: dict[str, Callable[[Generator], Errors]] = {
    "1 bit, M/N = 2": functools.partial(one_bit, ratio=2),
    "1 bit, M/N = 3": functools.partial(one_bit, ratio=3),
    "1 bit, M/N = 3, condition 30": functools.partial(one_bit, ratio=3, family=conditioned(30)),
    "quantised array channel": channel,
    "phase retrieval, M/N = 4": phase_retrieval,
    "counts": counts,
    "outliers": outliers,
    "lasso at 0.1": functools.partial(lasso, fraction=0.1),
    "lasso at 0.001": functools.partial(lasso, fraction=0.001),
}


def main() -> None:
    print("| Scenario | Model | Median | Worst |\n|---|---|---|---|")
    for title, scenario in SCENARIOS.items():
        for name, errors in trials(scenario, TRIALS).items():
            print(
                f"| {title} | {name} | {np.median(errors):.1f} | {errors.max():.1f} |", flush=True
            )


if __name__ == "__main__":
    main()
