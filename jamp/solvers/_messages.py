"""What AMP, GAMP and VAMP share: their state, step-size control and stopping measures."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._engine import PerStep, Solver
from jamp._numerics.arrays import (
    abs2,
    energy,
    ratio,
    real_dtype,
    resolution,
    safe_sqrt,
    times,
    total,
)
from jamp._numerics.batching import constant, is_traced, select
from jamp._numerics.convert import as_numbers, replaced
from jamp._parameters import Values, numbers_in
from jamp.likelihoods import Gaussian
from jamp.likelihoods._labels import Labelled
from jamp.priors import Prior
from jamp.solvers._control import Control, Step
from jamp.solvers._problem import Problem
from jamp.solvers._spectral import spectral_start

UNINFORMED = 1e10
"""A variance that says nothing, in a problem whose numbers are of order one."""


_LANES = 128
_DOUBT_OF_A_START = 0.1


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
    control: Any  # a Control; None inside `Problem.each_column`
    edges: Any = None  # in RelaxedBP, a score and a curvature for each non-zero of A
    inner: Any = None  # what a solver keeps beside these, for all columns and in no units of x or z
    known: Any = None  # in GAMP on a rounded matrix, its last exact products; never resumed

    @property
    def by_column(self) -> "Messages":
        """Without what the columns share."""
        return self._replace(control=None, inner=None)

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
            self.edges and pair(self.edges[0], self.edges[1], 1 / x_factor),
            self.inner,
            self.known,
        )


VARIABLES = Messages._make(name != "control" for name in Messages._fields)
"""The messages that a fixed point is made of."""


class Trial(NamedTuple):
    accepted: Messages
    rejected: Messages
    keep: Array
    damping: Array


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
    has_variance: ClassVar[bool] = True
    has_gains: ClassVar[bool] = False

    @abc.abstractmethod
    def survey(self, problem: Problem) -> Any:
        """What the steps need to know about A. It never depends on y, so a batch shares it."""

    @abc.abstractmethod
    def propose(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        """One step of the algorithm, up to r. `trial` then denoises it, all columns together."""

    def planned(self, request: Any, steps: int | None) -> "MessagePassing":
        """With the choices made that depend on the request and the number of steps."""
        return self

    @property
    def planned_steps(self) -> int | None:
        """The number of steps, if a run ends by plan and not at a fixed point."""
        return None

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

    def is_torn(self, problem: Problem) -> Array | bool:
        """Whether y shows that its blur does not wrap round, although A does."""
        return False

    def lanes(self, problem: Problem) -> int | None:
        """How many problems of a batch to run together on a CPU."""
        return _LANES

    def prepare(self, problem: Problem) -> Problem:
        return replaced(problem, survey=self.survey(problem))

    def init(self, problem: Problem, start: Array | None = None) -> Messages:
        shape = problem.A.input_shape + problem.y.shape[problem.observed.ndim :]
        belief, unit = None, problem.prior_unit
        if isinstance(problem.prior, Prior) and (moments := problem.prior.moments(problem.y.dtype)):
            mean, var = (jnp.broadcast_to(v, shape) for v in moments)
            belief = times(1 / unit, mean), var / unit / unit
        return self.started(problem, start, belief)

    def started(self, problem: Problem, start: Array | None, belief: Any) -> Messages:
        messages = problem.each_column(self.first_messages, start, belief)
        return messages._replace(control=Control.start(messages.x))

    def first_messages(
        self, problem: Problem, start: Array | None, belief: tuple[Array, Array] | None
    ) -> Messages:
        """From the user's start, or the prior's mean and variance, or the size of the data."""
        dtype, shape = problem.y.dtype, problem.A.input_shape
        power = self.signal_power(problem, problem.y)
        x, var = belief or (jnp.zeros(shape, dtype), power)
        if start is not None and isinstance(problem.likelihood, Gaussian):
            x, var = start, self.signal_power(problem, problem.y - problem.A.forward(start))
        elif start is not None:
            x, var = start, _DOUBT_OF_A_START * power
        elif problem.likelihood.loses_phase:
            x, var = spectral_start(problem, power, x)
        elif belief and not isinstance(problem.likelihood, Gaussian | Labelled):
            # A start's mean can add up through A to far more than y, where a likelihood is flat.
            x = times(
                jnp.minimum(
                    safe_sqrt(ratio(energy(problem.y), energy(problem.A.forward(x)), 1.0)), 1
                ),
                x,
            )
        var = jnp.broadcast_to(jnp.maximum(var, resolution(dtype)), shape)
        r_var = jnp.full(shape, UNINFORMED, real_dtype(dtype))
        p, p_var = jnp.zeros_like(problem.y), jnp.full(problem.y.shape, UNINFORMED, r_var.dtype)
        return Messages(x, var, x, r_var, x, var, p, p_var, p, 0 * p_var, None)

    def informed(self, problem: Problem, state: Messages) -> Problem:
        """The problem, with what this solver has found out about it beside x."""
        return problem

    def proposed(self, problem: Problem, old: Messages, damping: Array) -> Messages:
        def one_column(problem: Problem, own: Messages) -> Messages:
            new = self.propose(problem, own._replace(control=old.control), damping)
            return new.by_column

        return problem.each_column(one_column, old.by_column)

    def denoised(self, problem: Problem, old: Messages, new: Messages, damping: Array) -> Messages:
        """The rest of a step, from r."""
        x, var = problem.denoise(new.r, new.r_var)
        return new._replace(x=x, var=var)

    def seen_by_prior(self, problem: Problem, new: Messages) -> tuple[Array, Array]:
        """The draws of the prior in Gaussian noise, and its variance, for EM."""
        return problem.for_prior(new.r, new.r_var)

    def refitted(self, problem: Problem, new: Messages, names: tuple[str, ...]) -> Values:
        """The likelihood's learned parameters, after a step on one column."""
        seen = problem.for_likelihood(new.p, new.p_var)
        return problem.likelihood.em_update(*seen, problem.seen, names)

    def oscillates(self, state: Messages) -> Array | bool:
        """Whether a run that has not settled never will. Adaptive damping rules that out."""
        return False

    def trial(self, problem: Problem, old: Messages) -> Trial:
        """A step, before it is kept or taken back."""
        control, adaptive = old.control, self.damping is None
        damping = control.damping if adaptive else jnp.asarray(self.damping, old.var.dtype)
        damping = jnp.where(control.steps == 0, 1, damping)  # there is nothing to blend with yet
        new = self.denoised(problem, old, self.proposed(problem, old, damping), damping)
        if problem.holds_scale is not None:
            power = total(jnp.where(problem.y != 0, abs2(new.p) + new.p_var, 0))
            factor = jnp.sqrt(ratio(energy(problem.y), power, 1.0))
            factor = jnp.where(problem.holds_scale, factor, 1)
            new = new.rescaled(factor, factor)
        step = Step.measure(old, new, damping)
        after = control.after(step, jax.lax.stop_gradient(damping))
        if problem.needs_rest:  # without noise, x is exact while its variance still falls
            after = after.unsettled(step.level < (1 - 0.03 * damping) * control.last.level)
        return Trial(
            accepted=new._replace(control=after),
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

    def at_rest(self, state: Messages) -> tuple["MessagePassing", Any]:
        damping = state.control.ceiling if self.damping is None else constant(self.damping)
        return replaced(self, damping=damping), VARIABLES
