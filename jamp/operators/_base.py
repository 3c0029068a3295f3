"""What every operator provides, and the adjoint and product of operators."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, overload

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Inexact

from jamp._numerics.arrays import Shape, complex_dtype, times
from jamp._numerics.convert import as_floating
from jamp._numerics.krylov import Product, conjugate_gradient, solve_hermitian
from jamp._numerics.types import LikeX, LikeZ, RealLikeX, RealLikeZ, Scalar
from jamp.operators._adjoint_check import require_true_adjoint


class Ridge(NamedTuple):
    """The result of a regularised solve: x, and y - A x."""

    x: LikeX
    residual: LikeZ


class Operator(eqx.Module):
    """A linear map. `A @ x` applies it, `A.H` is its adjoint, and `A @ B` composes.

    A subclass gives the two shapes, `is_complex`, `forward` and `adjoint`. The rest is optional,
    and makes solvers faster or more exact. An instance made outside `jit` has its adjoint checked.
    """

    __array_ufunc__ = None  # so that `array @ operator` is refused instead of broadcast

    def __check_init__(self) -> None:
        if not type(self).adjoint.__module__.startswith("jamp."):
            require_true_adjoint(self)

    @property
    @abc.abstractmethod
    def input_shape(self) -> Shape: ...

    @property
    @abc.abstractmethod
    def output_shape(self) -> Shape: ...

    @property
    @abc.abstractmethod
    def is_complex(self) -> bool:
        """Whether a real input can give a complex output."""

    @abc.abstractmethod
    def forward(self, x: LikeX) -> LikeZ:
        """A x, for real or complex x of `input_shape`."""

    @abc.abstractmethod
    def adjoint(self, y: LikeZ) -> LikeX:
        """A^H y, for real or complex y of `output_shape`."""

    @property
    def has_orthonormal_rows(self) -> bool:
        """Whether A A^H = I, which makes `ridge` one pair of products."""
        return False

    @property
    def is_explicit(self) -> bool:
        """Whether the entries are stored, so that solvers may form the matrix."""
        return False

    @property
    def has_squares(self) -> bool:
        """Whether `squared` and `squared_adjoint` exist. Without them, solvers use probes."""
        return False

    @property
    def has_flat_entries(self) -> bool:
        """Whether all entries have one magnitude, so that no row or column needs measuring."""
        return False

    @property
    def expects_real(self) -> bool:
        """Whether x is real by default, although the operator is complex."""
        return False

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def is_local(self) -> bool:
        """Whether each measurement sees one neighbourhood of x, as under a blur."""
        return False

    @property
    def is_periodic(self) -> bool:
        """Whether A A^H commutes with circular shifts, which makes `ridge` one pair of FFTs."""
        return False

    def squared(self, v: RealLikeX) -> RealLikeZ:
        """|A|^2 v, with the magnitude taken entry by entry."""
        raise TypeError(f"{type(self).__name__} does not know its squared entries")

    def squared_adjoint(self, v: RealLikeZ) -> RealLikeX:
        """The transpose of `squared`."""
        like = jax.ShapeDtypeStruct(self.input_shape, v.dtype)
        return jax.linear_transpose(self.squared, like)(v)[0]

    @property
    def shape(self) -> tuple[int, int]:
        """(M, N): the numbers of outputs and inputs."""
        return math.prod(self.output_shape), math.prod(self.input_shape)

    @property
    def is_wide(self) -> bool:
        return self.shape[0] <= self.shape[1]

    @property
    def H(self) -> "Operator":
        return _Adjoint(self)

    @overload
    def __matmul__(self, other: "Operator") -> "Operator": ...
    @overload
    def __matmul__(self, other: ArrayLike | Sequence[object]) -> Array: ...
    def __matmul__(self, other: object) -> "Operator | Array":
        if isinstance(other, Operator):
            return _Product(self, other)
        x = as_floating(other, "x")
        if x.shape == self.input_shape:
            return self.forward(x)
        if x.shape[:-1] == self.input_shape:
            return jax.vmap(self.forward, -1, -1)(x)
        raise ValueError(f"x has shape {x.shape}, but the operator takes {self.input_shape}")

    def to_matrix(self, dtype: DTypeLike = float) -> Inexact[Array, "M N"]:
        """The M by N matrix that acts on flattened arrays, at the precision of `dtype`."""
        side = self if not self.is_wide else self.H
        units = jnp.eye(side.shape[1], dtype=dtype).reshape(-1, *side.input_shape)
        # Or the column order that LAPACK wants would reach back to an FFT, which XLA then refuses.
        images = jax.lax.optimization_barrier(jax.vmap(side.forward)(units).ravel())
        images = images.reshape(len(units), -1)
        return images.conj() if self.is_wide else images.T

    def ridge(
        self,
        y: LikeZ,
        weight: Scalar | float,
        hint: Ridge | None = None,
        tol: float = 1e-6,
        condition: Scalar | float = math.inf,
    ) -> Ridge:
        """Minimise |y - A x|^2 + weight |x|^2.

        Exact where structure allows. Elsewhere conjugate gradients start from `hint`, an earlier
        result at any scale, and leave about `tol` of its error; or more, in fewer steps, if they
        are told that the `condition` number is small.
        """

        def solve(gram: Product, rhs: Array, start: Array | None) -> Array:
            exact = self.invert_gram(gram, weight, rhs)
            return conjugate_gradient(gram, rhs, start, tol, condition) if exact is None else exact

        return ridge_by(solve, self, y, weight, hint)

    def invert_gram(self, gram: Product, weight: Scalar | float, rhs: Array) -> Array | None:
        """Solve gram(v) = rhs, for the smaller of A A^H and A^H A plus `weight`, if structure
        gives that exactly."""
        if self.has_orthonormal_rows:
            return times(1 / (1 + weight), rhs)
        if not self.is_periodic:
            return None
        impulse = jnp.zeros_like(rhs).at[(0,) * rhs.ndim].set(1)
        spectrum = jax.lax.stop_gradient(jnp.maximum(jnp.fft.fftn(gram(impulse)).real, weight))

        def inverse(b: Array) -> Array:
            x = jnp.fft.ifftn(times(1 / spectrum, jnp.fft.fftn(b)))
            return x if jnp.iscomplexobj(b) else x.real

        return solve_hermitian(gram, rhs, inverse)


def ridge_by(
    solve: Callable[[Product, Array, Array | None], Array],
    A: Operator,
    y: LikeZ,
    weight: Scalar | float,
    hint: Ridge | None,
) -> Ridge:
    """`A.ridge`, where `solve(gram, rhs, start)` inverts the smaller Gram matrix plus `weight`."""
    if A.is_complex:
        y = y.astype(complex_dtype(y.dtype))
    first, second = (A.adjoint, A.forward) if A.is_wide else (A.forward, A.adjoint)

    def gram(v: Array) -> Array:
        return second(first(v)) + times(weight, v)

    # On the smaller side the Gram matrix has no null space for a tiny weight to amplify.
    if A.is_wide:
        dual = solve(gram, y, hint and hint.residual)
        return Ridge(A.adjoint(dual), times(weight, dual))
    x = solve(gram, A.adjoint(y), hint and hint.x)
    return Ridge(x, y - A.forward(x))


class Wrapper(Operator):
    """Delegates to `inner`, except for what a subclass overrides."""

    inner: Operator

    @property
    def input_shape(self) -> Shape:
        return self.inner.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.inner.output_shape

    @property
    def is_complex(self) -> bool:
        return self.inner.is_complex

    @property
    def is_explicit(self) -> bool:
        return self.inner.is_explicit

    @property
    def has_squares(self) -> bool:
        return self.inner.has_squares

    @property
    def has_flat_entries(self) -> bool:
        return self.inner.has_flat_entries

    @property
    def is_linear(self) -> bool:
        return self.inner.is_linear

    def forward(self, x: LikeX) -> LikeZ:
        return self.inner.forward(x)

    def adjoint(self, y: LikeZ) -> LikeX:
        return self.inner.adjoint(y)

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return self.inner.squared(v)

    def squared_adjoint(self, v: RealLikeZ) -> RealLikeX:
        return self.inner.squared_adjoint(v)


class _Adjoint(Wrapper):
    @property
    def input_shape(self) -> Shape:
        return self.inner.output_shape

    @property
    def output_shape(self) -> Shape:
        return self.inner.input_shape

    @property
    def has_orthonormal_rows(self) -> bool:
        return self.inner.has_orthonormal_rows and self.is_wide

    @property
    def H(self) -> Operator:
        return self.inner

    def forward(self, x: LikeX) -> LikeZ:
        return self.inner.adjoint(x)

    def adjoint(self, y: LikeZ) -> LikeX:
        return self.inner.forward(y)

    def squared(self, v: RealLikeX) -> RealLikeZ:
        return self.inner.squared_adjoint(v)

    def squared_adjoint(self, v: RealLikeZ) -> RealLikeX:
        return self.inner.squared(v)


class _Product(Operator):
    outer: Operator
    inner: Operator

    def __check_init__(self) -> None:
        if self.outer.input_shape != self.inner.output_shape:
            raise ValueError(
                f"cannot compose A @ B: A takes shape {self.outer.input_shape}, "
                f"but B gives {self.inner.output_shape}"
            )

    @property
    def input_shape(self) -> Shape:
        return self.inner.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.outer.output_shape

    @property
    def is_complex(self) -> bool:
        return self.outer.is_complex or self.inner.is_complex

    @property
    def has_orthonormal_rows(self) -> bool:
        return self.outer.has_orthonormal_rows and self.inner.has_orthonormal_rows

    @property
    def is_explicit(self) -> bool:
        return self.outer.is_explicit or self.inner.is_explicit

    @property
    def expects_real(self) -> bool:
        return self.inner.expects_real or (self.outer.expects_real and not self.inner.is_complex)

    @property
    def is_linear(self) -> bool:
        return self.outer.is_linear and self.inner.is_linear

    @property
    def is_local(self) -> bool:
        return self.outer.is_local or self.inner.is_local

    @property
    def is_periodic(self) -> bool:
        return self.outer.is_periodic and self.inner.is_periodic

    def forward(self, x: LikeX) -> LikeZ:
        return self.outer.forward(self.inner.forward(x))

    def adjoint(self, y: LikeZ) -> LikeX:
        return self.inner.adjoint(self.outer.adjoint(y))
