"""Unfolded networks at N = 500, M = 250, rate 0.1 and 40 dB, trained with the defaults of `fit`."""

import argparse
import functools
import itertools
import time
from typing import Any

import jax
import numpy as np

from jamp import ensembles, learn
from tests.problems.evolution import geometric
from tests.problems.unfolding import examples

M, N = 250, 500
NETWORKS = {
    "LAMP": (learn.LAMP, 10, ensembles.IID(M, N)),
    "LVAMP": (learn.LVAMP, 6, ensembles.IID(M, N)),
    "LVAMP, condition 15": (learn.LVAMP, 6, geometric(15, M, N)),
    "LVAMP, exact variances": (
        functools.partial(learn.LVAMP, exact_variances=True),
        6,
        geometric(15, M, N),
    ),
    "LISTA": (learn.LISTA, 16, ensembles.IID(M, N)),
}


def scores(net: Any) -> tuple[float, float]:
    """On fresh signals, in dB: the error of all together, and that of the median one."""
    stream = examples(learn.unwrap(net).A @ np.eye(N), 1, 100)
    ys, xs = map(np.concatenate, zip(*itertools.islice(stream, 20), strict=True))
    errors = np.sum((jax.lax.map(lambda y: net(y), ys, batch_size=100) - xs) ** 2, axis=1)
    energies = np.sum(xs**2, axis=1)
    return 10 * np.log10(errors.sum() / energies.sum()), 10 * np.log10(np.median(errors / energies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[n for n in NETWORKS if "exact" not in n])
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--untied", action="store_true")
    parser.add_argument("--grow", action="store_true")
    options = parser.parse_args()
    for name in options.names:
        network, layers, ensemble = NETWORKS[name]
        A = ensemble.sample(jax.random.key(options.seed))
        start, batches = time.perf_counter(), examples(A, 2, options.batch)
        net = network(A, layers, tied=not options.untied)
        net = learn.fit(net, batches, steps=options.steps, grow=options.grow, progress=False)
        seconds, (pooled, median) = time.perf_counter() - start, scores(net)
        print(f"{name:<24} {layers} layers, {seconds:.0f} s: {pooled:.1f} dB, median {median:.1f}")


if __name__ == "__main__":
    main()
