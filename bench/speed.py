"""Time beside NumPy, time of the first call, and memory. Run on an idle machine.

Arguments pick from the tasks at the end.
"""

import functools
import multiprocessing
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.fft

import jamp
from bench.baseline import em_gamp
from bench.peers.contest import peak_megabytes
from tests.problems import families
from tests.problems.families import nmse_db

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


def race(runs: dict[str, Callable[[], Any]], repeats: int, rounds: int = 7) -> dict[str, float]:
    """The median seconds of each. They take turns, so that the machine's drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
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
        print(f"{title}, {name}: {1e3 * seconds[name]:.1f} ms, {ratio:.2f} times, {error:.1f} dB")


def estimate(name: str, A: Any, y: Any) -> jax.Array:
    return jamp.solve(A, y, **CALLS[name]).x


def _single(m: int, n: int, repeats: int) -> None:
    A, y, x = draw(m, n)
    placed, runs = jax.device_put((A, y)), {"NumPy": functools.partial(em_gamp, A, y)}
    for name in CALLS:
        call = functools.partial(estimate, name)
        runs[f"{name}, under jit"] = functools.partial(jax.jit(call), *placed)
        runs[f"{name}, plain call"] = functools.partial(call, *placed)
        runs[f"{name}, plain call on NumPy arrays"] = functools.partial(call, A, y)
    report(f"{m} by {n}", runs, x, repeats)


def single() -> None:
    _single(1000, 2000, repeats=15)
    _single(4000, 8000, repeats=3)


def batch() -> None:
    """Then with one signal in a hundred past the threshold, where a run takes many more steps."""
    A, ys, xs = draw(250, 500, 1000)
    compiled = {
        name: jax.jit(jax.vmap(functools.partial(estimate, name), (None, 0))) for name in CALLS
    }
    for title in ("1000 of 250 by 500", "The same, 10 of them slow"):
        runs = {"NumPy": lambda: np.stack([em_gamp(A, y) for y in ys])}
        runs |= {f"{k}, under vmap": functools.partial(v, A, ys) for k, v in compiled.items()}
        report(title, runs, xs, repeats=1)
        xs[::100] += xs[1::100] + xs[2::100] + xs[3::100]
        ys[::100] += ys[1::100] + ys[2::100] + ys[3::100]


def ill_conditioned() -> None:
    p = families.draw(families.FAMILIES["condition_100"], 0, 2000, 4000)
    A, y = p.A.astype(np.float32), p.y.astype(np.float32)
    runs = {
        "SVD": lambda: np.linalg.svd(A, full_matrices=False),
        "jamp": lambda: jamp.solve(A, y).x,
    }
    seconds, gap = race(runs, repeats=1), families.gap_db(np.asarray(runs["jamp"]()), p)
    print(
        f"Condition number 100: {seconds['jamp']:.2f} s, {seconds['jamp'] / seconds['SVD']:.2f} of "
        f"an SVD; {gap:.1f} dB from the genie"
    )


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


def kernels() -> None:
    """Counts in the compiled program, which show a change that is too small to time."""
    A, y = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((1000, 2000), (1000,)))
    text = jax.jit(functools.partial(estimate, "GAMP")).lower(A, y).compile().as_text()
    print(f"GAMP, 1000 by 2000: {text.count('fusion(')} fusions, {text.count(' dot(')} dots")


def _in_new_process(task: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        return fresh.apply(task, arguments)


def _first_call(name: str, m: int, n: int) -> tuple[float, float]:
    """Seconds, compiling included, and the rise in peak memory in copies of A."""
    A, y, _ = draw(m, n)
    jax.device_put(0)
    before, start = peak_megabytes(), time.perf_counter()
    estimate(name, A, y).block_until_ready()
    return time.perf_counter() - start, (peak_megabytes() - before) * 1e6 / A.nbytes


def first_call() -> None:
    for name in CALLS:
        seconds = np.median([_in_new_process(_first_call, name, 1000, 2000)[0] for _ in range(5)])
        copies = 1 + _in_new_process(_first_call, name, 8000, 16000)[1]
        print(f"{name}: first call {seconds:.1f} s; peak memory {copies:.1f} copies of A")


def _transform(kind: str, n: int) -> tuple[float, float, float]:
    """Seconds, the peak megabytes of the whole process, and the error, from half of a spectrum."""
    rng = np.random.default_rng(0)

    def normal(size: int) -> np.ndarray:
        draws = rng.standard_normal((2, size), np.float32)
        return draws[0] if kind == "DCT" else draws[0] + 1j * draws[1]

    x, seen = (rng.random(n) < 0.1) * normal(n), rng.random(n) < 0.5
    y = (scipy.fft.dct if kind == "DCT" else scipy.fft.fft)(x, norm="ortho")[seen]
    y += np.float32(0.01 * 0.1**0.5) * normal(len(y))
    A = getattr(jamp.operators, kind)(n, seen)
    error, megabytes = nmse_db(np.asarray(jamp.solve(A, y).x), x), peak_megabytes()
    return race({"": lambda: jamp.solve(A, y).x}, repeats=1, rounds=3)[""], megabytes, error


def matrix_free() -> None:
    for kind in ("DCT", "Fourier"):
        tenth = _in_new_process(_transform, kind, 400_000)[0]
        seconds, megabytes, error = _in_new_process(_transform, kind, 4_000_000)
        print(
            f"{kind}, 4 million unknowns: {seconds:.2f} s, {seconds / tenth:.1f} times that of a "
            f"tenth; {megabytes / 1e3:.2f} GB; {error:.1f} dB"
        )


if __name__ == "__main__":
    for task in (kernels, first_call, matrix_free, ill_conditioned, probit_step, single, batch):
        if task.__name__ in sys.argv or len(sys.argv) == 1:
            task()
