"""What AMP, GAMP and VAMP share: their state, step-size control and stopping measures."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._engine import PerStep, Solver
from jamp._numerics.arrays import energy, ratio, real_dtype, resolution, times
from jamp._numerics.batching import is_traced, select
from jamp._numerics.convert import as_numbers, replaced
from jamp._parameters import numbers_in
from jamp.solvers._control import Control, Step
from jamp.solvers._problem import Problem, declares_units

UNINFORMED = 1e10
"""A variance that says nothing, in a problem whose numbers are of order one."""


_CPU_LANES = 128


class Messages(NamedTuple):
    """The denoiser sees r = x + N(0, r_var) and returns x and var. The likelihood sees
    z ~ N(p, p_var) and returns its score s and curvature s_var. Each r is a step from `anchor`
    along A^H s."""

    x: Array
    var: Array
    r: Array
    r_var: Array
    anchor: Array
    anchor_var: Array
    p: Array
    p_var: Array
    s: Array
    s_var: Array
    control: Control

    def rescaled(self, x_factor: Array, z_factor: Array) -> "Messages":
        def pair(mean: Array, var: Array, factor: Array) -> tuple[Array, Array]:
            return times(factor, mean), var * factor * factor

        return Messages(
            *pair(self.x, self.var, x_factor),
            *pair(self.r, self.r_var, x_factor),
            *pair(self.anchor, self.anchor_var, x_factor),
            *pair(self.p, self.p_var, z_factor),
            *pair(self.s, self.s_var, 1 / z_factor),
            self.control,
        )


class Trial(NamedTuple):
    accepted: Messages
    rejected: Messages
    keep: Array
    damping: Array


def blend(old: Array, new: Array, damping: Array) -> Array:
    return times(1 - damping, old) + times(damping, new)


def as_damping(value: Any) -> Any:
    if value is None:
        return None
    value = value if isinstance(value, PerStep) else as_numbers(value, "damping").astype(float)
    array = numbers_in(value)
    in_range = is_traced(array) or np.all((np.asarray(array) > 0) & (np.asarray(array) <= 1))
    if array.ndim != isinstance(value, PerStep) or not in_range:
        raise ValueError(f"damping must be a number above 0 and at most 1 (undamped), not {array}")
    return value


class MessagePassing(Solver):
    """A solver that alternates between A and a denoiser. A subclass writes `propose`."""

    damping: eqx.AbstractVar[Any]

    @abc.abstractmethod
    def survey(self, problem: Problem) -> Any:
        """What the steps need to know about A. It never depends on y, so a batch shares it."""

    @abc.abstractmethod
    def propose(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        """One step of the algorithm."""

    def signal_power(self, problem: Problem, z: Array) -> Array:
        """The mean square of a white x whose image is as large as z."""
        return ratio(energy(z), problem.frobenius)

    def measured_power(self, problem: Problem) -> Array:
        """The mean square of y."""
        return ratio(energy(problem.y), problem.count)

    def white_gain(self, problem: Problem) -> Array | None:
        """If a white part of x looks just like noise in y, the noise variance that a unit of it
        passes for; else 0 or None."""
        return None

    def admits(self, problem: Problem) -> Array | bool:
        """Whether to take any step on this prepared problem."""
        return True

    def lanes(self, problem: Problem) -> int | None:
        """How many problems of a batch to run together. An accelerator wants them all."""
        return _CPU_LANES if jax.default_backend() == "cpu" else None

    def prepare(self, problem: Problem) -> Problem:
        return replaced(problem, survey=self.survey(problem))

    def init(self, problem: Problem, start: Array | None = None) -> Messages:
        dtype, shape = problem.y.dtype, problem.A.input_shape
        zeros, r_var = jnp.zeros(shape, dtype), jnp.full(shape, UNINFORMED, real_dtype(dtype))
        if start is not None:
            x, var = start, self.signal_power(problem, problem.y - problem.A.forward(start))
        elif declares_units(problem.prior) and (moments := problem.prior.moments(dtype)):
            x, var = jnp.broadcast_to(moments[0], shape), moments[1]
        else:
            x, var = zeros, self.signal_power(problem, problem.y)
        var = jnp.broadcast_to(jnp.maximum(var, resolution(dtype)), shape)
        p, p_var = jnp.zeros_like(problem.y), jnp.full(problem.y.shape, UNINFORMED, r_var.dtype)
        return Messages(x, var, x, r_var, x, var, p, p_var, p, 0 * p_var, Control.start(x))

    def trial(self, problem: Problem, old: Messages) -> Trial:
        """A step, before it is kept or taken back."""
        control, adaptive = old.control, self.damping is None
        damping = control.damping if adaptive else jnp.asarray(self.damping, old.var.dtype)
        damping = jnp.where(control.steps == 0, 1, damping)  # there is nothing to blend with yet
        new = self.propose(problem, old, damping)
        step = Step.measure(old, new, damping)
        return Trial(
            accepted=new._replace(control=control.after(step, jax.lax.stop_gradient(damping))),
            rejected=old._replace(control=control.retry()),
            keep=control.accepts(step) if adaptive else jnp.array(True),
            damping=damping,
        )

    def step(self, problem: Problem, state: Messages) -> Messages:
        trial = self.trial(problem, state)
        return select(trial.keep, trial.accepted, trial.rejected)

    def residual(self, problem: Problem, state: Messages) -> Array:
        return state.control.last.residual

    def is_sound(self, problem: Problem, state: Messages) -> Array:
        return state.control.is_sound
