"""The `likelihood` argument, as users give it."""

from typing import Any

from jamp._parameters.models import require_given, unscheduled
from jamp.likelihoods._additive import Gaussian
from jamp.likelihoods._base import Likelihood

_DEFAULT = Gaussian()


def as_likelihood(likelihood: Any) -> Likelihood:
    """A `PerStep` of likelihoods passes for one, as it becomes one in each step."""
    if likelihood is None:
        return _DEFAULT
    if not isinstance(model := unscheduled(likelihood), Likelihood):
        raise TypeError(
            f"likelihood must be an instance such as jamp.likelihoods.Gaussian(), not {model!r}"
        )
    return require_given(likelihood)
