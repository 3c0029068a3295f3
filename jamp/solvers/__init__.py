"""The algorithms, and `solve`, which runs them."""

from jamp.solvers._solution import Solution
from jamp.solvers._solve import solve
from jamp.solvers.amp import AMP
from jamp.solvers.gamp import GAMP
from jamp.solvers.mlvamp import MLVAMP
from jamp.solvers.relaxed_bp import RelaxedBP
from jamp.solvers.splitting import ADMM, HQS, RED, DiffPIR, ProximalGradient
from jamp.solvers.vamp import VAMP

__all__ = [
    "ADMM",
    "AMP",
    "GAMP",
    "HQS",
    "MLVAMP",
    "RED",
    "VAMP",
    "DiffPIR",
    "ProximalGradient",
    "RelaxedBP",
    "Solution",
    "solve",
]
