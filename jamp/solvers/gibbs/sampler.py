"""Gibbs sampling over supports."""

import math
from typing import Annotated, ClassVar, NamedTuple, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jamp._engine import Role, Status, schedule_length
from jamp._numerics.batching import constant
from jamp._numerics.convert import as_count, replaced
from jamp._numerics.messages import Belief
from jamp._numerics.types import Count, Flag, LikeX, LikeZ, Scalar
from jamp._parameters import Values, numbers_in
from jamp.denoisers import Denoiser
from jamp.likelihoods import Gaussian, Likelihood
from jamp.operators import Operator
from jamp.priors import BernoulliGaussian, GaussianMixture, GroupSparse
from jamp.priors._mixture import Mixture
from jamp.solvers._base import Solver
from jamp.solvers._damping import FixedDamping
from jamp.solvers._problem import Problem
from jamp.solvers._progress import Control, Progress
from jamp.solvers._state import Estimate
from jamp.solvers.gibbs._averages import Averages, by_snapshot
from jamp.solvers.gibbs._chain import Chain, Model, first_chain, sweep
from jamp.solvers.gibbs._design import Design
from jamp.solvers.gibbs._floor import Data, GaussianPosterior
from jamp.solvers.gibbs._slab import Levels, Slab
from jamp.solvers.gibbs._sparsity import ByRuns, Independent

_SLOTS = 64
_WORK = 1e10  # products of two real numbers in a run, about
_LEAST_SWEEPS, _MOST_SWEEPS = 14, 3000
_DOMINATED = 20.0  # nats


class GibbsState(NamedTuple):
    """A resumed run samples afresh, since its data may be new."""

    estimate: Annotated[Estimate, Role(is_resumed=False)]
    chains: Annotated[Chain, Role(is_resumed=False)]
    averages: Annotated[Averages, Role(is_resumed=False)]
    gaussian: Annotated[GaussianPosterior | None, Role(is_resumed=False)]
    t: Annotated[Count, Role(is_resumed=False)]


class Gibbs(Solver[Design, GibbsState]):
    """A Gibbs sampler over supports: the posterior of a sparse x under Gaussian noise, for any A.

    Each chain holds up to `slots` non-zeros. A step redraws every slot over all columns, with the
    amplitudes integrated out, and then the noise. Parameters that are left out are sampled too.
    The prior is `BernoulliGaussian`, `GroupSparse` or a `GaussianMixture` with a spike. If it is
    all learned, x may also have a dense Gaussian floor, or be all floor, as the evidence has it.
    `solve`'s `steps` counts the sweeps, of which the first third is dropped, and its `key` draws.
    George and McCulloch, Approaches for Bayesian variable selection, 1997.

    >>> import jamp
    >>> A = np.cos(np.outer(np.arange(30), np.linspace(0, 3, 200)))  # a grid that is too fine
    >>> int(jamp.solve(A, A[:, 70], solver=Gibbs()).support.argmax())
    70
    """

    damping: ClassVar[None] = None  # type: ignore[misc]
    takes_all_columns: ClassVar[bool] = True

    chains: int = eqx.field(default=4, static=True, kw_only=True)
    slots: int | None = eqx.field(default=None, static=True, kw_only=True)
    length: int = eqx.field(default=0, static=True, init=False)  # in sweeps
    learned: tuple[str, ...] = eqx.field(default=(), static=True, init=False)

    def __check_init__(self) -> None:
        as_count(self.chains, "chains")
        as_count(1 if self.slots is None else self.slots, "slots")

    def planned(
        self,
        A: Operator,
        prior: Denoiser,
        likelihood: Likelihood,
        dtype: DTypeLike,
        steps: int | None,
        most: int = _MOST_SWEEPS,
    ) -> Self:
        """With its slots, and as many sweeps as a fixed amount of work buys."""
        if reason := why_not_sampled(prior, likelihood):
            raise TypeError(f"Gibbs {reason}")
        names = {"weights": "rate", "vars": "var"}
        learned = [
            names.get(k, k) for model in (prior, likelihood) for k in cast(Mixture, model).learned
        ]
        M, N = A.shape
        # With a learned noise, a support that fits y exactly would leave nothing to learn it from.
        slots = min(self.slots or _SLOTS, N, max(M - 1, 1) if "noise_var" in learned else N)
        rows, parts = min(M, N), 4 if jnp.issubdtype(dtype, jnp.complexfloating) else 1
        work = slots * (parts * (2 * rows * N + 16 * slots * (rows + slots)) + 200 * N + 10**5)
        length = steps or int(np.clip(_WORK / work / 4, _LEAST_SWEEPS, most))
        return replaced(self, slots=slots, length=length, learned=tuple(learned))

    def prepare(self, problem: Problem) -> Design:
        if not problem.is_white:
            raise TypeError("Gibbs needs one mask and one noise variance for coupled columns")
        return Design.of(problem.A, problem.count, problem.y.dtype)

    def start(self, problem: Problem, design: Design, guess: LikeX | None) -> Belief:
        x = jnp.zeros(problem.A.input_shape + problem.columns, problem.y.dtype)
        return Belief(x if guess is None else guess, jnp.zeros_like(x.real))

    def init(self, problem: Problem, design: Design, start: Belief) -> GibbsState:
        model, slots = self._model(problem, design), cast(int, self.slots)
        x, x_var = (by_snapshot(jnp.broadcast_to(v, start.mean.shape), problem) for v in start)
        chain = constant(first_chain(model, slots, x, x_var))
        chains = jax.tree.map(lambda v: jnp.broadcast_to(v, (self.chains, *v.shape)), chain)
        averages = Averages.empty(problem)
        gaussian = GaussianPosterior.of(design, model.data) if model.has_floor else None
        estimate = averages.estimate(problem, design, gaussian, chains)
        return GibbsState(estimate, chains, averages, gaussian, jnp.int32(0))

    def step(
        self, problem: Problem, design: Design, state: GibbsState, damping: Scalar
    ) -> GibbsState:
        model, t, burn_in = self._model(problem, design), state.t, self.length // 3
        key = jax.random.fold_in(jax.random.key(0) if problem.key is None else problem.key, t)
        keys = jax.random.split(key, self.chains)
        chains, samples, scores = jax.vmap(sweep, (None, 0, 0, None))(
            model, state.chains, keys, t < burn_in // 2
        )

        # A chain that is caught far under the best one, in its fit and its posterior, joins that.
        best = jnp.argmax(scores.log_joint)
        is_caught = jnp.all(jnp.stack([v < v[best] - _DOMINATED for v in scores]), axis=0)
        is_caught &= (t >= burn_in // 2) & (t < burn_in)
        chains = jax.tree.map(lambda v: v[jnp.where(is_caught, best, jnp.arange(len(v)))], chains)

        averages = state.averages.with_samples(problem, samples, scores, t > burn_in)
        estimate = averages.estimate(problem, design, state.gaussian, chains)
        return GibbsState(estimate, chains, averages, state.gaussian, t + 1)

    def estimate(self, state: GibbsState) -> Estimate:
        return state.estimate

    def controller(self, problem: Problem) -> FixedDamping:
        return _Sweeps(length=self.length)

    def update_likelihood(
        self, problem: Problem, state: GibbsState, names: tuple[str, ...]
    ) -> Values:
        old = problem.likelihood.given("noise_var")
        return {"noise_var": jnp.full_like(old, state.estimate.extras["noise_var"])}

    def powers(self, problem: Problem, design: Design, z: LikeZ) -> tuple[Scalar, Scalar]:
        x_power, z_power = (
            v / math.prod(problem.columns) for v in super().powers(problem, design, z)
        )
        return jnp.full(problem.columns, x_power), jnp.full(problem.columns, z_power)

    def lanes(self, problem: Problem) -> int | None:
        return 1

    def _model(self, problem: Problem, design: Design) -> Model:
        noise_var = None if "noise_var" in self.learned else problem.noise_var
        live = problem.live_rows.astype(problem.y.dtype)
        data = Data.of(design, problem.A, by_snapshot(problem.y, problem).T, live, noise_var)
        weights, means, variances = _slab_parts(problem)
        rate = jnp.clip(jnp.sum(weights, axis=0), 1e-30, 1 - 1e-6)
        sparsity: Independent | ByRuns = Independent(jnp.log(rate) - jnp.log1p(-rate))
        if "rate" in self.learned:
            sparsity = ByRuns.of(
                len(rate), cast(int, self.slots), "var" in self.learned, rate.dtype
            )
        if "var" in self.learned:
            levels = Levels.of(design.energies, constant(data.energy / data.y.shape[1]), means[0])
            return Model(design, data, levels, sparsity)
        shares = jnp.maximum(weights / rate[None], 1e-30) if len(weights) > 1 else 1 + 0 * weights
        slab = Slab(means, jnp.maximum(variances, data.least_noise**1.5), jnp.log(shares))
        return Model(design, data, slab, sparsity)


def _slab_parts(problem: Problem) -> list[Float[Array, "parts N"]]:
    """The weights, means and variances of the prior, without its spike."""
    shape, spike = problem.A.input_shape, getattr(problem.prior, "spike", 0)
    parts = cast(Mixture, problem.prior).parts(problem.y.dtype)
    parts = parts.against(len(shape + problem.columns))
    firsts = (v[..., 0] if problem.columns else v for v in parts)  # all columns are alike
    flat = (jnp.broadcast_to(v, (len(v), *shape)).reshape(len(v), -1) for v in firsts)
    return [jnp.delete(v, spike, 0) for v in flat]


def why_not_sampled(prior: Denoiser, likelihood: Likelihood) -> str | None:
    if schedule_length((prior, likelihood)):
        return "takes no PerStep"
    if type(likelihood) is not Gaussian:
        return "needs Gaussian noise"
    is_mixture = type(prior) is GaussianMixture and prior.spike is not None
    if not (is_mixture or type(prior) in (BernoulliGaussian, GroupSparse)):
        return "needs BernoulliGaussian, GroupSparse or a GaussianMixture with a spike as its prior"
    learned = set(cast(Mixture, prior).learned)
    if learned & {"mean", "means"} or (is_mixture and len(learned) == 1):
        return "learns no means, and a mixture's weights and vars only together"
    numbers = [
        numbers_in(getattr(m, k)) for m in (prior, likelihood) for k in cast(Mixture, m).specs()
    ]
    if prior.couples_columns and any(np.size(v) > 1 for v in numbers):
        return "needs each parameter of GroupSparse, and its noise, to be one number"
    return None


class _Sweeps(FixedDamping):
    length: int = eqx.field(default=0, static=True)

    def decide(self, last: Progress, now: Progress, is_record: Flag) -> tuple[Flag, Progress]:
        left = jnp.maximum(1 - now.steps / self.length, 0)
        return jnp.array(True), now._replace(residual=left)

    def status_at_cap(self, control: Control) -> Count:
        return jnp.int32(Status.CONVERGED)
