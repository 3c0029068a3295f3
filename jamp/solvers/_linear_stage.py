"""What VAMP asks of its linear estimator."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp.solvers._messages import Messages
from jamp.solvers._problem import Problem

_MIN_PROXIMAL_SLOPE = 1e-3


class Fit(NamedTuple):
    """anchor + step = x + N(0, r_var); s is the residual over the noise variance."""

    step: Array
    r_var: Array
    s: Array
    s_var: Array
    p_var: Array  # of what the other measurements say about each entry of A x


def floored(var: Array, noise_var: Array) -> Array:
    """Far under the noise, yet large enough that its square, in a gradient, does not underflow."""
    eps = jnp.finfo(var.dtype).eps
    return jnp.maximum(var, eps * jnp.maximum(noise_var, 0.01 * eps))


def least_slope(problem: Problem, old: Messages) -> Array:
    """A threshold that returns all zeros is not sure of them."""
    has_cut = problem.prior.is_proximal & (old.control.steps > 0)
    return _MIN_PROXIMAL_SLOPE * has_cut.astype(old.var.dtype)


class LinearStage(eqx.Module):
    @abc.abstractmethod
    def spread(self, problem: Problem, var: Array) -> Array:
        """The variance of A x."""

    @abc.abstractmethod
    def measurements(self, problem: Problem, p: Array, p_var: Array) -> tuple[Array, Array]:
        """What the likelihood adds to z ~ N(p, p_var), as measurements and their noise."""

    @abc.abstractmethod
    def extrinsic(self, problem: Problem, old: Messages) -> tuple[Array, Array]:
        """What the denoiser added to r, as a Gaussian message."""

    @abc.abstractmethod
    def fit(
        self,
        problem: Problem,
        y: Array,
        noise_var: Array,
        anchor: Array,
        anchor_var: Array,
        old: Messages,
    ) -> Fit:
        """What y adds to x ~ N(anchor, anchor_var)."""

    @abc.abstractmethod
    def white_gain(self, count: Array) -> Array:
        """The eigenvalue of A A^H, if it has about one; else 0."""
