"""Multi-layer vector approximate message passing."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jamp._numerics.convert import replaced
from jamp.layers import Belief
from jamp.priors import Generative
from jamp.priors._chain import Sweep
from jamp.solvers._messages import MessagePassing, Messages, Trial
from jamp.solvers._problem import Problem
from jamp.solvers._request import Request
from jamp.solvers.vamp import VAMP

_LEAST_STEPS, _TUNING_STEPS = 4, 40
_DRIFT_ALLOWANCE = 100.0
_INNER_DAMPING = 0.6  # the adaptive damping watches r, and misses what swings inside the layers


class MLVAMP(VAMP):
    """`VAMP` for a `priors.Generative`, whose denoiser is one sweep through the layers.

    Between two layers, each sends the other what it added to the Gaussian belief about their
    shared vector. From r those messages go back to the latent code, and then forward to x. The
    options are VAMP's, and `exact_variances` concerns only A. With `slack`, the last `Linear` gets
    as much more noise as the data show, since real signals lie off a network's range.
    Fletcher, Rangan and Schniter, Inference in deep networks in high dimensions, 2018.

    >>> import jamp, jax
    >>> W = jax.random.normal(jax.random.key(0), (200, 5))
    >>> prior = jamp.priors.Generative([jamp.layers.Linear(W), jamp.layers.ReLU()])
    >>> A = jamp.ensembles.IID(40, 200).sample(jax.random.key(1))
    >>> jamp.solve(A, A @ prior.decode(jnp.ones(5)), prior).latent.round(2).tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0]
    """

    slack: bool = eqx.field(default=True, static=True, kw_only=True)

    def planned(self, request: Request, steps: int | None) -> "MLVAMP":
        if not isinstance(request.prior, Generative):
            raise TypeError("MLVAMP needs a priors.Generative; for any other prior, use VAMP")
        return self

    def prepare(self, problem: Problem) -> Problem:
        chain = problem.prior.chain(problem.A.input_shape, problem.y.dtype)
        return replaced(super().prepare(problem), chain=replaced(chain, has_slack=self.slack))

    def init(self, problem: Problem, start: Array | None = None) -> Messages:
        sweep = problem.chain.start(problem.prior.latent, problem.y.dtype)
        return self.started(problem, start, self._estimate(problem, sweep))._replace(inner=sweep)

    def _estimate(self, problem: Problem, sweep: Any) -> tuple[Array, Array]:
        mean, var = (v.reshape(problem.A.input_shape) for v in sweep.beliefs[-1])
        return mean / problem.units.x, var / problem.units.x / problem.units.x

    def denoised(self, problem: Problem, old: Messages, new: Messages, damping: Array) -> Messages:
        seen = Belief(*map(jnp.ravel, problem.for_prior(new.r, new.r_var)))
        damping = damping * (_INNER_DAMPING if self.damping is None else 1)
        # The slack feeds back on what measures it, so it settles only if its steps fade.
        tuning = 0.3 / (1 + (old.control.steps.astype(damping.dtype) / _TUNING_STEPS) ** 6)
        sweep = problem.chain.swept(problem.prior.latent, old.inner, seen, damping, tuning)
        x, var = self._estimate(problem, sweep)
        return new._replace(x=x, var=var, inner=sweep)

    def trial(self, problem: Problem, old: Messages) -> Trial:
        """A large bias counts as noise at first, which makes the first steps look small."""
        trial = super().trial(problem, old)
        control = trial.accepted.control.unsettled(old.control.steps < _LEAST_STEPS)
        return trial._replace(accepted=trial.accepted._replace(control=control))

    def residual(self, problem: Problem, state: Messages) -> Array:
        """Under a trained network, x creeps on long after it has stopped improving."""
        last = state.control.last
        return jnp.minimum(last.residual, last.drift / _DRIFT_ALLOWANCE)

    def at_rest(self, state: Messages) -> tuple[MessagePassing, Any]:
        solver, variables = super().at_rest(state)
        return solver, variables._replace(inner=Sweep._make([True, True, True, False]))

    def seen_by_prior(self, problem: Problem, new: Messages) -> tuple[Array, Array]:
        return new.inner.backward[0]
