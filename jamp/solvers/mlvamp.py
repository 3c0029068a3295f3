"""Multi-layer vector approximate message passing."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jamp._numerics.convert import replaced
from jamp.layers import Belief
from jamp.priors import Generative
from jamp.solvers._messages import Messages
from jamp.solvers._problem import Problem
from jamp.solvers._request import Request
from jamp.solvers.vamp import VAMP

_INNER_DAMPING = 0.6  # the adaptive damping watches r, and misses what swings inside the layers


class MLVAMP(VAMP):
    """`VAMP` for a `priors.Generative`, whose denoiser is one sweep through the layers.

    Between two layers, each sends the other what it added to the Gaussian belief about their
    shared vector. From r those messages go back to the latent code, and then forward to x. The
    options are VAMP's, and `exact_variances` concerns only A.
    Fletcher, Rangan and Schniter, Inference in deep networks in high dimensions, 2018.

    >>> import jamp, jax
    >>> W = jax.random.normal(jax.random.key(0), (200, 5))
    >>> prior = jamp.priors.Generative([jamp.layers.Linear(W), jamp.layers.ReLU()])
    >>> A = jamp.ensembles.IID(40, 200).sample(jax.random.key(1))
    >>> jamp.solve(A, A @ prior.decode(jnp.ones(5)), prior).latent.round(2).tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0]
    """

    def planned(self, request: Request, steps: int | None) -> "MLVAMP":
        if not isinstance(request.prior, Generative):
            raise TypeError("MLVAMP needs a priors.Generative; for any other prior, use VAMP")
        return self

    def prepare(self, problem: Problem) -> Problem:
        chain = problem.prior.chain(problem.A.input_shape, problem.y.dtype)
        return replaced(super().prepare(problem), chain=chain)

    def init(self, problem: Problem, start: Array | None = None) -> Messages:
        sweep = problem.chain.start(problem.prior.latent, problem.y.dtype)
        return self.started(problem, start, self._estimate(problem, sweep))._replace(inner=sweep)

    def _estimate(self, problem: Problem, sweep: Any) -> tuple[Array, Array]:
        mean, var = (v.reshape(problem.A.input_shape) for v in sweep.beliefs[-1])
        return mean / problem.units.x, var / problem.units.x / problem.units.x

    def denoised(self, problem: Problem, old: Messages, new: Messages, damping: Array) -> Messages:
        seen = Belief(*map(jnp.ravel, problem.for_prior(new.r, new.r_var)))
        damping = damping * (_INNER_DAMPING if self.damping is None else 1)
        sweep = problem.chain.swept(problem.prior.latent, old.inner, seen, damping)
        x, var = self._estimate(problem, sweep)
        return new._replace(x=x, var=var, inner=sweep)

    def seen_by_prior(self, problem: Problem, new: Messages) -> tuple[Array, Array]:
        return new.inner.backward[0]
