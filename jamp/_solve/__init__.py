"""`solve`: from a user's arguments, through a solver, to a `Solution`."""

from jamp._solve.api import solve
from jamp._solve.inputs import make_request
from jamp._solve.scaling import normalize
from jamp._solve.solution import History, Solution

__all__ = ["History", "Solution", "make_request", "normalize", "solve"]
