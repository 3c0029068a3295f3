"""What BiG-AMP carries from step to step, and how it sets its step size."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import energy, inner, ratio, resolution, safe_sqrt
from jamp._parameters import Values

ALIGN_EVERY = 10
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 0.3, 0.02, 0.5


class Factor(NamedTuple):
    """Its prior sees r = factor + N(0, r_var). `anchor` follows the mean with a delay."""

    mean: Array
    var: Array
    anchor: Array
    r_var: Array
    learned: Values


class Pace(NamedTuple):
    """The next step size, and how the run is going. Sizes are means over the observed entries."""

    damping: Array
    move: Array  # of the product in the last step, had it been undamped
    error: Array  # of the product, as the run believes
    aligned_error: Array  # that, when the factors were last aligned
    residual: Array
    steps: Array

    @classmethod
    def start(cls, z: Array) -> "Pace":
        one = jnp.ones((), z.real.dtype)
        return cls(_FIRST_DAMPING * one, jnp.zeros_like(z), one, one, one, jnp.int32(0))

    def is_jump(self, move: Array, error: Array, count: Array) -> Array:
        """Whether a step sped up, and went further than the product's error explains."""
        limit = 4 * jnp.maximum(count * error / self.damping**2, energy(self.move))
        return ~(energy(move) < limit) & (self.damping > _LEAST_DAMPING) & (self.steps > 0)

    def retry(self) -> "Pace":
        return self._replace(damping=jnp.maximum(self.damping / 2, _LEAST_DAMPING))

    def after(
        self, move: Array, error: Array, misfit: Array, count: Array, is_busy: Array
    ) -> "Pace":
        """Shorten the step when the run swings. It has settled once a step is a hundredth of the
        error at the default `tol`, unless that still falls or the run `is_busy`."""
        change, rounding = energy(move) / count, 16 * resolution(error.dtype) / self.damping**2
        is_busy |= error < (1 - 0.01 * self.damping) * self.error
        residual = jnp.where(is_busy, 1, 0.01 * safe_sqrt(ratio(change - rounding, error)))
        residual = jnp.minimum(residual, 10 * safe_sqrt(error + change + misfit))  # without noise
        swings = (inner(move, self.move) < 0) & (self.steps % ALIGN_EVERY > 1)  # not from aligning
        damping = self.damping * jnp.where(swings, 0.7, 1.03)
        damping = jnp.clip(damping, _LEAST_DAMPING, _MOST_DAMPING)
        return Pace(damping, move, error, self.aligned_error, residual, self.steps + 1)


class State(NamedTuple):
    """z is the product at the entries. The likelihood gives its score s and curvature s_var."""

    left: Factor
    right: Factor
    z: Array
    s: Array
    s_var: Array
    learned: Values
    evidence: Array  # the mean log density of an entry, as the others predict it
    pace: Pace
