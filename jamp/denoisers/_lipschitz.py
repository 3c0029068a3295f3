"""A network that cannot expand differences, and a measure of how far any denoiser does."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, energy, matmul, ratio, times
from jamp._numerics.convert import as_count, as_floating, as_key
from jamp._parameters import POSITIVE
from jamp.denoisers._adapters import NumPy
from jamp.denoisers._base import Denoiser, DenoiserLike, as_denoiser
from jamp.denoisers._image import ImageDenoiser

_SIDE = 5
_FREQUENCIES = 64
_STRIDE = 1.9  # under 2, so that each layer is an average of the identity and a non-expansion
_PACE = 10.0  # of the thresholds' logarithms, as in `learn`


def normalised(kernels: Array) -> Array:
    """Filters of (side, side, count), with sums of 0 and a joint operator norm of at most 1.

    The squared norm is the peak over frequency of the sum of their squared responses. That is a
    trigonometric polynomial, so its peak lies within a known factor of its largest on a grid.
    """
    kernels -= jnp.mean(kernels, (0, 1), keepdims=True)
    power = jnp.sum(abs2(jnp.fft.rfft2(kernels, (_FREQUENCIES,) * 2, (0, 1))), -1)
    margin = math.cos(math.pi * (len(kernels) - 1) / _FREQUENCIES)
    return kernels * margin * jax.lax.rsqrt(jnp.max(power) + jnp.finfo(kernels.dtype).tiny)


def _filtered(image: Array, kernels: Array) -> Array:
    """Wherever the filters fit inside the image."""
    h, w = (size - _SIDE + 1 for size in image.shape)
    patches = [image[i : i + h, j : j + w] for i in range(_SIDE) for j in range(_SIDE)]
    return matmul(kernels.reshape(_SIDE**2, -1).T, jnp.stack(patches).reshape(_SIDE**2, -1))


class Lipschitz(ImageDenoiser):
    """A network for `learn.fit` with |d(a) - d(b)| <= `bound` |a - b|, whatever its weights.

    Each of `layers` steps is x -= 1.9 W^T c tanh(W x / c), for `width` filters W that are scaled
    to an operator norm of 1 at any image size, and thresholds c. The result is times `bound`, so
    one under 1 also dims the image. docs/learned-denoisers.md says what then converges.
    Ryu and others, Plug-and-play methods provably converge with properly trained denoisers, 2019.
    Meunier and others, A dynamical system perspective for Lipschitz neural networks, 2022.

    >>> d, r = Lipschitz(jax.random.key(0)), jax.random.normal(jax.random.key(1), (16, 16))
    >>> bool(jnp.linalg.norm(d(r, 1.0) - d(-r, 1.0)) <= jnp.linalg.norm(2 * r))
    True
    """

    kernels: Array
    log_cuts: Array
    bound: float = eqx.field(static=True)

    def __init__(self, key: Array, layers: int = 6, width: int = 24, *, bound: float = 1.0) -> None:
        if not 0 < bound <= 1:
            raise ValueError(f"bound must be above 0 and at most 1, not {bound}")
        layers, width = as_count(layers, "layers"), as_count(width, "width")
        shape = (layers, _SIDE, _SIDE, width)
        self.kernels = 0.03 * jax.random.normal(as_key(key), shape, jnp.float32)
        self.log_cuts = jnp.full((layers, width), math.log(0.05) / _PACE, jnp.float32)
        self.bound = float(bound)

    def _centre(self, mean: Array, deviation: Array) -> Array:
        """Layers pass an offset as it is, but one that a bound under 1 missed would break it."""
        return mean if self.bound == 1 else 0 * mean

    def _denoise(self, image: Array) -> Array:
        if min(image.shape) < _SIDE:
            raise ValueError(f"Lipschitz needs sides of at least {_SIDE}, not {image.shape}")

        def layer(x: Array, weights: tuple[Array, Array]) -> tuple[Array, None]:
            kernels, log_cuts = (v.astype(x.dtype) for v in weights)
            kernels, cuts = normalised(kernels), jnp.exp(_PACE * log_cuts)[:, None]
            features, transposed = jax.vjp(lambda x: _filtered(x, kernels), x)
            return x - _STRIDE * transposed(cuts * jnp.tanh(features / cuts))[0], None

        return self.bound * jax.lax.scan(layer, image, (self.kernels, self.log_cuts))[0]


def lipschitz_constant(
    denoiser: DenoiserLike, r: Any, var: Any, *, of_residual: bool = False, steps: int = 40
) -> Array:
    """The most that `denoiser` stretches a change of r, or that r - denoiser(r) does.

    It is |d(r + e) - d(r)| / |e| for the worst e of norm sqrt(var) that `steps` of power iteration
    find, so the constant over all inputs is at least this.

    >>> round(float(lipschitz_constant(lambda r, var: r * jnp.arange(4.0), jnp.ones(4), 1.0)), 3)
    3.0
    """
    r, var = as_floating(r, "r"), POSITIVE.checked(as_floating(var, "var"), "var")
    return _stretch(as_denoiser(denoiser), r, var, bool(of_residual), as_count(steps, "steps"))


@eqx.filter_jit
def _stretch(denoiser: Denoiser, r: Array, var: Array, of_residual: bool, steps: int) -> Array:
    def mapped(r: Array) -> Array:
        return denoiser(r, var) - r if of_residual else denoiser(r, var)

    # Without a derivative, the Jacobian is taken for its own transpose.
    here, transposed = (
        (mapped(r), lambda v: (v,)) if isinstance(denoiser, NumPy) else jax.vjp(mapped, r)
    )
    length = jnp.sqrt(jnp.mean(var)).astype(r.real.dtype)

    def pushed(direction: Array, _: None) -> tuple[Array, Array]:
        moved = r + times(ratio(length, jnp.sqrt(energy(direction))), direction)
        response = mapped(moved) - here
        return transposed(response.conj())[0].conj(), ratio(energy(response), energy(moved - r))

    probe = jax.random.normal(jax.random.key(0), r.shape, r.dtype)
    return jnp.sqrt(jnp.max(jax.lax.scan(pushed, probe, length=steps)[1]))
