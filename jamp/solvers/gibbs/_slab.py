"""The sampler's prior on the variance of each entry that is not zero.

Each has one of a few levels. Given variances are the levels. Otherwise those are powers of 4, and
the levels in use gather round a centre that is sampled too, so that none can collapse.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact, Int

from jamp._numerics.types import Scalar
from jamp.solvers.gibbs._design import usual_energies
from jamp.solvers.gibbs._support import EMPTY

_LEVELS = np.arange(-21, 7)  # the energy that an entry gives y, over that of y, is 4 to this power
_WIDTHS = np.array([0.5, 1.2, 3.0])  # of the levels in use
_STRAY = 0.03  # the share of entries that may have any level, as an intercept does


class Slab(NamedTuple):
    """Entry j at level l is N(means[l, j], variances[l, j])."""

    means: Inexact[Array, "levels N"]
    variances: Float[Array, "levels N"]
    log_weights: Float[Array, "levels N"]  # normalised for each entry


class Levels(NamedTuple):
    """A hypothesis is a centre, a width, and whether the entries are alike in x or in what they
    give y. The second does not depend on the units of A's columns; the evidence chooses."""

    means: Inexact[Array, " N"]
    variances: Float[Array, "levels N"]
    shifts: Float[Array, "2 N"]  # of each entry's levels, if the entries are alike in y, and in x

    @classmethod
    def of(cls, energies: Float[Array, " N"], y_energy: Scalar, means: Array) -> "Levels":
        usual, least = usual_energies(energies)
        energies = jnp.where(energies > 0, energies, usual)
        shifts = jnp.log2(jnp.stack([jnp.minimum(energies / least, 1), energies / usual])) / 2
        shares = jnp.asarray(4.0**_LEVELS, energies.dtype)
        return cls(means, y_energy * shares[:, None] / energies[None], shifts)

    def drawn(
        self, key: Array, atoms: Int[Array, " K"], levels: Int[Array, " K"], noise_share: Scalar
    ) -> tuple[Slab, Scalar]:
        """The slab under a hypothesis that is drawn given the levels in use; and their log
        probability. No centre lies under the noise, whose share of y in one entry is given."""
        dtype, count = self.variances.dtype, len(_LEVELS)
        grid = np.stack(np.meshgrid(np.arange(count), _WIDTHS, [0, 1])).reshape(3, -1)
        hypotheses, places = jnp.asarray(grid.T, dtype), jnp.arange(count, dtype=dtype)[:, None]
        lowest = jnp.minimum(jnp.log2(noise_share) / 2 - _LEVELS[0].item(), count - 1)

        def log_weights(hypothesis: Array, shifts: Array) -> Array:
            centre, width, is_alike_in_x = hypothesis
            shifts = jnp.where(is_alike_in_x, shifts[1], shifts[0])[None]
            usual = jax.nn.softmax(-(((places - centre - shifts) / width) ** 2) / 2, axis=0)
            # Under a weak column, a stray that the noise could hide would be huge.
            may_stray = places >= lowest + jnp.clip(-2 * shifts, 0, 4)
            return jnp.log((1 - _STRAY) * usual + jnp.where(may_stray, _STRAY / count, 1e-30))

        tables = jax.vmap(log_weights, (0, None))(hypotheses, self.shifts[:, atoms])
        used = jnp.where(atoms[None] != EMPTY, tables[:, levels, jnp.arange(len(atoms))], 0)
        scores = jnp.where(hypotheses[:, 0] >= lowest, jnp.sum(used, axis=1), -jnp.inf)
        chosen = log_weights(hypotheses[jax.random.categorical(key, scores)], self.shifts)
        return Slab(
            jnp.broadcast_to(self.means, chosen.shape), self.variances, chosen
        ), jax.nn.logsumexp(scores)
