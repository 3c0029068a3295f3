"""The check for operators."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jamp._numerics.arrays import abs2, times
from jamp.operators import Operator, as_operator
from jamp.testing._claims import agree, normal, require


def check_operator(A: Any) -> None:
    """Shapes, linearity, the adjoint, what it declares of itself, and `ridge`, on real and complex
    input and under `jit`, `vmap` and `grad`."""
    A = as_operator(A)
    for dtype in (float, complex):
        inputs = normal(0, (2, *A.input_shape), dtype), normal(1, A.output_shape, dtype)
        (x, y), found = jax.device_get((inputs, _operator_products(A, *inputs)))
        z = found["images"]
        require(z.shape[1:] == A.output_shape, "forward gives output_shape")
        require(found["back"].shape == A.input_shape, "adjoint gives input_shape")
        require(np.isfinite(z), "forward is finite")
        require(np.iscomplexobj(z) == (A.is_complex or dtype is complex), "is_complex is right")
        agree(found["mixed"], z[0] + found["factor"] * z[1], "forward is linear")
        size = np.linalg.norm(z[0]) * np.linalg.norm(y) / np.sqrt(y.size)
        agree(np.vdot(found["back"], x[0]), np.vdot(y, z[0]), "<x, A^H y> = <A x, y>", size=size)
        pulled = found["back"] if dtype is complex else found["back"].real
        agree(found["gradient"].conj(), pulled, "adjoint is the derivative of forward")
        agree(found["pull"], found["push"], "ridge minimises |y - A x|^2 + weight |x|^2", 1e-2)
        agree(found["residual"], found["misfit"], "ridge returns y - A x", size=y)
        if A.has_orthonormal_rows:
            agree(found["round trip"], y, "A A^H = I, as has_orthonormal_rows declares")
        if A.has_flat_entries:
            sizes = found["column image"]
            agree(
                sizes, np.full_like(sizes, found["row image"].mean()), "has_flat_entries is right"
            )
        if A.has_squares:
            agree(found["column"], found["column image"], "squared gives the squared entries")
            agree(found["row"], found["row image"], "squared_adjoint is the transpose of squared")


@eqx.filter_jit
def _operator_products(A: Operator, x: Array, y: Array) -> dict[str, ArrayLike]:
    factor, images = -2j if jnp.iscomplexobj(x) else -2.0, jax.vmap(A.forward)(x)
    y = y.astype(images.dtype)
    back, weight = A.adjoint(y), jnp.sum(abs2(images)) / jnp.sum(abs2(x))
    ridge = A.ridge(y, weight)
    found: dict[str, ArrayLike] = {
        "images": images,
        "factor": factor,
        "mixed": A.forward(x[0] + factor * x[1]),
        "back": back,
        "gradient": jax.grad(lambda v: jnp.sum(y.conj() * A.forward(v)).real)(x[0]),
        "round trip": A.forward(back),
        "pull": A.adjoint(y - A.forward(ridge.x)),
        "push": times(weight, ridge.x),
        "residual": ridge.residual,
        "misfit": y - A.forward(ridge.x),
    }
    u, v = (jnp.zeros_like(w.real).at[tuple(n // 3 for n in w.shape)].set(1) for w in (x[0], y))
    found |= {"column image": abs2(A.forward(u)), "row image": abs2(A.adjoint(v))}
    if A.has_squares:
        found |= {"column": A.squared(u), "row": A.squared_adjoint(v)}
    return found
