"""Time beside the NumPy baseline, time of the first call, and memory. Run on an idle machine."""

import functools
import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jamp
from bench.baseline import em_gamp
from bench.families import nmse_db

ROUNDS = 7
CALLS = {
    "GAMP": {"prior": jamp.priors.BernoulliGaussian(), "solver": jamp.GAMP()},
    "no options": {},
}


def draw(m: int, n: int, *batch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, y and x in float32: rate 0.1, at 40 dB."""
    rng = np.random.default_rng(0)
    A = rng.standard_normal((m, n), np.float32)
    A /= m**0.5
    x = (rng.random((*batch, n)) < 0.1) * rng.standard_normal((*batch, n), np.float32)
    z = x @ A.T
    return A, z + 0.01 * z.std() * rng.standard_normal(z.shape, np.float32), x


def race(runs: dict[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """The median seconds of each. They take turns, so that the machine's drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(0.3)  # the last library's threads spin for a while after its work
            jax.block_until_ready(run())
            for _ in range(repeats):
                start = time.perf_counter()
                jax.block_until_ready(run())
                times[name].append(time.perf_counter() - start)
    return {name: float(np.median(values)) for name, values in times.items()}


def report(title: str, runs: dict[str, Callable[[], Any]], x: np.ndarray, repeats: int) -> None:
    seconds = race(runs, repeats)
    for name, run in runs.items():
        error = np.median(list(map(nmse_db, np.atleast_2d(run()), np.atleast_2d(x))))
        ratio = seconds[name] / seconds["NumPy"]
        print(f"| {title} | {name} | {1e3 * seconds[name]:.1f} | {ratio:.2f} | {error:.1f} |")


def estimate(name: str, A: Any, y: Any) -> jax.Array:
    return jamp.solve(A, y, **CALLS[name]).x


def single(m: int, n: int, repeats: int) -> None:
    A, y, x = draw(m, n)
    placed, runs = jax.device_put((A, y)), {"NumPy": functools.partial(em_gamp, A, y)}
    for name in CALLS:
        call = functools.partial(estimate, name)
        runs[f"{name}, under jit"] = functools.partial(jax.jit(call), *placed)
        runs[f"{name}, plain call"] = functools.partial(call, *placed)
        runs[f"{name}, plain call on NumPy arrays"] = functools.partial(call, A, y)
    report(f"{m} by {n}", runs, x, repeats)


def batch() -> None:
    A, ys, xs = draw(250, 500, 1000)
    runs = {"NumPy": lambda: np.stack([em_gamp(A, y) for y in ys])}
    for name in CALLS:
        compiled = jax.jit(jax.vmap(functools.partial(estimate, name), (None, 0)))
        runs[f"{name}, under vmap"] = functools.partial(compiled, A, ys)
    report("1000 of 250 by 500", runs, xs, repeats=1)


def probit_step(m: int = 2000, n: int = 1000, steps: int = 100) -> None:
    A, z, _ = draw(m, n)
    cases = {
        "Gaussian": (z, jamp.likelihoods.Gaussian(1e-4)),
        "probit": (np.sign(z), jamp.likelihoods.Probit(1e-4)),
    }

    @jax.jit
    def run(A: jax.Array, y: jax.Array, likelihood: Any) -> jax.Array:
        prior = jamp.priors.BernoulliGaussian(0.1, var=1.0)
        return jamp.solve(A, y, prior, likelihood, jamp.GAMP(), steps=steps, tol=0).x

    runs = {k: functools.partial(run, *jax.device_put((A, *case))) for k, case in cases.items()}
    seconds = race(runs, repeats=5)
    for name, value in seconds.items():
        print(f"{name} step: {1e3 * value / steps:.3f} ms, {value / seconds['Gaussian']:.2f} times")


def first_call(name: str, m: int, n: int) -> tuple[float, float]:
    """Seconds, compiling included, and the rise in peak memory in copies of A."""
    A, y, _ = draw(m, n)
    jax.device_put(0)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    estimate(name, A, y).block_until_ready()
    seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / A.nbytes


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for name in CALLS:
            seconds = np.median([fresh.apply(first_call, (name, 1000, 2000))[0] for _ in range(5)])
            copies = 1 + fresh.apply(first_call, (name, 8000, 16000))[1]
            print(f"{name}: first call {seconds:.1f} s; peak memory {copies:.1f} copies of A")
    print("| Problem | Call | ms | Over NumPy | Error, dB |\n|---|---|---|---|---|")
    single(1000, 2000, repeats=15)
    single(4000, 8000, repeats=3)
    batch()
    probit_step()


if __name__ == "__main__":
    main()
