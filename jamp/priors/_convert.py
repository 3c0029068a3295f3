"""The `prior` argument, as users give it."""

from typing import Any, cast

from jamp._engine import PerStep
from jamp._parameters.models import require_given
from jamp.denoisers import Denoiser, as_denoiser
from jamp.priors._gaussians import GaussianMixture

_DEFAULT = GaussianMixture(spike=True)


def as_prior(prior: Any) -> Denoiser:
    """A `PerStep` of denoisers passes for one, as it becomes one in each step."""
    if isinstance(prior, PerStep):
        return cast(Denoiser, require_given(PerStep(as_denoiser(prior.values))))
    return _DEFAULT if prior is None else as_denoiser(prior)
