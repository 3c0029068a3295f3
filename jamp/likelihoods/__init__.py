"""Likelihoods: how each measurement y comes from its entry of z = A x."""

from jamp.likelihoods._additive import Gaussian, GaussianMixture, Laplace
from jamp.likelihoods._base import Likelihood
from jamp.likelihoods._labels import Logistic, Probit, Quantized
from jamp.likelihoods._log_density import LogDensity
from jamp.likelihoods._magnitude import Magnitude
from jamp.likelihoods._poisson import Poisson

__all__ = [
    "Gaussian",
    "GaussianMixture",
    "Laplace",
    "Likelihood",
    "LogDensity",
    "Logistic",
    "Magnitude",
    "Poisson",
    "Probit",
    "Quantized",
]
