"""Expectation-maximisation, interleaved with a solver's steps."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from jamp._numerics.arrays import abs2, resolution
from jamp._numerics.convert import replaced
from jamp._numerics.messages import Belief, damp
from jamp._numerics.types import Flag, LikeX, RealLikeX, Scalar
from jamp._parameters import Parametric, Values
from jamp._parameters.models import declares_units, filled, learned, starting_values
from jamp.likelihoods._base import START_SNR
from jamp.solvers import _identifiability, _weak_priors, _white_floor
from jamp.solvers._base import Cache, Solver
from jamp.solvers._columns import each_column
from jamp.solvers._damping import FixedDamping
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate

_REFIT_ALLOWANCE = 300.0
_RACING = 1.1  # a parameter's growth in one step


class EMState(NamedTuple):
    inner: PyTree
    prior: Values
    likelihood: Values
    noise_scale: Scalar | None  # on a given noise level, while the scale of x is held
    is_racing: Flag | None  # under a prior without units, which may have started far off
    floor_is_noise: Flag | None  # where A cannot tell it from a white part of x


class EM(Solver[Cache, EMState]):
    """After each step of `inner`, refit the learned parameters to the messages that it left.

    r is x in Gaussian noise and p is a Gaussian belief about z, so each refit is a scalar problem.
    Vila and Schniter, Expectation-maximization Gaussian-mixture approximate message passing, 2013.
    """

    inner: Solver[Cache, PyTree]

    def prepare(self, problem: Problem) -> Cache:
        return self.inner.prepare(problem)

    def start(self, problem: Problem, cache: Cache, guess: LikeX | None) -> Belief:
        return self.inner.start(with_learned(problem, self._first(problem, cache)), cache, guess)

    def init(self, problem: Problem, cache: Cache, start: Belief) -> EMState:
        first = self._first(problem, cache)
        return first._replace(inner=self.inner.init(with_learned(problem, first), cache, start))

    def step(self, problem: Problem, cache: Cache, state: EMState, damping: Scalar) -> EMState:
        _, prior, likelihood, noise_scale, is_racing, floor_is_noise = state
        tuned = with_learned(problem, state)

        # E step. A variance may come back as one number for all entries.
        inner = self.inner.step(tuned, cache, state.inner, damping)
        inner = jax.tree.map(
            lambda new, old: jnp.broadcast_to(new, jnp.shape(old)), inner, state.inner
        )
        if noise_scale is not None:
            inner = _identifiability.hold_scale(problem, inner, self.inner.estimate(inner))

        # M step.
        prior = prior and self.inner.update_prior(tuned, inner, tuple(prior))
        likelihood = likelihood and self.inner.update_likelihood(tuned, inner, tuple(likelihood))
        if problem.columns and problem.prior.couples_columns:
            likelihood = _weak_priors.on_snapshots(problem, likelihood)
        if (gain := self.inner.white_gain(problem, cache)) is not None:
            prior, likelihood = _white_floor.divide_floor(
                tuned, prior, likelihood, gain, floor_is_noise
            )
        if noise_scale is not None and not likelihood:
            estimate = self.inner.estimate(inner)
            noise_scale = _identifiability.next_noise_scale(problem, estimate, noise_scale)

        prior, likelihood, noise_scale = damp(state[1:4], (prior, likelihood, noise_scale), damping)
        if is_racing is not None:
            faster = [jnp.any(abs(prior[k]) > _RACING * abs(state.prior[k])) for k in prior]
            is_racing = jnp.any(jnp.stack(faster))
        return EMState(inner, prior, likelihood, noise_scale, is_racing, floor_is_noise)

    def estimate(self, state: EMState) -> Estimate:
        inner = self.inner.estimate(state.inner)
        return inner._replace(
            x_var=None if inner.x_var is None else jnp.broadcast_to(inner.x_var, inner.x.shape),
            r_var=jnp.broadcast_to(inner.r_var, inner.r.shape),
            extras=inner.extras | {"learned": (state.prior, state.likelihood)},
            in_transit=inner.in_transit | (state.is_racing is not None and state.is_racing),
        )

    def error(self, problem: Problem, cache: Cache, state: EMState) -> RealLikeX | None:
        """The variance of x, with what its posterior under the learned values leaves out."""
        estimate = self.estimate(state)
        if (x_var := estimate.x_var) is None:
            return None
        if state.prior and cast(Parametric, problem.prior).learns_scale:
            x_var = jnp.maximum(x_var, _weak_priors.unseen_variance(estimate))
        if state.floor_is_noise is not None:
            gain = cast(Scalar, self.inner.white_gain(problem, cache))
            x_var = jnp.maximum(x_var, _white_floor.doubt(with_learned(problem, state), gain))
        if state.noise_scale is not None:
            scale_var = _identifiability.scale_variance(problem, estimate, state.noise_scale)
            x_var += abs2(estimate.x) * scale_var
        return x_var

    def controller(self, problem: Problem) -> FixedDamping:
        controller, models = self.inner.controller(problem), (problem.prior, problem.likelihood)
        if problem.prior.fits_itself:
            return replaced(controller, allowance=_REFIT_ALLOWANCE)
        return replaced(controller, learns=any(map(learned, models)))

    def _first(self, problem: Problem, cache: Cache) -> EMState:
        """The parameters that the size of y suggests."""
        prior, dtype = problem.prior, problem.z_proxy.dtype
        powers = self.inner.powers(problem, cache, problem.z_proxy)
        x_power, z_power = (jnp.maximum(v, resolution(dtype)) for v in powers)
        holds_scale = _identifiability.may_lose_scale(prior, problem.likelihood)
        if problem.columns and prior.couples_columns and not holds_scale:
            x_power = x_power.reshape(*[1] * len(problem.A.input_shape), -1)  # one for each column
        else:
            x_power = jnp.mean(x_power)
        rate = jnp.clip(problem.count / problem.A.shape[1], 1e-3, 1) / 2
        gain, floor_is_noise = self.inner.white_gain(problem, cache), None
        has_one_noise = problem.is_white and not problem.columns
        if gain is not None and has_one_noise and learned(problem.likelihood):
            floor = _white_floor.floor_under_sparse_signal(problem, gain)
            z_power, floor_is_noise = jnp.maximum(z_power, START_SNR * floor), floor > 0
            rate = jnp.where(floor_is_noise, jnp.minimum(rate, _white_floor.SPARSE_RATE / 2), rate)

        def of_likelihood(one: Problem, power: Scalar) -> Values:
            unit = one.likelihood_unit
            return starting_values(one.likelihood, one.y.dtype, power * unit * unit)

        return EMState(
            None,
            starting_values(prior, dtype, x_power * problem.prior_unit * problem.prior_unit, rate),
            each_column(of_likelihood, problem, z_power),
            jnp.ones_like(rate) if holds_scale else None,
            jnp.array(False) if learned(prior) and not declares_units(prior) else None,
            floor_is_noise,
        )


def with_learned(problem: Problem, state: EMState) -> Problem:
    likelihood, noise_scale = filled(problem.likelihood, state.likelihood), state.noise_scale
    return replaced(
        problem,
        prior=filled(problem.prior, state.prior),
        likelihood=likelihood if noise_scale is None else likelihood.rescaled(noise_scale),
        learns_noise=bool(state.likelihood) or noise_scale is not None,
    )
