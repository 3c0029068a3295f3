"""The one loop that runs every solver. It knows no inference."""

from jamp._engine.controlled import Controlled, ControlledState, Controller
from jamp._engine.implicit import differentiated
from jamp._engine.per_step import PerStep, at_step, schedule_length
from jamp._engine.roles import Role, rescaled, resumable
from jamp._engine.scan import Iteration, run
from jamp._engine.status import ConvergenceWarning, Run, SolveError, Status

__all__ = [
    "Controlled",
    "ControlledState",
    "Controller",
    "ConvergenceWarning",
    "Iteration",
    "PerStep",
    "Role",
    "Run",
    "SolveError",
    "Status",
    "at_step",
    "differentiated",
    "rescaled",
    "resumable",
    "run",
    "schedule_length",
]
