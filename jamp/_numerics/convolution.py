"""A network's convolution, which stays fast backwards inside a loop."""

import functools

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jamp._numerics.devices import at_full_precision


def _convolved(image: Array, kernel: Array, stride: int, layouts: tuple[str, str, str]) -> Array:
    """With the operands and the result held in `layouts` on the way."""
    lhs, rhs, out = layouts
    plain = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding="SAME",
        dimension_numbers=layouts,
    )
    result = at_full_precision(
        plain,
        image[None].transpose(["NHWC".index(axis) for axis in lhs]),
        kernel.astype(image.dtype).transpose(["HWIO".index(axis) for axis in rhs]),
    )
    return result.squeeze(out.index("N"))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def convolve(image: Array, kernel: Array, stride: int = 1) -> Array:
    """(H, W, inputs), padded by zeros, under a kernel of (h, w, inputs, outputs)."""
    return _convolved(image, kernel, stride, ("NHWC", "HWIO", "NHWC"))


@functools.partial(convolve.defjvp, symbolic_zeros=True)
def _convolve_jvp(
    stride: int,
    primals: tuple[Array, Array],
    tangents: tuple[Array | SymbolicZero, Array | SymbolicZero],
) -> tuple[Array, Array]:
    """In a loop, XLA's CPU backend is 35 times slower in any layout but that of `convolve`. These
    layouts turn into it when they are transposed."""
    (image, kernel), (d_image, d_kernel) = primals, tangents
    terms = [
        _convolved(lhs, rhs, stride, layouts)
        for lhs, rhs, layouts in (
            (d_image, kernel, ("NHWC", "HWOI", "NHWC")),
            (image, d_kernel, ("CHWN", "IHWO", "HWNC")),
        )
        if not isinstance(lhs, SymbolicZero) and not isinstance(rhs, SymbolicZero)
    ]
    return convolve(image, kernel, stride), sum(terms[1:], terms[0])
