"""The one loop that runs every solver. It knows no inference."""

from jamp._engine.implicit import differentiated
from jamp._engine.per_step import PerStep, at_step, schedule_length
from jamp._engine.scan import Run, Solver, run
from jamp._engine.status import ConvergenceWarning, SolveError, Status

__all__ = [
    "ConvergenceWarning",
    "PerStep",
    "Run",
    "SolveError",
    "Solver",
    "Status",
    "at_step",
    "differentiated",
    "run",
    "schedule_length",
]
