"""Array types. `*n` is the shape of x, and `*m` that of z = A x."""

from typing import TypeAlias

from jax import Array
from jaxtyping import Bool, Float, Inexact, Int

Scalar: TypeAlias = Float[Array, ""]
Count: TypeAlias = Int[Array, ""]
Flag: TypeAlias = Bool[Array, ""]

LikeX: TypeAlias = Inexact[Array, "*n"]
RealLikeX: TypeAlias = Float[Array, "*n"]
LikeZ: TypeAlias = Inexact[Array, "*m"]
RealLikeZ: TypeAlias = Float[Array, "*m"]
MaskOfZ: TypeAlias = Bool[Array, "*m"]
