"""Multi-layer vector approximate message passing."""

from typing import Annotated, NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp

from jamp._engine import Role
from jamp._numerics.convert import replaced
from jamp._numerics.messages import UNINFORMED, Belief
from jamp._numerics.types import Count, LikeX, Scalar
from jamp._parameters import FRACTION, Option, Values
from jamp.priors import Gaussian, Generative, Prior
from jamp.priors._chain import Chain, Sweep
from jamp.solvers._base import Solver
from jamp.solvers._damping import FixedDamping
from jamp.solvers._initialization import first_belief
from jamp.solvers._lmmse import LMMSE
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate
from jamp.solvers.vamp import VAMP, VAMPState

_FLAT = Gaussian(var=UNINFORMED)
_LEAST_STEPS, _TUNING_STEPS = 4, 40
_ALLOWANCE = 100.0
_INNER_DAMPING = 0.6  # the adaptive damping watches r, and misses what swings inside the layers


class MLVAMPCache(NamedTuple):
    lmmse: LMMSE
    chain: Chain


class MLVAMPState(NamedTuple):
    vamp: VAMPState
    sweep: Sweep  # in the user's units
    slack: Annotated[Scalar, Role(is_variable=False)]
    t: Count


class MLVAMP(Solver[MLVAMPCache, MLVAMPState]):
    """Multi-layer VAMP: `VAMP` for a `priors.Generative`, whose denoiser is a sweep of the layers.

    Between two layers, each sends the other its extrinsic belief about their shared vector. From r1
    those messages go back to the latent code, and then forward to x1. The options are VAMP's, and
    `exact_variances` concerns only A. With `slack`, the last `Linear` gets as much more noise as
    the data show, since real signals lie off a network's range.
    Fletcher, Rangan and Schniter, Inference in deep networks in high dimensions, 2018.

    >>> import jamp, jax
    >>> W = jax.random.normal(jax.random.key(0), (200, 5))
    >>> prior = jamp.priors.Generative([jamp.layers.Linear(W), jamp.layers.ReLU()])
    >>> A = jamp.ensembles.IID(40, 200).sample(jax.random.key(1))
    >>> jamp.solve(A, A @ prior.decode(jnp.ones(5)), prior).latent.round(2).tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0]
    """

    damping: Option = FRACTION.option("damping")
    factorize: bool | None = eqx.field(default=None, static=True, kw_only=True)
    exact_variances: bool = eqx.field(default=False, static=True, kw_only=True)
    slack: bool = eqx.field(default=True, static=True, kw_only=True)

    @property
    def vamp(self) -> VAMP:
        return VAMP(factorize=self.factorize, exact_variances=self.exact_variances)

    def prepare(self, problem: Problem) -> MLVAMPCache:
        if not isinstance(problem.prior, Generative):
            raise TypeError("MLVAMP needs a priors.Generative; for any other prior, use VAMP")
        chain = problem.prior.chain(problem.A.input_shape, problem.z_proxy.dtype)
        return MLVAMPCache(self.vamp.prepare(problem), chain)

    def start(self, problem: Problem, cache: MLVAMPCache, guess: LikeX | None) -> Belief:
        moments = _output(problem, cache.chain.start(_latent(problem), problem.z_proxy.dtype))
        return first_belief(problem, guess, lambda z: self.powers(problem, cache, z)[0], moments)

    def init(self, problem: Problem, cache: MLVAMPCache, start: Belief) -> MLVAMPState:
        vamp = self.vamp.init(problem, cache.lmmse, start)
        sweep = cache.chain.start(_latent(problem), start.mean.dtype)
        return MLVAMPState(vamp, sweep, jnp.zeros_like(problem.count), jnp.int32(0))

    def step(
        self, problem: Problem, cache: MLVAMPCache, state: MLVAMPState, damping: Scalar
    ) -> MLVAMPState:
        # The last layer is A. VAMP's step gives its message r1, whatever the prior.
        vamp = self.vamp.step(replaced(problem, prior=_FLAT), cache.lmmse, state.vamp, damping)
        r1 = Belief(vamp.r1.ravel(), vamp.r1_var.ravel()).scaled(problem.units.x)

        # The backward pass, and the forward pass.
        damping = damping * (_INNER_DAMPING if self.damping is None else 1)
        sweep = cache.chain.swept(_latent(problem), state.sweep, r1, damping, state.slack)
        x1, x1_var = _output(problem, sweep)

        # Not in the paper. The slack feeds back on what measures it, so its steps must fade.
        slack, fading = (
            state.slack,
            0.3 / (1 + (state.t.astype(damping.dtype) / _TUNING_STEPS) ** 6),
        )
        if self.slack:
            slack = jnp.maximum(slack + fading * cache.chain.missing_slack(sweep, slack), 0)
        return MLVAMPState(vamp._replace(x1=x1, x1_var=x1_var), sweep, slack, state.t + 1)

    def estimate(self, state: MLVAMPState) -> Estimate:
        # A large bias counts as noise at first, which makes the first steps look small.
        extras, is_early = {"layers": state.sweep.beliefs}, state.t <= _LEAST_STEPS
        return self.vamp.estimate(state.vamp)._replace(extras=extras, in_transit=is_early)

    def controller(self, problem: Problem) -> FixedDamping:
        return replaced(super().controller(problem), allowance=_ALLOWANCE)

    def update_prior(self, problem: Problem, state: MLVAMPState, names: tuple[str, ...]) -> Values:
        return _latent(problem).em_update(*state.sweep.backward[0], names)

    def lanes(self, problem: Problem) -> int | None:
        return self.vamp.lanes(problem)


def _latent(problem: Problem) -> Prior:
    return cast(Generative, problem.prior).latent


def _output(problem: Problem, sweep: Sweep) -> Belief:
    mean, var = (v.reshape(problem.A.input_shape) for v in sweep.beliefs[-1])
    return Belief(mean, var).scaled(1 / problem.units.x)
