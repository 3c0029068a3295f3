"""Unfolded networks at N = 500, M = 250, rate 0.1 and 40 dB, trained with the defaults of `fit`."""

import argparse
import time
from collections.abc import Iterator

import jax
import numpy as np

from bench.evolution import geometric
from jamp import ensembles, learn

M, N = 250, 500
NETWORKS = {
    "LAMP": (learn.LAMP, 10, ensembles.IID(M, N)),
    "LVAMP": (learn.LVAMP, 6, ensembles.IID(M, N)),
    "LVAMP, condition 15": (learn.LVAMP, 6, geometric(15, M, N)),
    "LISTA": (learn.LISTA, 16, ensembles.IID(M, N)),
}


def examples(
    A: jax.Array, seed: int, size: int, snr: float = 1e4
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng, A = np.random.default_rng(seed), np.asarray(A)
    m, n = A.shape
    deviation = float(np.sqrt(0.1 * np.sum(A**2) / m / snr))
    while True:
        xs = rng.standard_normal((size, n), np.float32) * (rng.random((size, n)) < 0.1)
        yield xs @ A.T + deviation * rng.standard_normal((size, m), np.float32), xs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NETWORKS)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--untied", action="store_true")
    parser.add_argument("--grow", action="store_true")
    options = parser.parse_args()
    for name in options.names:
        network, layers, ensemble = NETWORKS[name]
        A = ensemble.sample(jax.random.key(options.seed))
        net, fresh = network(A, layers, tied=not options.untied), next(examples(A, 1, 4000))
        before, start = learn.log_error(net, fresh), time.perf_counter()
        batches = examples(A, 2, options.batch)
        net = learn.fit(net, batches, steps=options.steps, grow=options.grow, progress=False)
        seconds, after = time.perf_counter() - start, learn.log_error(net, fresh)
        print(f"{name:<20} {layers} layers: {before:.1f} to {after:.1f} dB in {seconds:.0f} s")


if __name__ == "__main__":
    main()
