"""Recover a signal from indirect, noisy or incomplete measurements: `jamp.solve(A, y)`."""

from jamp import denoisers, ensembles, layers, learn, likelihoods, operators, plot, priors, testing
from jamp._engine import ConvergenceWarning, PerStep, SolveError, Status
from jamp._parameters import Learn
from jamp.evolution import Evolution, state_evolution, threshold
from jamp.solvers import (
    ADMM,
    AMP,
    GAMP,
    HQS,
    MLVAMP,
    RED,
    VAMP,
    DiffPIR,
    ProximalGradient,
    RelaxedBP,
    Solution,
    solve,
)

__all__ = [
    "ADMM",
    "AMP",
    "GAMP",
    "HQS",
    "MLVAMP",
    "RED",
    "VAMP",
    "ConvergenceWarning",
    "DiffPIR",
    "Evolution",
    "Learn",
    "PerStep",
    "ProximalGradient",
    "RelaxedBP",
    "Solution",
    "SolveError",
    "Status",
    "denoisers",
    "ensembles",
    "layers",
    "learn",
    "likelihoods",
    "operators",
    "plot",
    "priors",
    "solve",
    "state_evolution",
    "testing",
    "threshold",
]
