"""Parameters: their shapes, their domains, and EM on them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jamp
from jamp import denoisers, likelihoods, priors
from tests.problems import normal

pytestmark = pytest.mark.small


@pytest.mark.usefixtures("float64")
def test_em_reaches_the_maximum_of_the_evidence():
    rng = np.random.default_rng(0)
    r = (rng.random(2000) < 0.3) * (1 + normal(rng, 2000)) + 0.5 * normal(rng, 2000)
    var = jnp.full(2000, 0.25)
    values = {"rate": 0.8, "mean": -1.0, "var": 10.0}
    update = jax.jit(lambda v: priors.BernoulliGaussian(**v).em_update(r, var, tuple(v)))
    for _ in range(500):
        values = update(values)

    def cost(v):
        density = (1 - v[0]) * np.exp(-2 * r**2) / 0.5
        density += v[0] * np.exp(-((r - v[1]) ** 2) / (2 * (v[2] + 0.25))) / np.sqrt(v[2] + 0.25)
        return -np.log(density).sum()

    best = optimize.minimize(cost, [0.3, 1, 1], method="Nelder-Mead", tol=1e-8).x
    np.testing.assert_allclose([values[k] for k in ("rate", "mean", "var")], best, rtol=1e-3)


def test_parameters_broadcast_one_per_entry():
    rates, r = np.array([0.1, 0.5, 0.9]), np.array([0.2, -0.4, 0.6])
    each = [priors.BernoulliGaussian(p, var=1.0)(v, 0.1) for p, v in zip(rates, r, strict=True)]
    as_mixture = priors.GaussianMixture(np.stack([1 - rates, rates], -1), vars=[0.0, 1.0])
    for prior in (priors.BernoulliGaussian(rates, var=1.0), as_mixture):
        np.testing.assert_allclose(prior(r, 0.1), each, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: priors.BernoulliGaussian(rate=1.5), "rate"),
        (lambda: priors.BernoulliGaussian(rate=jamp.Learn(-0.1)), "rate"),
        (lambda: priors.BernoulliGaussian(rate=jamp.PerStep([0.1, 2.0])), "rate"),
        (lambda: priors.BernoulliGaussian(rate="low"), "rate"),
        (lambda: priors.Gaussian(var=-1), "var"),
        (lambda: priors.Gaussian(var=1j), "var"),
        (lambda: priors.Gaussian(mean=np.nan), "mean"),
        (lambda: priors.GaussianMixture([0.5, 0.9]), "weights"),
        (lambda: priors.GaussianMixture([0.5, 0.5], vars=[1, 2, 3]), "components"),
        (lambda: likelihoods.Gaussian(np.inf), "noise_var"),
        (lambda: jax.jit(lambda: likelihoods.Gaussian(-1.0))(), "noise_var"),
        (lambda: priors.BernoulliGaussian(var=1.0).sample(jax.random.key(0), (3,)), "rate"),
        (lambda: priors.Uniform(1, 0), "low"),
        (lambda: priors.Discrete([0, 1], [0.2, 0.3, 0.5]), "probs"),
        (lambda: priors.Discrete([0, 1], [0.2, 0.3]), "probs must sum"),
        (lambda: priors.LogDensity(lambda x: -x * x, width=1.0), "does not take"),
        (lambda: priors.Uniform(0, 1)(1j, 1.0), "real x"),
        (lambda: likelihoods.Quantized([1, 0]), "edges"),
        (lambda: likelihoods.Poisson("exp"), "link"),
        (lambda: denoisers.SoftThreshold(weight=1, alpha=1), "either"),
        (lambda: jamp.GAMP(damping=0), "damping"),
    ],
)
def test_bad_parameters_are_refused_by_name(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()
