"""State evolution: a solver's error at each step, predicted without data.

`_specification` checks the user's models, `_normalize` scales them, and `_recursion` iterates. One
step has three parts, as a solver's does: g_out in `_channel`, the product with A or the LMMSE
estimator in `_linear_step`, and g_in in `_signals`. They pass each other `_moments` for vectors.
"""

from jamp.evolution._predict import Evolution, state_evolution
from jamp.evolution._threshold import threshold

__all__ = ["Evolution", "state_evolution", "threshold"]
