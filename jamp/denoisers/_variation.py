"""The proximal map of total variation."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, safe_sqrt, times
from jamp._numerics.convert import as_count
from jamp._numerics.types import LikeX, VarOfX
from jamp.denoisers._base import compiled
from jamp.denoisers._image import one_level, spread
from jamp.denoisers._threshold import Penalty


def _differences(x: Array) -> Array:
    ends = (jax.lax.slice_in_dim(x, -1, None, axis=axis) for axis in range(x.ndim))
    return jnp.stack([jnp.diff(x, axis=axis, append=end) for axis, end in enumerate(ends)])


def _divergence(field: Array) -> Array:
    """Minus the adjoint of `_differences`, for a field that is 0 at the far ends."""
    zero = jnp.zeros((), field.dtype)
    return sum((jnp.diff(part, axis=axis, prepend=zero) for axis, part in enumerate(field)), zero)


class TotalVariation(Penalty):
    """x minimises |x - r|^2 / 2 + cut sum |grad x|, over any number of axes, real or complex.

    cut is `weight * var`, which makes a solve minimise |y - A x|^2 / (2 noise_var) + weight TV(x),
    or `alpha * sqrt(var)`. With neither, alpha follows the contrast of r. It takes `steps` steps.
    Beck and Teboulle, Fast gradient-based algorithms for constrained total variation image
    denoising and deblurring problems, 2009.

    >>> TotalVariation(weight=1.0)(jnp.array([0.0, 0.0, 4.0, 4.0]), 1.0).round(2).tolist()
    [0.5, 0.5, 3.5, 3.5]
    """

    is_for_images: ClassVar[bool] = True

    steps: int = eqx.field(static=True, kw_only=True)
    adapts: bool = eqx.field(static=True, kw_only=True)

    def __init__(self, weight: Any = None, *, alpha: Any = None, steps: int = 100) -> None:
        self._set_cut(weight, alpha, 1.0)
        self.steps, self.adapts = as_count(steps, "steps"), weight is None and alpha is None

    @compiled
    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        r, var = one_level(r, var)
        cut = jnp.mean(self.cut(var))
        if self.adapts:  # the larger the noise's share of r, the harder it pays to cut
            share = jnp.minimum(ratio(var, spread(r), 1.0), 1)
            cut *= (0.7 if jnp.iscomplexobj(r) else 1.0) * share**0.17

        def descend(pair: tuple[Array, Array], count: Array) -> tuple[tuple[Array, Array], None]:
            field, ahead = pair
            new = ahead + _differences(r + _divergence(ahead)) / (4 * r.ndim)
            size = safe_sqrt(jnp.sum(abs2(new), axis=0))
            new = times(jnp.where(size > cut, ratio(cut, size), 1)[None], new)
            return (new, new + times(count / (count + 3), new - field)), None

        start, counts = 0 * _differences(r), jnp.arange(self.steps, dtype=var.dtype)
        (field, _), _ = jax.lax.scan(jax.checkpoint(descend), (start, start), counts)
        return r + _divergence(field)
