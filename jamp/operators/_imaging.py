"""Blur, downsampling and a receiver array's coils."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Inexact

from jamp._numerics.arrays import Shape, abs2, complex_dtype, times
from jamp._numerics.convert import as_floating, as_shape
from jamp._numerics.krylov import Product, solve_hermitian
from jamp._numerics.types import LikeX, LikeZ, Scalar, ShapeLike
from jamp.operators._base import Operator
from jamp.operators._sampling import Fourier

_BORDERS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "constant": "constant"}


class Convolution(Operator):
    """z = scipy.ndimage.convolve(x, kernel, mode=mode), for x of `shape`; circular by default.

    `mode` may also be "reflect", "mirror", "nearest" or "constant" (zeros); or "valid", for only
    the outputs that see no border, which is how a camera blurs.

    >>> (Convolution([1, 2, 3], 4) @ [0, 1, 0, 0]).round().astype(int).tolist()
    [1, 2, 3, 0]
    """

    kernel: Array
    size: Shape = eqx.field(static=True)
    mode: str = eqx.field(static=True)

    def __init__(self, kernel: Any, shape: ShapeLike, mode: str = "wrap") -> None:
        self.kernel, self.size, self.mode = (
            as_floating(kernel, "kernel"),
            as_shape(shape, "shape"),
            mode,
        )
        if mode not in ("wrap", "valid", *_BORDERS):
            raise ValueError(f"mode must be wrap, valid, {', '.join(_BORDERS)}; not {mode!r}")
        if self.kernel.ndim != len(self.size) or not self.kernel.size:
            raise ValueError(
                f"kernel has shape {self.kernel.shape}, but needs as many axes as {self.size}. "
                "Leave colour channels out of shape: they are the last axis of y"
            )
        if min(self.output_shape) < 1:
            raise ValueError(f"kernel of shape {self.kernel.shape} does not fit in {self.size}")

    @property
    def input_shape(self) -> Shape:
        return self.size

    @property
    def output_shape(self) -> Shape:
        lost = (taps - 1 if self.mode == "valid" else 0 for taps in self.kernel.shape)
        return tuple(size - less for size, less in zip(self.size, lost, strict=True))

    @property
    def is_complex(self) -> bool:
        return jnp.iscomplexobj(self.kernel)

    @property
    def is_local(self) -> bool:
        return True

    @property
    def is_periodic(self) -> bool:
        return self.mode == "wrap"

    def _circular(self, x: Array, adjoint: bool = False) -> Array:
        taps = np.indices(self.kernel.shape, sparse=True)
        places = tuple((k - k.size // 2) % size for k, size in zip(taps, x.shape, strict=True))
        dtype = complex_dtype(x.dtype) if self.is_complex else x.dtype
        spread = jnp.zeros(x.shape, dtype).at[places].add(self.kernel.astype(dtype))
        fft, ifft = (
            (jnp.fft.fftn, jnp.fft.ifftn) if dtype.kind == "c" else (jnp.fft.rfftn, jnp.fft.irfftn)
        )
        response = fft(spread)
        return ifft((response.conj() if adjoint else response) * fft(x.astype(dtype)), x.shape)

    @property
    def _margins(self) -> list[tuple[int, int]]:
        return [((taps - 1) // 2, taps // 2) for taps in self.kernel.shape]

    def _extended(self, x: Array) -> Array:
        return x if self.mode == "valid" else jnp.pad(x, self._margins, _BORDERS[self.mode])

    def forward(self, x: LikeX) -> LikeZ:
        if self.is_periodic:
            return self._circular(x)
        inside = (slice(before, -after or None) for before, after in self._margins)
        return self._circular(self._extended(x))[tuple(inside)]

    def adjoint(self, y: LikeZ) -> LikeX:
        if self.is_periodic:
            return self._circular(y, adjoint=True)
        wide = self._circular(jnp.pad(y, self._margins), adjoint=True)
        return jax.linear_transpose(self._extended, jax.ShapeDtypeStruct(self.size, wide.dtype))(
            wide
        )[0]


class Downsample(Operator):
    """z = x[::factor, ::factor], for x of `shape`; `factor` may be one for each axis.

    For super-resolution, compose it with a blur: `Downsample(2, shape) @ Convolution(k, shape)`.

    >>> (Downsample(2, 4) @ [1, 2, 3, 4]).tolist()
    [1.0, 3.0]
    """

    factors: Shape = eqx.field(static=True)
    size: Shape = eqx.field(static=True)

    def __init__(self, factor: ShapeLike, shape: ShapeLike) -> None:
        self.size, factors = as_shape(shape, "shape"), as_shape(factor, "factor")
        self.factors = factors if np.iterable(factor) else factors * len(self.size)
        if len(self.factors) != len(self.size) or max(np.subtract(self.factors, self.size)) > 0:
            raise ValueError(f"Downsample takes (factor, shape), and {factor} does not fit {shape}")

    @property
    def input_shape(self) -> Shape:
        return self.size

    @property
    def output_shape(self) -> Shape:
        return tuple(math.ceil(n / k) for n, k in zip(self.size, self.factors, strict=True))

    @property
    def is_complex(self) -> bool:
        return False

    @property
    def has_orthonormal_rows(self) -> bool:
        return True

    @property
    def is_local(self) -> bool:
        return True

    @property
    def is_periodic(self) -> bool:
        return not any(n % k for n, k in zip(self.size, self.factors, strict=True))

    def forward(self, x: LikeX) -> LikeZ:
        return jax.lax.slice(x, (0,) * x.ndim, x.shape, self.factors)

    def adjoint(self, y: LikeZ) -> LikeX:
        return jax.linear_transpose(self.forward, jax.ShapeDtypeStruct(self.size, y.dtype))(y)[0]


class MultiCoilFourier(Operator):
    """z[..., c] = `Fourier(shape, mask)` of maps[..., c] * x: parallel MRI, with the coils last.

    Pruessmann, Weiger, Scheidegger and Boesiger, SENSE: sensitivity encoding for fast MRI, 1999.

    >>> MultiCoilFourier(jnp.ones((4, 4, 2)), np.eye(4, dtype=bool)).output_shape
    (4, 2)
    """

    maps: Inexact[Array, "*n coils"]
    fourier: Fourier

    def __init__(self, maps: Any, mask: Any = None) -> None:
        self.maps = as_floating(maps, "maps")
        if self.maps.ndim < 2:
            raise ValueError("maps must have the shape of x, and one more last axis for the coils")
        self.fourier = Fourier(self.maps.shape[:-1], mask)

    @property
    def input_shape(self) -> Shape:
        return self.fourier.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.fourier.output_shape + self.maps.shape[-1:]

    @property
    def is_complex(self) -> bool:
        return True

    def _maps(self, like: Array) -> Array:
        return jnp.moveaxis(self.maps, -1, 0).astype(complex_dtype(like.dtype))

    def forward(self, x: LikeX) -> LikeZ:
        return jax.vmap(self.fourier.forward, 0, -1)(times(x[None], self._maps(x)))

    def adjoint(self, y: LikeZ) -> LikeX:
        return jnp.sum(self._maps(y).conj() * jax.vmap(self.fourier.adjoint, -1)(y), axis=0)

    def invert_gram(self, gram: Product, weight: Scalar | float, rhs: Array) -> Array | None:
        if self.fourier.mask is not None or self.is_wide:
            return None
        diagonal = jnp.sum(abs2(self._maps(rhs)), axis=0) + weight
        return solve_hermitian(gram, rhs, lambda b: times(1 / diagonal, b))
