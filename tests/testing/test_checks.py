"""The public checks fail for what is wrong."""

import jax
import jax.numpy as jnp
import pytest

from jamp import likelihoods, priors, testing

pytestmark = pytest.mark.small


def test_the_public_checks_catch_mistakes():
    class Unnormalised(priors.Gaussian):
        def log_evidence(self, r, var):
            return super().log_evidence(r, var) + 1

    class Deviation(likelihoods.Gaussian):
        def sample(self, key, z):
            return z + self.value("noise_var", z.dtype) * jax.random.normal(key, z.shape)

    class Negated(likelihoods.Gaussian):
        def log_evidence(self, y, p, var):
            return -super().log_evidence(y, p, var)

    with pytest.raises(AssertionError, match="normalised"):
        testing.check_denoiser(Unnormalised(var=1.0))
    with pytest.raises(AssertionError, match="finite"):
        testing.check_denoiser(lambda r, var: jnp.sqrt(r))
    with pytest.raises(AssertionError, match="own samples"):
        testing.check_likelihood(Deviation(0.2))
    with pytest.raises(AssertionError, match="slope of log_evidence"):
        testing.check_likelihood(Negated(0.2))
