"""Regularisation by denoising."""

from typing import ClassVar, NamedTuple

from jamp._numerics.messages import Belief
from jamp._numerics.types import Scalar
from jamp.solvers._problem import Problem
from jamp.solvers._state import X
from jamp.solvers.pnp._base import PlugAndPlay
from jamp.solvers.pnp._schedule import Track


class REDState(NamedTuple):
    x: X
    denoised: X
    track: Track

    @property
    def r(self) -> X:
        return self.x


class RED(PlugAndPlay[REDState]):
    """Regularisation by denoising, by its fixed-point iteration: x = prox(denoise(x)).

    That point balances the data term against strength (x - denoise(x)) / level.
    Romano, Elad and Milanfar, The little engine that could: regularization by denoising, 2017.

    >>> import jamp
    >>> noise = jamp.likelihoods.Gaussian(1.0)
    >>> solver = RED(1.0, level=1.0)
    >>> jamp.solve([[1.0]], [3], lambda r, var: r / 2, noise, solver).x.round(2).tolist()
    [2.0]
    """

    default_strength: ClassVar[float] = 0.3
    ageing: ClassVar[float] = 0.3

    def init(self, problem: Problem, largest: Scalar, start: Belief) -> REDState:
        return REDState(start.mean, start.mean, self.first_track(problem, largest, start))

    def step(self, problem: Problem, largest: Scalar, state: REDState, damping: Scalar) -> REDState:
        data, track = self.begin(problem, largest, state.track)
        x, residual = data.prox(state.denoised, near=state.x)
        denoised = self.denoise(problem, x, track)
        return REDState(x, denoised, self.end(problem, track, x, residual))
