"""The sampler's prior on which entries are not zero."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from scipy.special import gammaln

from jamp._numerics.types import Count, Scalar

_CLUSTERED = 0.05  # the prior probability that neighbours go together


class Independent(NamedTuple):
    """Under a given rate."""

    log_odds: Float[Array, " N"]

    def log_probability(self, is_on: Bool[Array, " N"]) -> Scalar:
        return jnp.sum(jnp.where(is_on, self.log_odds, 0))

    def log_odds_of_adding(self, is_on: Bool[Array, " N"]) -> Float[Array, " N"]:
        return self.log_odds


class ByRuns(NamedTuple):
    """Under a learned rate, k entries have the probability 1 / (k + 1).

    They lie anywhere, or they cluster: then each number of runs from 1 to k is as likely. Under a
    blur, a few spikes can pass for a run of many, and only this prior keeps both in view.
    """

    table: Float[Array, "counts runs"]  # the log probability of one such support

    @classmethod
    def of(cls, size: int, slots: int, may_cluster: bool, dtype: np.dtype) -> "ByRuns":
        return cls(jnp.asarray(_table(size, slots, _CLUSTERED * may_cluster), dtype))

    def log_probability(self, is_on: Bool[Array, " N"]) -> Scalar:
        return self.table[_count_and_runs(is_on)]

    def log_odds_of_adding(self, is_on: Bool[Array, " N"]) -> Float[Array, " N"]:
        count, runs = _count_and_runs(is_on)
        begins, extends, joins = (self.table[count + 1, runs + k] for k in (1, 0, -1))
        before, after = jnp.pad(is_on[:-1], (1, 0)), jnp.pad(is_on[1:], (0, 1))
        added = jnp.where(before & after, joins, jnp.where(before | after, extends, begins))
        return added - self.table[count, runs]


def _count_and_runs(is_on: Bool[Array, " N"]) -> tuple[Count, Count]:
    count = jnp.sum(is_on, dtype=jnp.int32)
    return count, count - jnp.sum(is_on[1:] & is_on[:-1], dtype=jnp.int32)


@functools.cache
def _table(size: int, slots: int, clustered: float) -> np.ndarray:
    def log_choose(n: np.ndarray | int, k: np.ndarray) -> np.ndarray:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    counts = np.arange(slots + 1)[:, None]
    most_runs = np.maximum(np.minimum(counts, size - counts + 1), 1)
    runs, entries = np.clip(counts.T, 1, most_runs), np.maximum(counts, 1)
    ways = log_choose(entries - 1, runs - 1) + log_choose(size - entries + 1, runs)
    in_runs = np.where(counts > 0, -np.log(most_runs) - ways, 0)
    with np.errstate(divide="ignore"):
        either = np.log([1 - clustered, clustered])
    return np.logaddexp(either[0] - log_choose(size, counts), either[1] + in_runs) - np.log1p(
        counts
    )
