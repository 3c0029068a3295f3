"""What every prior provides."""

import abc
from collections.abc import Collection
from typing import Any

from jax import Array

from jamp._numerics.arrays import Shape
from jamp._parameters import Parametric
from jamp.denoisers import Denoiser, Posterior


class Prior(Denoiser, Parametric):
    """A law for each entry of x. Every method takes r = x + N(0, var), circular if r is complex."""

    def __call__(self, r: Array, var: Array) -> Array:
        return self.posterior(r, var).mean

    @abc.abstractmethod
    def posterior(self, r: Array, var: Array, *, key: Array | None = None) -> Posterior:
        """The exact moments of x given r, entry by entry."""

    @abc.abstractmethod
    def log_evidence(self, r: Array, var: Array) -> Array:
        """The log density of r, entry by entry."""

    @abc.abstractmethod
    def sample(self, key: Array, shape: Shape, dtype: Any = None) -> Array:
        """Independent draws of x; real unless `dtype` or a parameter is complex."""

    def moments(self, dtype: Any) -> tuple[Array, Array] | None:
        """The mean and variance of x, if they are known. Solvers start from them."""
        return None

    def inclusion(self, r: Array, var: Array) -> Array | None:
        """The probability that each entry is not zero, if the prior is sparse."""
        return None

    def em_start(self, power: Array, rate: Array) -> dict[str, Array]:
        """A start for each learned parameter, for x of mean square `power` in which the
        measurements could locate a fraction `rate` of the entries."""
        return {}

    def em_update(self, r: Array, var: Array, names: Collection[str]) -> dict[str, Array]:
        """New values of the parameters `names` that raise the evidence of r."""
        return {}
