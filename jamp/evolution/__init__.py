"""State evolution: a solver's error at each step, predicted without data."""

from jamp.evolution._predict import Evolution, state_evolution
from jamp.evolution._threshold import threshold

__all__ = ["Evolution", "state_evolution", "threshold"]
