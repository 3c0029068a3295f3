"""Priors: denoisers with an exact posterior, evidence, samples and an EM update."""

from jamp.priors._base import Prior
from jamp.priors._gaussians import BernoulliGaussian, Gaussian, GaussianMixture

__all__ = ["BernoulliGaussian", "Gaussian", "GaussianMixture", "Prior"]
