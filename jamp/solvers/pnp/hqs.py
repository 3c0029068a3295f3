"""Half-quadratic splitting."""

from typing import ClassVar, NamedTuple

from jamp._numerics.messages import Belief
from jamp._numerics.types import Scalar
from jamp.solvers._problem import Problem
from jamp.solvers._state import X
from jamp.solvers.pnp._base import PlugAndPlay
from jamp.solvers.pnp._schedule import Track


class HQSState(NamedTuple):
    x: X
    r: X
    track: Track


class HQS(PlugAndPlay[HQSState]):
    """Half-quadratic splitting: x = denoise(prox(x)). With a falling level it is DPIR.

    Zhang, Li, Zuo, Zhang, Van Gool and Timofte, Plug-and-play image restoration with deep denoiser
    prior, 2022.

    >>> import jamp
    >>> A = jamp.operators.Mask([True, False, True])
    >>> jamp.solve(A, [2, 2], jamp.denoisers.TotalVariation(), solver=HQS()).x.round(2).tolist()
    [2.0, 2.0, 2.0]
    """

    # Under 1/4, a data step can leave more noise at some frequency than the denoiser is told.
    default_strength: ClassVar[float] = 0.25
    ageing: ClassVar[float] = 0.3

    def init(self, problem: Problem, largest: Scalar, start: Belief) -> HQSState:
        return HQSState(start.mean, start.mean, self.first_track(problem, largest, start))

    def step(self, problem: Problem, largest: Scalar, state: HQSState, damping: Scalar) -> HQSState:
        data, track = self.begin(problem, largest, state.track)
        r, residual = data.prox(state.x, near=state.x)
        x = self.denoise(problem, r, track)
        return HQSState(x, r, self.end(problem, track, x, residual))
