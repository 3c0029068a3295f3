"""State evolution against the reference values, and simulation against state evolution."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jamp
from jamp import ensembles, likelihoods, priors

STEPS = 15
TRIALS = 21


def geometric(condition: float, m: int, n: int) -> ensembles.Spectrum:
    values = np.geomspace(1, 1 / condition, m)
    return ensembles.Spectrum(values * np.sqrt(n) / np.linalg.norm(values), m, n)


SIMULATIONS = {
    "AMP": (ensembles.IID(1000, 2000), jamp.AMP(damping=1.0)),
    "GAMP": (ensembles.IID(1000, 2000), jamp.GAMP()),
    "GAMP, complex": (ensembles.IID(1000, 2000, dtype=complex), jamp.GAMP()),
    "VAMP, condition 100": (geometric(100, 1000, 2000), jamp.VAMP(factorize=True)),
}


def worst_db(found: object, expected: object) -> float:
    return float(np.abs(10 * np.log10(np.asarray(found, float) / np.asarray(expected))).max())


def distance_to_reference(row: dict) -> float:
    if row["kind"] == "vamp":
        A, solver = geometric(row["condition"], row["m"], row["n"]), jamp.VAMP()
    else:
        A = ensembles.IID(1000 * row["delta"], 1000, dtype=complex if row["complex"] else float)
        solver = jamp.GAMP()
    model = priors.BernoulliGaussian(row["rate"], var=1.0), likelihoods.Gaussian(row["noise_var"])
    found = jamp.state_evolution(A, *model, solver, steps=len(row["mse"]))
    return worst_db([*found.mse, found.fixed_point], [*row["mse"], row["fixed_point"]])


def distance_to_simulation(name: str) -> tuple[float, float]:
    """In dB, along the trajectory and at its end, for the median over signals."""
    ensemble, solver = SIMULATIONS[name]
    prior, noise = priors.BernoulliGaussian(0.1, var=1.0), likelihoods.Gaussian(2e-4)

    def errors(A: jax.Array, key: jax.Array) -> jax.Array:
        signal_key, noise_key = jax.random.split(key)
        x = prior.sample(signal_key, (ensemble.n,), A.dtype)
        y = noise.sample(noise_key, A @ x)

        def mse(estimate: jax.Array) -> jax.Array:
            return jnp.mean(jnp.abs(estimate - x) ** 2)

        return jamp.solve(A, y, prior, noise, solver, steps=60, save=mse).history

    A, keys = ensemble.sample(jax.random.key(0)), jax.random.split(jax.random.key(1), TRIALS)
    median = np.median(jax.jit(jax.vmap(errors, (None, 0)))(A, keys), axis=0)
    predicted = jamp.state_evolution(ensemble, prior, noise, solver, steps=STEPS)
    return worst_db(median[:STEPS], predicted.mse), worst_db(median[-1], predicted.fixed_point)


def main() -> None:
    rows = json.loads((Path(__file__).parents[1] / "tests/data/state_evolution.json").read_text())
    print(f"worst of {len(rows)} reference rows: {max(map(distance_to_reference, rows)):.4f} dB")
    for name in SIMULATIONS:
        trajectory, fixed_point = distance_to_simulation(name)
        print(f"{name:<20} trajectory {trajectory:.2f} dB, fixed point {fixed_point:.2f} dB")


if __name__ == "__main__":
    main()
