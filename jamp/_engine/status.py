"""A run, and how it can end."""

import enum
from typing import Generic, NamedTuple, TypeVar

from jaxtyping import PyTree

from jamp._numerics.types import Count

State = TypeVar("State")


class Status(enum.IntEnum):
    """The values of `Solution.status`."""

    CONVERGED = 0
    MAX_STEPS = 1
    OSCILLATING = 2
    UNRELIABLE = 3
    DIVERGED = 4
    INVALID_INPUT = 5

    @property
    def message(self) -> str:
        """What happened, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The run converged.",
    Status.MAX_STEPS: (
        "The run reached its step cap while the estimate was still moving. Resume it with "
        "init=solution, or raise steps."
    ),
    Status.OSCILLATING: (
        "The run oscillates, so more steps will not settle it. Leave the solver's options out, "
        "raise its strength, or use a denoiser that does not expand differences."
    ),
    Status.UNRELIABLE: (
        "x may be far off and var too small. Either A x fits y far worse than 0 does: check the "
        "denoiser, and the units of any given parameters. Or A does not mix the entries of x as "
        "the solver assumes: if you chose a solver, leave it out, and otherwise try "
        "jamp.VAMP(exact_variances=True), or take more measurements."
    ),
    Status.DIVERGED: (
        "The run diverged. AMP and GAMP need a matrix with nearly independent entries: leave the "
        "solver out, or use jamp.VAMP(). If you gave parameters, check their units or leave them "
        "out so that they are learned. If you gave a denoiser, check that it returns finite values."
    ),
    Status.INVALID_INPUT: (
        "A, y or init is not finite, no measurement is left, a parameter is outside its range, "
        "or y does not wrap round as A does. Outside jit and vmap, the same call raises an error "
        "that says which."
    ),
}


class Run(NamedTuple, Generic[State]):
    """A run so far. Until it ends, `history` holds only the last step's entry."""

    state: State
    status: Count
    steps: Count
    history: PyTree


class SolveError(RuntimeError):
    """A run diverged."""


class ConvergenceWarning(RuntimeWarning):
    """A run reached the default step cap without converging, or settled on an unreliable answer."""
