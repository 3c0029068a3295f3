"""jamp, on arrays that JAX already holds. Only TV is tuned, and only GAMP runs under `jit`."""

from collections.abc import Callable
from typing import Any

import jax

import jamp
from bench import data
from bench.peers.contest import Contender, Problem
from jamp import denoisers


def _sparse(problem: Problem, solve: Callable[..., jax.Array]) -> Contender:
    A, y = jamp.operators.Dense(problem.pop("A")), jax.device_put(problem["y"])
    return Contender(lambda _, steps: solve(A, y, steps), efforts=(4, 8, 12, None), is_default=True)


def gamp(problem: Problem) -> Contender:
    def solve(A: Any, y: jax.Array, steps: int | None) -> jax.Array:
        return jamp.solve(A, y, jamp.priors.BernoulliGaussian(), solver=jamp.GAMP(), steps=steps).x

    return _sparse(problem, jax.jit(solve, static_argnums=2))


def no_options(problem: Problem) -> Contender:
    return _sparse(problem, lambda A, y, steps: jamp.solve(A, y, steps=steps).x)


def _image(problem: Problem, denoiser: denoisers.Denoiser) -> Contender:
    y = jax.device_put(problem["y"])
    if "kernel" not in problem:
        return Contender(lambda *_: denoiser(y, problem["noise"] ** 2))
    A = jamp.operators.Convolution(problem["kernel"], y.shape)
    return Contender(
        lambda _, steps: jamp.solve(A, y, denoiser, steps=steps).x,
        efforts=(3, 5, None),
        is_default=True,
    )


def pretrained(problem: Problem) -> Contender:
    return _image(problem, denoisers.pretrained())


def dncnn(problem: Problem) -> Contender:
    return _image(problem, denoisers.DnCNN(data.folder("dncnn") / "dncnn_25.safetensors"))


def bm3d(problem: Problem) -> Contender:
    return _image(problem, denoisers.BM3D())


def total_variation(problem: Problem) -> Contender:
    y, noise = jax.device_put(problem["y"]), jamp.likelihoods.Gaussian(1.0)
    A = jamp.operators.Convolution(problem["kernel"], y.shape)

    def run(weight: float, steps: int) -> jax.Array:
        return jamp.solve(A, y, denoisers.TotalVariation(weight, steps=10), noise, steps=steps).x

    return Contender(run, (4e-4, 7e-4, 1.2e-3, 2e-3), (3, 6, 12, 25, 50))
