"""The dot-product test of an adjoint that a user wrote."""

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import Shape
from jamp._numerics.batching import is_traced

if TYPE_CHECKING:
    from jamp.operators._base import Operator

_ADJOINT_TOLERANCE = 2e-3


def require_true_adjoint(A: "Operator") -> None:
    """Raise unless <A x, y> = <x, A^H y> on random vectors. Inside a trace there is no telling."""
    rng = np.random.default_rng(0)

    def draw(shape: Shape) -> Array:
        real, imaginary = rng.standard_normal((2, *shape))
        return jnp.asarray(real + 1j * imaginary if A.is_complex else real)

    def checked(result: Array, shape: Shape, name: str) -> np.ndarray:
        if jnp.shape(result) != shape:
            raise ValueError(f"the operator's {name} gives shape {jnp.shape(result)}, not {shape}")
        return np.asarray(result, complex)

    x = draw(A.input_shape)
    if is_traced(image := A.forward(x)):
        return
    z = checked(image, A.output_shape, "forward")
    for probe in (image / float(np.abs(z).max() or 1), draw(A.output_shape), draw(A.output_shape)):
        back, y = checked(A.adjoint(probe), A.input_shape, "adjoint"), np.asarray(probe, complex)
        forward, adjoint = np.vdot(y, z), np.vdot(back, np.asarray(x, complex))
        typical = np.linalg.norm(z) * np.linalg.norm(y) / math.sqrt(z.size)
        agree = abs(forward - adjoint) <= _ADJOINT_TOLERANCE * max(typical, abs(forward))
        if np.isfinite(forward) and not agree:
            raise ValueError(
                f"the adjoint is wrong: <A x, y> is {np.real_if_close(forward):.4g}, but "
                f"<x, A^H y> is {np.real_if_close(adjoint):.4g}. Check its scale and conjugation, "
                "or let operators.Function derive it"
            )
