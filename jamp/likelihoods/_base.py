"""What every likelihood provides."""

import abc
from collections.abc import Collection

from jax import Array

from jamp._parameters import Parametric
from jamp.denoisers import Posterior


class Likelihood(Parametric):
    """A law for y given z, entry by entry. Every method takes z ~ N(p, var) beforehand."""

    @abc.abstractmethod
    def posterior(self, y: Array, p: Array, var: Array) -> Posterior:
        """The exact moments of z given y. The score is GAMP's g_out."""

    @abc.abstractmethod
    def log_evidence(self, y: Array, p: Array, var: Array) -> Array:
        """The log density of y, entry by entry."""

    @abc.abstractmethod
    def sample(self, key: Array, z: Array) -> Array:
        """A draw of y."""

    def em_start(self, power: Array) -> dict[str, Array]:
        """A start for each learned parameter, for z of mean square `power`."""
        return {}

    def em_update(
        self, y: Array, p: Array, var: Array, observed: Array, names: Collection[str]
    ) -> dict[str, Array]:
        """New values of the parameters `names` that raise the evidence of y where `observed`."""
        return {}
