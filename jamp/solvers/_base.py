"""What every solver provides."""

import abc
import math
from dataclasses import KW_ONLY
from typing import ClassVar, Generic, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp

from jamp._numerics.arrays import energy, ratio, real_dtype
from jamp._numerics.messages import UNINFORMED, Belief
from jamp._numerics.types import LikeX, LikeZ, Scalar
from jamp._parameters import FRACTION, Option, Values
from jamp.priors import Prior
from jamp.solvers import _weak_priors
from jamp.solvers._damping import AdaptiveDamping, FixedDamping
from jamp.solvers._initialization import first_belief
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate

Cache = TypeVar("Cache")
State = TypeVar("State")

_LANES = 128


class Solver(eqx.Module, Generic[Cache, State]):
    """An algorithm for `solve`. A subclass defines `step`, and `init` if it has a state of its own.

    `solve` adds the stopping rule, the status, EM, batches and both kinds of gradient. `damping` in
    (0, 1] is the weight of each new message; None adapts it, and takes back steps that jump.
    `testing.check_solver` checks a subclass.

    >>> import jamp
    >>> class OneShot(Solver):  # exact if A is orthogonal
    ...     def step(self, problem, cache, state, damping):
    ...         r, r_var = problem.A.adjoint(problem.y), problem.noise_var
    ...         x, x_var, _, _ = problem.g_in(r, r_var)
    ...         return state._replace(x=x, x_var=x_var, r=r, r_var=r_var)
    >>> model = jamp.priors.Gaussian(var=1.0), jamp.likelihoods.Gaussian(1.0)
    >>> jamp.solve(jamp.operators.Mask([True]), [6.0], *model, OneShot()).x.round(2).tolist()
    [3.0]
    """

    _: KW_ONLY
    damping: Option = FRACTION.option("damping", kw_only=True)
    couples_columns: ClassVar[bool] = False
    """Whether the columns of y are one problem, whatever the prior."""
    takes_all_columns: ClassVar[bool] = False
    """Whether a step sees coupled columns together, along a last axis, and not one by one."""

    def prepare(self, problem: Problem) -> Cache:
        """Check the problem, and do the work that depends on A alone, which a batch shares."""
        return cast(Cache, None)

    def init(self, problem: Problem, cache: Cache, start: Belief) -> State:
        """The state before the first step: by default an `Estimate`."""
        return cast(State, first_estimate(problem, start))

    @abc.abstractmethod
    def step(self, problem: Problem, cache: Cache, state: State, damping: Scalar) -> State:
        """The next state, with the same shapes. `damping` is 1 in the first step."""

    def estimate(self, state: State) -> Estimate:
        """What the state says of x and z: by default, its fields of the same names."""
        return Estimate(**{k: getattr(state, k) for k in Estimate._fields if hasattr(state, k)})

    # The rest serves `solve` and EM, and suits most solvers as it is.

    def start(self, problem: Problem, cache: Cache, guess: LikeX | None) -> Belief:
        """The belief about x that `init` gets. `guess` is the user's, if there is one."""
        return first_belief(problem, guess, lambda z: self.powers(problem, cache, z)[0])

    def controller(self, problem: Problem) -> FixedDamping:
        """What sets each step's damping, and judges the run."""
        return AdaptiveDamping() if self.damping is None else FixedDamping(self.damping)

    def update_prior(self, problem: Problem, state: State, names: tuple[str, ...]) -> Values:
        """EM's new values for the prior's parameters `names`."""
        estimate = self.estimate(state)
        seen = problem.for_prior(estimate.r, estimate.r_var)
        prior = cast(Prior, problem.prior)
        size = seen.mean.size // (math.prod(problem.columns) if prior.couples_columns else 1)
        return _weak_priors.on_shares(prior, prior.em_update(*seen, names), size)

    def update_likelihood(self, problem: Problem, state: State, names: tuple[str, ...]) -> Values:
        """EM's new values for the likelihood's parameters `names`."""
        estimate = self.estimate(state)
        seen = problem.for_likelihood(estimate.p, estimate.p_var)
        fitted = problem.likelihood.em_update(problem.y, *seen, problem.mask, names)
        return _weak_priors.on_noise(problem, estimate, fitted)

    def powers(self, problem: Problem, cache: Cache, z: LikeZ) -> tuple[Scalar, Scalar]:
        """The mean squares of a white x whose image is as large as z, and of that image."""
        return ratio(energy(z), problem.frobenius), ratio(energy(z), problem.count)

    def white_gain(self, problem: Problem, cache: Cache) -> Scalar | None:
        """g if A A^H is about g I, so that a white part of x looks like noise; else 0 or None."""
        return None

    def lanes(self, problem: Problem) -> int | None:
        """How many problems of a batch one CPU runs together; None for all."""
        return _LANES


def first_estimate(problem: Problem, start: Belief) -> Estimate:
    """With messages that say nothing yet."""
    x, x_var, zeros = *start, jnp.zeros_like(problem.z_proxy)
    r_var, p_var = (jnp.full(v.shape, UNINFORMED, real_dtype(x.dtype)) for v in (x, zeros))
    return Estimate(x, x_var, x, r_var, zeros, p_var, zeros, 0 * p_var, in_transit=jnp.array(False))
