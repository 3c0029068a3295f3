"""Tests of an operator's kind, and of whether the data fit its boundary."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import abs2, ratio, resolution
from jamp._numerics.batching import is_traced
from jamp._numerics.types import Flag, LikeZ
from jamp.operators._base import Operator
from jamp.operators._views import Weighted

LEAST_SIDE = 16
"""The least side of an image whose statistics are reliable."""

_SEAM_MARGIN = 1.5


def is_blur(A: Operator) -> bool:
    return A.is_local and 2 * A.shape[0] > A.shape[1]


def mixes_pixels(A: Operator) -> bool:
    """Whether A acts like a random matrix: it has the same gain on a flat image as on noise, and
    spreads a point widely. True for a traced matrix."""
    if A.is_local:
        return False
    noise = np.random.default_rng(0).standard_normal(A.input_shape)
    with jax.ensure_compile_time_eval():
        inputs = np.stack([noise, np.ones_like(noise), noise == noise.max()])
        images = jax.vmap(A.forward)(jnp.asarray(inputs, float))
    if is_traced(images):
        return A.is_explicit
    usual, flat, point = np.abs(np.asarray(images, complex)) ** 2
    is_even = usual.sum() / 2 < flat.sum() < 2 * usual.sum()
    is_spread = point.sum() ** 2 > 0.1 * point.size * np.sum(point**2)
    return bool((is_even or A.is_explicit) and is_spread)


def violates_periodic_boundary(A: Weighted, y: LikeZ) -> Flag:
    """Whether A is a circular blur, but y jumps from edge to edge more sharply than that blur
    would let it. Deblurring would spread the jump over the whole image."""
    y = jax.lax.stop_gradient(y)
    wraps = A.inner.is_local and A.is_periodic
    if not (wraps and y.ndim > 1 and min(y.shape) >= LEAST_SIDE):
        return jnp.array(False)
    found = []
    for axis, size in enumerate(A.input_shape):
        edge = A.forward((jnp.indices(A.input_shape)[axis] < size // 2).astype(y.dtype))
        sharpest = jnp.max(abs2(edge - jnp.roll(edge, 1, axis)))
        sharpness = ratio(sharpest, _mean_square_jumps(edge, axis)[2], 1.0)
        seam, inside, across = _mean_square_jumps(y, axis)
        found.append(seam > _SEAM_MARGIN * (inside + sharpness * across) + resolution(y.dtype))
    return jnp.any(jnp.stack(found))


def _mean_square_jumps(image: Array, axis: int) -> tuple[Array, Array, Array]:
    """Mean square differences between lines: at the seam where the image wraps round, the largest
    elsewhere, and the largest between distant lines across the seam."""
    lines, reach = jnp.moveaxis(image, axis, 0), image.shape[axis] // 8

    def profile(distance: int) -> Array:
        squares = abs2(lines - jnp.roll(lines, distance, 0)).reshape(len(lines), -1)
        return jnp.roll(jnp.mean(squares, 1), reach - distance // 2)

    near = profile(1)
    return near[reach], jnp.max(near.at[reach].set(0)), jnp.max(profile(reach)[: 2 * reach])
