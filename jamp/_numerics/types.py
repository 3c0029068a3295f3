"""Array types. `*n` is the shape of x, and `*m` that of z = A x."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Inexact, Int, Shaped

Numbers: TypeAlias = Array | np.ndarray  # NumPy arrays can be checked even inside `jit`
ShapeLike: TypeAlias = int | Sequence[int]

Scalar: TypeAlias = Float[Array, ""]
Count: TypeAlias = Int[Array, ""]
Flag: TypeAlias = Bool[Array, ""]

LikeX: TypeAlias = Inexact[Array, "*n"]
RealLikeX: TypeAlias = Float[Array, "*n"]
LikeZ: TypeAlias = Inexact[Array, "*m"]
RealLikeZ: TypeAlias = Float[Array, "*m"]
MaskOfZ: TypeAlias = Bool[Array, "*m"]
LikeY: TypeAlias = Shaped[Array, "*m"]  # labels and counts too

# One variance for each entry, or fewer that broadcast.
VarOfX: TypeAlias = Float[Array, "*#n"]
VarOfZ: TypeAlias = Float[Array, "*#m"]
