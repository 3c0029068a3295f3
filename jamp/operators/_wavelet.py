"""Orthonormal wavelet transforms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pywt
from jax import Array

from jamp._numerics.arrays import Shape
from jamp._numerics.convert import as_count, as_shape
from jamp._numerics.types import LikeX, LikeZ, ShapeLike
from jamp.operators._base import Operator

Taps = tuple[float, ...]


def _analysis_step(x: Array, low: Taps, high: Taps) -> Array:
    """One level along the first axis: the averages, an unpaired last sample, then the details."""
    even, count = len(x) // 2 * 2, len(low)
    if not even:
        return x
    padded = jnp.pad(x[:even], [(count // 2 - 1,) * 2] + [(0, 0)] * (x.ndim - 1), mode="wrap")
    phases = padded.reshape(-1, 2, *x.shape[1:])
    shifts = [phases[k // 2 : k // 2 + even // 2, k % 2] for k in range(count)]
    averages, details = (
        sum(tap * shift for tap, shift in zip(taps[::-1], shifts, strict=True))
        for taps in (low, high)
    )
    return jnp.concatenate([jnp.asarray(averages), x[even:], jnp.asarray(details)])


class Wavelet(Operator):
    """z = the wavelet coefficients of x, in x's shape with the coarsest first. `.H` inverts it.

    `wavelet` is PyWavelets' name for an orthogonal family. Borders are periodic, and where every
    size halves evenly z is `pywt.coeffs_to_array(pywt.wavedecn(x, mode="periodization"))[0]`. An
    odd sample passes on to the next level. For an image that is sparse in z, solve with `A @ W.H`.

    >>> (Wavelet(4, "haar") @ [1, 1, 1, 1]).round(3).tolist()
    [2.0, 0.0, 0.0, 0.0]
    """

    size: Shape = eqx.field(static=True)
    filters: tuple[Taps, Taps] = eqx.field(static=True)
    levels: int = eqx.field(static=True)

    def __init__(self, shape: ShapeLike, wavelet: str = "db4", levels: int | None = None) -> None:
        self.size = as_shape(shape, "shape")
        families = ("haar", "db", "sym", "coif")
        if wavelet not in [name for family in families for name in pywt.wavelist(family)]:
            raise ValueError(
                f"wavelet must be orthogonal, such as haar, db4, sym8 or coif2; not {wavelet!r}"
            )
        bank = pywt.Wavelet(wavelet)
        self.filters = (tuple(bank.dec_lo), tuple(bank.dec_hi))
        deepest = max(pywt.dwtn_max_level([n for n in self.size if n > 1] or [1], bank), 1)
        self.levels = deepest if levels is None else as_count(levels, "levels")

    @property
    def input_shape(self) -> Shape:
        return self.size

    @property
    def output_shape(self) -> Shape:
        return self.size

    @property
    def is_complex(self) -> bool:
        return False

    @property
    def has_orthonormal_rows(self) -> bool:
        return True

    def forward(self, x: LikeX) -> LikeZ:
        for level in range(self.levels):
            corner = tuple(slice(-(-size // 2**level)) for size in self.size)
            block = x[corner]
            for _ in self.size:
                block = jnp.moveaxis(_analysis_step(block, *self.filters), 0, -1)
            x = jax.lax.dynamic_update_slice(x, block, (0,) * x.ndim)
        return x

    def adjoint(self, y: LikeZ) -> LikeX:
        return jax.linear_transpose(self.forward, y)(y)[0]
