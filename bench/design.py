"""A quantiser's edges, designed by descending the predicted error, and checked by simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jamp
from jamp import ensembles, likelihoods
from tests.problems.evolution import SPARSE, Case, simulate

RATIO, NOISE_VAR = 1.0, 1e-4
DEVIATION = (0.1 / RATIO) ** 0.5  # of z


def predicted_db(edges: jax.Array) -> jax.Array:
    A, cells = ensembles.IID(1000 * RATIO, 1000), likelihoods.Quantized(edges, NOISE_VAR)
    return 10 * jnp.log10(jamp.state_evolution(A, SPARSE, cells).fixed_point)


def designed(edges: np.ndarray, steps: int = 400) -> jax.Array:
    """The gaps train by their logarithms, so the edges keep their order."""

    def edges_of(free: jax.Array) -> jax.Array:
        places = jnp.cumsum(jnp.exp(free.at[0].set(-jnp.inf)))
        return DEVIATION * (places - places[len(places) // 2] + free[0])

    start = jnp.asarray(np.r_[np.median(edges) / DEVIATION, np.log(np.diff(edges) / DEVIATION)])
    free = jamp.learn.fit(
        start,
        [None],
        steps=steps,
        loss=lambda free, *_: predicted_db(edges_of(free)),
        optimizer=optax.adam(optax.cosine_decay_schedule(0.05, steps)),
        progress=False,
    )
    return edges_of(free)


def best_uniform(count: int) -> jax.Array:
    grids = DEVIATION * np.geomspace(0.05, 3, 200)[:, None] * (np.arange(count) - (count - 1) / 2)
    return grids[np.argmin(jax.vmap(predicted_db)(grids))]


def main() -> None:
    for bits in (2, 3):
        poor = DEVIATION * np.linspace(0.5, 3.5, 2**bits - 1)
        tried = {"poor": poor, "best uniform": best_uniform(len(poor)), "designed": designed(poor)}
        for name, edges in tried.items():
            case = Case(SPARSE, likelihoods.Quantized(edges, NOISE_VAR), RATIO, solver=jamp.GAMP())
            median, predicted = simulate(case)
            errors = 10 * np.log10([predicted.fixed_point, median[-1]])
            print(
                f"{bits} bits, {name:<13} predicted {errors[0]:.2f} dB, simulated {errors[1]:.2f}"
            )


if __name__ == "__main__":
    main()
