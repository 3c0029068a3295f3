"""Whether the blur in an image wraps round its borders, as a circular convolution's does."""

import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, ratio, resolution
from jamp.solvers._image_noise import LEAST_SIDE
from jamp.solvers._problem import Problem

_TORN = 1.5


def _jumps(image: Array, axis: int) -> tuple[Array, Array, Array]:
    """Mean squares between lines: at the seam where the image wraps round, the largest of the
    others, and the largest over a long way across it."""
    lines, reach = jnp.moveaxis(image, axis, 0), image.shape[axis] // 8

    def profile(distance: int) -> Array:
        squares = abs2(lines - jnp.roll(lines, distance, 0)).reshape(len(lines), -1)
        return jnp.roll(jnp.mean(squares, 1), reach - distance // 2)

    near = profile(1)
    return near[reach], jnp.max(near.at[reach].set(0)), jnp.max(profile(reach)[: 2 * reach])


def is_torn(problem: Problem) -> Array:
    """Whether A is a circular blur, but y jumps from edge to edge more sharply than that blur
    would let it. Deblurring would spread the jump over the whole image."""
    A, y = problem.A, jax.lax.stop_gradient(problem.y)
    wraps = A.inner.is_local and A.is_periodic
    if not (wraps and y.ndim > 1 and min(y.shape) >= LEAST_SIDE):
        return jnp.array(False)
    found = []
    for axis, size in enumerate(A.input_shape):
        edge = A.forward((jnp.indices(A.input_shape)[axis] < size // 2).astype(y.dtype))
        sharpest = jnp.max(abs2(edge - jnp.roll(edge, 1, axis)))
        sharpness = ratio(sharpest, _jumps(edge, axis)[2], 1.0)
        seam, inside, across = _jumps(y, axis)
        found.append(seam > _TORN * (inside + sharpness * across) + resolution(y.dtype))
    return jnp.any(jnp.stack(found))
