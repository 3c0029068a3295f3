"""Linear maps from the signal x to the clean measurements z = A x."""

from jamp.operators._assembled import Diagonal, Stack
from jamp.operators._base import Operator, Ridge
from jamp.operators._factorized import Factorized
from jamp.operators._function import Function, from_lineax
from jamp.operators._imaging import Convolution, Downsample, MultiCoilFourier
from jamp.operators._matrices import Dense, Sparse, as_operator
from jamp.operators._nonlinear import Nonlinear
from jamp.operators._nonuniform import NonuniformFourier
from jamp.operators._sampling import DCT, Fourier, Hadamard, Mask
from jamp.operators._wavelet import Wavelet

__all__ = [
    "DCT",
    "Convolution",
    "Dense",
    "Diagonal",
    "Downsample",
    "Factorized",
    "Fourier",
    "Function",
    "Hadamard",
    "Mask",
    "MultiCoilFourier",
    "Nonlinear",
    "NonuniformFourier",
    "Operator",
    "Ridge",
    "Sparse",
    "Stack",
    "Wavelet",
    "as_operator",
    "from_lineax",
]
