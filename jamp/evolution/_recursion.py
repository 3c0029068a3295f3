"""State evolution as a solver over scalars."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Solver
from jamp._numerics.arrays import resolution
from jamp.evolution._mixing import Matched, Mixing
from jamp.evolution._mmse import mmse
from jamp.priors._mixture import Mixture


class Model(eqx.Module):
    """A problem without data, in units where x and the columns of A are of order one."""

    mixing: Mixing
    prior: Mixture
    prior_var: Array
    noise_var: Array
    start: Array
    is_complex: bool = eqx.field(static=True)


class Errors(NamedTuple):
    mse: Array
    passed_on: Array  # the error that the linear half starts from
    change: Array


class Recursion(Solver):
    """r = x + Gaussian noise at every step, so one variance describes the run."""

    def init(self, problem: Model) -> Errors:
        start = problem.start
        return Errors(start, start * jnp.mean(problem.mixing.columns), jnp.ones_like(start))

    def step(self, problem: Model, state: Errors) -> Errors:
        mixing, floor = problem.mixing, resolution(state.mse.dtype)
        level = jnp.maximum(mixing.noise_in_r(state.passed_on, problem.noise_var + floor**2), floor)
        errors = jax.vmap(lambda var: mmse(problem.prior, var, problem.is_complex))(
            level / mixing.columns
        )
        passed_on = jnp.maximum(jnp.mean(mixing.columns * errors), floor**2)
        if not isinstance(mixing, Matched):  # VAMP passes on only what the denoiser added
            passed_on /= jnp.maximum(1 - passed_on / level, 1e-4)
        mse = mixing.live * jnp.mean(errors) + (1 - mixing.live) * problem.prior_var
        return Errors(mse, passed_on, jnp.abs(passed_on / state.passed_on - 1))

    def residual(self, problem: Model, state: Errors) -> Array:
        return state.change

    def is_sound(self, problem: Model, state: Errors) -> Array:
        return jnp.isfinite(state.mse + state.passed_on)
