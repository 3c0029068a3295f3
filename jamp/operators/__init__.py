"""Linear maps from the signal x to the clean measurements z = A x."""

from jamp.operators._base import Operator, Ridge
from jamp.operators._factorized import Factorized
from jamp.operators._function import Function
from jamp.operators._matrices import Dense, Sparse, as_operator
from jamp.operators._sampling import Fourier, Mask

__all__ = [
    "Dense",
    "Factorized",
    "Fourier",
    "Function",
    "Mask",
    "Operator",
    "Ridge",
    "Sparse",
    "as_operator",
]
