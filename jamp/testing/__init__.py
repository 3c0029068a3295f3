"""Checks for your own operators, denoisers, priors, likelihoods and solvers.

Each raises `AssertionError`, naming the property that fails. They are seeded, and work with
numbers of order one unless given a `scale`.

>>> import jamp
>>> check_operator(jamp.operators.DCT(8))
"""

from jamp.testing._models import check_denoiser, check_likelihood
from jamp.testing._operator import check_operator
from jamp.testing._solver import check_solver

__all__ = ["check_denoiser", "check_likelihood", "check_operator", "check_solver"]
