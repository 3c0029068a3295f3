"""Priors: denoisers with an exact posterior, evidence, samples and an EM update."""

from jamp.priors._base import Prior
from jamp.priors._discrete import Discrete
from jamp.priors._exponentials import BernoulliExponential, Laplace
from jamp.priors._gaussians import BernoulliGaussian, Gaussian, GaussianMixture
from jamp.priors._generative import Generative
from jamp.priors._group import GroupSparse
from jamp.priors._log_density import LogDensity
from jamp.priors._uniform import Uniform

__all__ = [
    "BernoulliExponential",
    "BernoulliGaussian",
    "Discrete",
    "Gaussian",
    "GaussianMixture",
    "Generative",
    "GroupSparse",
    "Laplace",
    "LogDensity",
    "Prior",
    "Uniform",
]
