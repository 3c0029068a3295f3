"""Several columns of y that are one problem."""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
from jaxtyping import PyTree

from jamp._numerics.convert import replaced
from jamp._numerics.messages import Belief
from jamp._numerics.types import LikeX, LikeZ, Scalar
from jamp._parameters import Values
from jamp.solvers._base import Cache, Solver, State
from jamp.solvers._damping import FixedDamping
from jamp.solvers._problem import Problem
from jamp.solvers._state import Estimate

T = TypeVar("T")

_AXIS, _LAST = "jamp_columns", eqx.if_array(-1)


def each_column(compute: Callable[..., T], problem: Problem, *arguments: PyTree) -> T:
    """`compute(problem, *arguments)`; for each column, if the problem has several.

    They lie along a last axis of the data, the likelihood's arrays, the arguments and the result.
    """
    if not problem.columns:
        return compute(problem, *arguments)

    def one(own: dict[str, PyTree], *arguments: PyTree) -> T:
        return compute(replaced(problem, columns=(), axis_name=_AXIS, **own), *arguments)

    own = {name: getattr(problem, name) for name in ("y", "mask", "z_proxy", "likelihood")}
    return eqx.filter_vmap(one, in_axes=_LAST, out_axes=_LAST, axis_name=_AXIS)(own, *arguments)


class Columns(Solver[Cache, State]):
    """`inner` on each column. They meet in `Problem.g_in`, which gathers them for the prior."""

    inner: Solver[Cache, State]

    def prepare(self, problem: Problem) -> Cache:
        return self.inner.prepare(problem)

    def start(self, problem: Problem, cache: Cache, guess: LikeX | None) -> Belief:
        return each_column(lambda one, own: self.inner.start(one, cache, own), problem, guess)

    def init(self, problem: Problem, cache: Cache, start: Belief) -> State:
        return each_column(lambda one, own: self.inner.init(one, cache, own), problem, start)

    def step(self, problem: Problem, cache: Cache, state: State, damping: Scalar) -> State:
        return each_column(lambda one, v: self.inner.step(one, cache, v, damping), problem, state)

    def estimate(self, state: State) -> Estimate:
        return jax.vmap(self.inner.estimate, -1, -1)(state)

    def controller(self, problem: Problem) -> FixedDamping:
        return self.inner.controller(problem)

    def update_likelihood(self, problem: Problem, state: State, names: tuple[str, ...]) -> Values:
        return each_column(self.inner.update_likelihood, problem, state, names)

    def powers(self, problem: Problem, cache: Cache, z: LikeZ) -> tuple[Scalar, Scalar]:
        return each_column(lambda one, own: self.inner.powers(one, cache, own), problem, z)

    def white_gain(self, problem: Problem, cache: Cache) -> Scalar | None:
        return self.inner.white_gain(problem, cache)
