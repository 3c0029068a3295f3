"""The algorithms that `solve` runs, and what one of your own is written with."""

from jamp._numerics.messages import Belief, damp, extrinsic
from jamp.solvers._base import Solver
from jamp.solvers._problem import Problem
from jamp.solvers._state import Curvature, Estimate, Score, X, XVar, Z, ZVar
from jamp.solvers.amp import AMP
from jamp.solvers.gamp import GAMP
from jamp.solvers.gibbs.sampler import Gibbs
from jamp.solvers.mlvamp import MLVAMP
from jamp.solvers.pnp.admm import ADMM
from jamp.solvers.pnp.diffpir import DiffPIR
from jamp.solvers.pnp.hqs import HQS
from jamp.solvers.pnp.proximal_gradient import ProximalGradient
from jamp.solvers.pnp.red import RED
from jamp.solvers.relaxed_bp import RelaxedBP
from jamp.solvers.vamp import VAMP

__all__ = [
    "ADMM",
    "AMP",
    "GAMP",
    "HQS",
    "MLVAMP",
    "RED",
    "VAMP",
    "Belief",
    "Curvature",
    "DiffPIR",
    "Estimate",
    "Gibbs",
    "Problem",
    "ProximalGradient",
    "RelaxedBP",
    "Score",
    "Solver",
    "X",
    "XVar",
    "Z",
    "ZVar",
    "damp",
    "extrinsic",
]
