"""Imaging in SCICO, with the DnCNN that it ships. Each solver is built once and then reset."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from scico import denoiser, functional, linop, loss
from scico.optimize import admm

from bench.peers.contest import Contender, Problem


def _deblurring(problem: Problem, penalty: Any, transform: Any, rho: float) -> Any:
    """A function from a number of steps to the estimate."""
    y, kernel = jnp.asarray(problem["y"]), jnp.asarray(problem["kernel"])
    A = linop.CircularConvolve(kernel, y.shape, h_center=[size // 2 for size in kernel.shape])
    solver = admm.ADMM(
        loss.SquaredL2Loss(y, A),
        [penalty],
        [transform],
        [rho],
        x0=y,
        subproblem_solver=admm.CircularConvolveSolver(),
    )
    start = solver.x, solver.z_list, solver.u_list

    def run(steps: int) -> jax.Array:
        solver.x, solver.z_list, solver.u_list = start[0], list(start[1]), list(start[2])
        for _ in range(steps):  # `solve` would also compute statistics
            solver.step()
        return solver.x

    return run


def dncnn(problem: Problem) -> Contender:
    shape = problem["y"].shape
    if "kernel" not in problem:
        y, networks = (
            jnp.asarray(problem["y"]),
            functools.cache(lambda v: jax.jit(denoiser.DnCNN(v))),
        )
        return Contender(lambda variant, _: networks(variant)(y), ("17L", "17M", "17H"))

    @functools.cache
    def solver(variant: str, rho: float) -> Any:
        return _deblurring(problem, functional.DnCNN(variant), linop.Identity(shape), rho)

    settings = [("17L", 0.03), ("17M", 0.008), ("17M", 0.012), ("17M", 0.018)]
    return Contender(lambda setting, steps: solver(*setting)(steps), settings, (3, 5, 8))


def total_variation(problem: Problem) -> Contender:
    differences = linop.FiniteDifference(problem["y"].shape, circular=True)

    @functools.cache
    def solver(weight: float, rho: float) -> Any:
        return _deblurring(problem, weight * functional.L21Norm(), differences, rho)

    settings = [(w, rho) for w in (4e-4, 7e-4, 1.2e-3, 2e-3) for rho in (0.02, 0.04, 0.08, 0.16)]
    return Contender(lambda setting, steps: solver(*setting)(steps), settings, (3, 6, 12, 25, 50))
