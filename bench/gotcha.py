"""Measured SAR: an image from a random half of the pulses, scored on the other half."""

import time

import numpy as np
from scipy.constants import speed_of_light

import jamp
from bench.data import Pulses, gotcha_pulses
from tests.problems.families import nmse_db

SHAPE = (512, 512)
PIXEL = 0.29  # m


def operator(pulses: Pulses, chosen: np.ndarray) -> jamp.operators.NonuniformFourier:
    """In plane waves, each sample is one spatial frequency of the ground."""
    positions = pulses.positions[chosen]
    towards = positions[:, :2] / np.linalg.norm(positions, axis=1, keepdims=True)
    cycles_per_metre = -2 * pulses.frequencies[:, None] / speed_of_light * towards[:, None]
    return jamp.operators.NonuniformFourier(SHAPE, PIXEL * cycles_per_metre)


def main() -> None:
    pulses = gotcha_pulses()
    for seed in range(5):
        count = len(pulses.samples)
        kept = np.random.default_rng(seed).permutation(count) < count / 2
        start = time.perf_counter()
        A, y = operator(pulses, kept), pulses.samples[kept]
        solution = jamp.solve(A, y)
        seconds = time.perf_counter() - start

        B, rest = operator(pulses, ~kept), pulses.samples[~kept]
        error, matched = (nmse_db(np.asarray(B @ x), rest) for x in (solution.x, A.H @ y))
        print(
            f"split {seed}: {error:.2f} dB in {seconds:.1f} s and {solution.steps} steps"
            f"{', compiling included' * (seed == 0)}; matched filter {matched:.2f} dB"
        )


if __name__ == "__main__":
    main()
