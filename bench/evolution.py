"""State evolution against the reference values, and simulation against state evolution.

Arguments pick the simulations of tests/problems/evolution.py whose names contain them.
"""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp

import jamp
from jamp import ensembles, likelihoods, priors
from tests.problems.evolution import (
    BINARY,
    SIMULATIONS,
    THRESHOLDS,
    TRAJECTORIES,
    distance_to_reference,
    distance_to_simulation,
    predicted_threshold,
)


def seconds_for_a_grid(solver: Any = None, noise_var: float = 1e-4) -> float:
    def error(ratio: jax.Array, rate: jax.Array) -> jax.Array:
        model = priors.BernoulliGaussian(rate, var=1.0), likelihoods.Gaussian(noise_var)
        return jamp.state_evolution(ensembles.IID(1000 * ratio, 1000), *model, solver).fixed_point

    axis = jnp.linspace(0.02, 1, 50)
    grid, points = jax.jit(jax.vmap(error)), [v.ravel() for v in jnp.meshgrid(axis, axis)]
    grid(*points).block_until_ready()
    start = time.perf_counter()
    grid(*points).block_until_ready()
    return time.perf_counter() - start


def main() -> None:
    if not (wanted := sys.argv[1:]):
        worst = max(map(distance_to_reference, TRAJECTORIES))
        print(f"worst of {len(TRAJECTORIES)} trajectories: {worst:.4f} dB")
        worst = max(abs(predicted_threshold(row) - row["delta"]) for row in THRESHOLDS)
        print(f"worst of {len(THRESHOLDS)} thresholds: {worst:.4f}")
        best = jamp.threshold(BINARY, likelihoods.Probit(0.0), optimal=True)
        print(f"binary perceptron, any method: {best:.4f}")
        for noise_var in (1e-4, 0.0):
            print(f"50 by 50 grid, noise {noise_var}: {seconds_for_a_grid(None, noise_var):.2f} s")
    for name, case in SIMULATIONS.items():
        if not wanted or any(part in name for part in wanted):
            trajectory, end = distance_to_simulation(case)
            print(
                f"{name:<26} trajectory {trajectory:.2f} dB, fixed point {end:.2f} dB", flush=True
            )
            jax.clear_caches()


if __name__ == "__main__":
    main()
