"""Expectation-maximisation, interleaved with a solver's steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Solver
from jamp._numerics.arrays import blend, resolution
from jamp._numerics.batching import select
from jamp._numerics.convert import replaced
from jamp._parameters import Values
from jamp.solvers import _gauge
from jamp.solvers._floor import divide_floor
from jamp.solvers._messages import MessagePassing, Messages
from jamp.solvers._models import declares_units, filled, starting_values, unscheduled
from jamp.solvers._problem import Problem

_DRIFT_ALLOWANCE = 20.0
_CLOSING_ALLOWANCE = 800.0  # learned parameters leave x about this uncertain anyway
_FIT_ALLOWANCE = 300.0
PACE_WITHOUT_PHASE = 0.2
_RACING = 1.1
_LATE_FACTOR = 20
_PATIENCE = 20  # steps
_LARGE, _HUGE = 2000, 200_000  # entries of x


class Tuned(NamedTuple):
    """A solver's state, and the current values of the parameters being learned."""

    messages: Messages
    prior: Values
    likelihood: Values
    stretch: Array | None  # on a given noise level, while the prior's scale is held


class EM(Solver):
    """After each step of `inner`, refit the learned parameters to the messages it left.

    r is x in Gaussian noise and p is a Gaussian belief about z, so each refit is a scalar problem.
    Vila and Schniter, Expectation-maximization Gaussian-mixture approximate message passing, 2013.
    """

    inner: MessagePassing

    def init(self, problem: Problem, start: Array | None = None) -> Tuned:
        dtype, floor = problem.y.dtype, resolution(problem.y.dtype)

        def start_likelihood(one: Problem) -> Values:
            power, unit = jnp.maximum(self.inner.measured_power(one), floor), one.likelihood_unit
            return starting_values(one.likelihood, one.data.dtype, power * unit * unit)

        power = problem.each_column(lambda one: self.inner.signal_power(one, one.y))
        stretch = (
            jnp.ones_like(problem.frobenius)
            if _gauge.may_lose_scale(problem.prior, problem.likelihood)
            else None
        )
        if problem.is_coupled and stretch is None and not self.inner.has_gains:
            # Each column learns a size of its own.
            power = power.reshape(*[1] * len(problem.A.input_shape), -1)
        else:
            power = jnp.mean(power)
        power = jnp.maximum(power, floor) * problem.prior_unit * problem.prior_unit
        rate = jnp.clip(problem.count / problem.A.shape[1], 1e-3, 1) / 2
        values = (
            starting_values(problem.prior, dtype, power, rate),
            problem.each_column(start_likelihood),
        )
        return Tuned(self.inner.init(_tuned(problem, *values, stretch), start), *values, stretch)

    def step(self, problem: Problem, state: Tuned) -> Tuned:
        _, prior, likelihood, stretch = state
        tuned = self.inner.informed(_tuned(problem, prior, likelihood, stretch), state.messages)
        trial = self.inner.trial(tuned, state.messages)
        new = trial.accepted

        if prior:
            prior = tuned.prior.em_update(*self.inner.seen_by_prior(tuned, new), tuple(prior))
        if names := tuple(likelihood):
            likelihood = tuned.each_column(
                lambda one, own: self.inner.refitted(one, own, names), new.by_column
            )
        if (gain := self.inner.white_gain(problem)) is not None:
            prior, likelihood = divide_floor(tuned, prior, likelihood, gain)
        if stretch is not None and not likelihood:
            stretch = _gauge.restretched(problem, tuned, new, stretch)

        if problem.likelihood.loses_phase:  # r says little at first, and would mislead the prior
            prior = blend(state.prior, prior, PACE_WITHOUT_PHASE)
        prior, likelihood, stretch = blend(state[1:], (prior, likelihood, stretch), trial.damping)
        if prior and not declares_units(problem.prior):
            # Its start may be so far off that x does not respond yet, while the parameters race.
            new = new._replace(control=new.control.unsettled(_is_racing(state.prior, prior)))
        accepted = Tuned(new, prior, likelihood, stretch)
        return select(trial.keep, accepted, state._replace(messages=trial.rejected))

    def residual(self, problem: Problem, state: Tuned) -> Array:
        residual = self.inner.residual(problem, state.messages)
        if unscheduled(problem.prior).fits_itself:
            return jnp.minimum(residual, state.messages.control.last.drift / _FIT_ALLOWANCE)
        if not (state.prior or state.likelihood):
            return residual
        # Parameters that the data barely determine drift on long after x has stopped improving.
        control, size = state.messages.control, state.messages.x.size
        # In a small problem, one entry that is still undecided can lurk under a brisk run.
        closing = jnp.where(control.is_closing_in, _CLOSING_ALLOWANCE * min(size / _LARGE, 2), 0)
        # In a huge one, some entry always moves; past its first steps, that is all that does.
        late = jnp.clip(control.steps.astype(residual.dtype) / _PATIENCE - 1, 0, 1)
        drifting = _DRIFT_ALLOWANCE * jnp.maximum(late * min(size / _HUGE, 1) * _LATE_FACTOR, 1)
        return jnp.minimum(residual, control.last.drift / jnp.maximum(drifting, closing))

    def is_sound(self, problem: Problem, state: Tuned) -> Array:
        sound = self.inner.is_sound(problem, state.messages)
        for value in jax.tree.leaves((state.prior, state.likelihood)):
            sound &= jnp.all(jnp.isfinite(value))
        return sound

    def at_rest(self, state: Tuned) -> tuple["EM", Any]:
        inner, messages = self.inner.at_rest(state.messages)
        return EM(inner), Tuned._make([messages, True, True, True])


def _is_racing(old: Values, new: Values) -> Array:
    faster = [jnp.any(jnp.abs(new[name]) > _RACING * jnp.abs(old[name])) for name in old]
    return jnp.any(jnp.stack(faster))


def _tuned(problem: Problem, prior: Values, likelihood: Values, stretch: Array | None) -> Problem:
    noise = filled(problem.likelihood, likelihood)
    return replaced(
        problem,
        prior=filled(problem.prior, prior),
        likelihood=noise if stretch is None else noise.rescaled(stretch),
        learns_noise=bool(likelihood) or stretch is not None,
        holds_scale=None if stretch is None else _gauge.is_free(problem.prior, problem.likelihood),
    )
