"""Likelihoods: how each measurement y comes from its entry of z = A x."""

from jamp.likelihoods._base import Likelihood
from jamp.likelihoods._gaussian import Gaussian

__all__ = ["Gaussian", "Likelihood"]
