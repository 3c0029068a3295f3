"""A shrinkage curve of any shape, for training."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._numerics.convert import as_floating
from jamp._numerics.types import LikeX, VarOfX
from jamp.denoisers._base import Denoiser, Posterior, observation

_REACH = 8.0  # in standard deviations; the gain is constant beyond
_START = np.array([-5, -5, -3.9, -2.4, -0.4, 2, 4.5, 6, 7, 7])


def _as_logits(logits: Any) -> Array:
    logits = as_floating(_START if logits is None else logits, "Shrinkage's logits")
    if logits.ndim != 1 or len(logits) < 3 or jnp.iscomplexobj(logits):
        raise ValueError("Shrinkage's logits must be a list of at least 3 real numbers")
    return logits


class Shrinkage(Denoiser):
    """x = r sigmoid(h(|r| / sqrt(var))), where h is a quadratic spline with coefficients `logits`.

    They are evenly spaced over 8 standard deviations, and by default suit a sparse x. The slope is
    continuous, so a gradient also sees how the Onsager term depends on them.
    Borgerding, Schniter and Rangan, AMP-inspired deep networks for sparse linear inverse
    problems, 2017.

    >>> Shrinkage([0.0, 0.0, 0.0])(jnp.array([-3.0, 0.5]), 1.0).tolist()
    [-1.5, 0.25]
    """

    is_separable: ClassVar[bool] = True

    logits: Array = eqx.field(default=None, converter=_as_logits)

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        return self.posterior(r, var).mean

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        r, var = observation(r, var)
        logits, last = self.logits.astype(var.dtype), len(self.logits) - 1
        place = jnp.minimum(safe_sqrt(ratio(abs2(r), var, _REACH**2 * 4)) * last / _REACH, last + 1)
        logit, rise = jnp.full_like(place, logits[0]), jnp.zeros_like(place)
        for k in range(last):  # a smooth step to each coefficient; the sum fuses, a lookup not
            u = jnp.clip(place - (k + 0.5), -1, 1)
            logit += (logits[k + 1] - logits[k]) * (0.5 + u - u * jnp.abs(u) / 2)
            rise += (logits[k + 1] - logits[k]) * (1 - jnp.abs(u))
        gain, rest = jax.nn.sigmoid(logit), jax.nn.sigmoid(-logit)
        # A complex number changes its gain along one of its two directions.
        turn = gain * rest * rise * place / (1 + jnp.iscomplexobj(r))
        score = -times(ratio(rest, var), r)
        return Posterior(times(gain, r), var * (gain + turn), score, ratio(rest - turn, var))
