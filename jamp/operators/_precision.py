"""The number types in which an operator and its measurements are solved."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import PyTree

from jamp._numerics.arrays import complex_dtype, real_dtype
from jamp._numerics.convert import floating_dtype, to_device
from jamp.operators._base import Operator


def solve_dtype(
    A: Operator, given: np.dtype, asked: DTypeLike | None, expects_real: bool
) -> tuple[np.dtype, bool]:
    """The dtype of y in the solve, and whether x is real although that is complex."""
    complex_data = A.is_complex or given.kind == "c"
    if not jnp.issubdtype(given, jnp.inexact):  # labels and counts have no precision of their own
        stored = (leaf.dtype for leaf in jax.tree.leaves(A) if eqx.is_inexact_array(leaf))
        given = next(stored, np.dtype(float))
    precision, complex_x = real_dtype(floating_dtype(given)), complex_data and not expects_real
    if asked is not None:
        try:
            is_inexact = jnp.issubdtype(asked, jnp.inexact)
        except TypeError:
            is_inexact = False
        if not is_inexact:
            raise TypeError(f"dtype must be float or complex, not {asked!r}")
        complex_x = jnp.issubdtype(asked, jnp.complexfloating)
        if asked is not float and asked is not complex:
            precision = real_dtype(floating_dtype(asked))
    is_complex = complex_data or complex_x
    return complex_dtype(precision) if is_complex else precision, is_complex and not complex_x


def at_precision(A: Operator, dtype: np.dtype) -> Operator:
    def convert(leaf: PyTree) -> PyTree:
        if not eqx.is_inexact_array(leaf):
            return leaf
        return to_device(leaf, (complex_dtype if jnp.iscomplexobj(leaf) else real_dtype)(dtype))

    return jax.tree.map(convert, A)
