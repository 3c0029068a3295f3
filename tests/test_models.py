"""Priors, likelihoods and denoisers, against exact values."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jamp
from bench import moments
from jamp import denoisers, likelihoods, priors, testing
from tests.problems import normal

pytestmark = pytest.mark.small

ROWS = json.loads(moments.ROWS.read_text())

PRIORS = {
    "gaussian": priors.Gaussian(0.3, 2.0),
    "sparse": priors.BernoulliGaussian(0.2, -0.5, 1.5),
    "mixture": priors.GaussianMixture([0.5, 0.3, 0.2], [0.0, 1.0, -2.0], [0.0, 0.1, 2.0]),
}


def assert_exact(row, model=None, evidence_tolerance=1e-3):
    errors = moments.errors(row, model)
    assert max(errors.mean, errors.var) < 0.01, (row, errors)
    assert errors.log_evidence < evidence_tolerance, (row, errors)
    assert errors.finite_gradients, row


@pytest.mark.parametrize("kind", sorted({row["kind"] for row in ROWS}))
def test_moments_match_the_reference(kind):
    for row in (row for row in ROWS if row["kind"] == kind):
        assert_exact(row)


DENSITIES = {
    "laplace": (priors, lambda x, scale: -jnp.abs(x) / scale),
    "uniform": (priors, lambda x, low, high: jnp.where((low <= x) & (x <= high), 0, -jnp.inf)),
    "poisson_exp": (likelihoods, lambda y, z: y * z - jnp.exp(z) - jax.lax.lgamma(y + 1)),
    "logistic": (likelihoods, lambda y, z, scale: jax.nn.log_sigmoid(y * z / scale)),
    "laplace_noise": (likelihoods, lambda y, z, scale: -abs(y - z) / scale - jnp.log(2 * scale)),
}


@pytest.mark.parametrize("kind", DENSITIES)
def test_a_log_density_gives_the_reference_moments(kind):
    family, fn = DENSITIES[kind]
    for row in (row for row in ROWS if row["kind"] == kind):
        # A jump is placed only to the rounding of x, and large counts cancel in the function.
        assert_exact(row, family.LogDensity(fn, **row["params"]), evidence_tolerance=1e-2)


@pytest.mark.parametrize(
    "prior",
    [priors.Laplace(0.7), priors.LogDensity(lambda x: -jnp.abs(x) / 0.7)],
    ids=["Laplace", "LogDensity"],
)
def test_circular_laws_match_a_sum_over_the_plane(prior):
    r, var = np.array([0, 0.3 - 0.2j, 4j, -1 + 1j]), np.array([0.5, 0.02, 1, 30])
    axis = np.linspace(-12, 12, 801)
    x = (axis[:, None] + 1j * axis).reshape(-1, 1)
    weights = np.exp(-np.abs(x) / 0.7 - np.abs(x - r) ** 2 / var) / (2 * np.pi**2 * 0.7**2 * var)
    mean = (weights * x).sum(0) / weights.sum(0)
    spread = (weights * np.abs(x - mean) ** 2).sum(0) / weights.sum(0)
    posterior, evidence = jax.jit(lambda: (prior.posterior(r, var), prior.log_evidence(r, var)))()
    np.testing.assert_allclose(posterior.mean, mean, atol=1e-3)
    np.testing.assert_allclose(posterior.var, spread, rtol=2e-3)
    np.testing.assert_allclose(evidence, np.log(weights.sum(0) * 0.03**2), atol=2e-3)


CHECKED_PRIORS = {
    **{name: (prior, complex) for name, prior in PRIORS.items()},
    "laplace": (priors.Laplace(0.7), float),
    "complex laplace": (priors.Laplace(0.4), complex),
    "exponential": (priors.BernoulliExponential(0.3, 1.0), float),
    "discrete": (priors.Discrete([-1, 0, 2j], [0.2, 0.5, 0.3]), complex),
    "uniform": (priors.Uniform(-1, 2), float),
    "means per entry": (priors.Gaussian(np.linspace(-10, 10, 64), 1.0), float),
    "group rates": (priors.GroupSparse(np.linspace(0.1, 0.9, 64), var=0.1), complex),
    "group": (priors.GroupSparse(0.3, var=0.1), float),
    "density": (priors.LogDensity(lambda x: -3 * jnp.log1p(x**2)), float),
    "soft threshold": (denoisers.SoftThreshold(weight=1.0), float),
    "complex soft threshold": (denoisers.SoftThreshold(), complex),
}

CHECKED_LIKELIHOODS = {
    "gaussian": (likelihoods.Gaussian(0.1), {"dtype": complex}),
    "laplace": (likelihoods.Laplace(0.3), {}),
    "mixture": (likelihoods.GaussianMixture([0.9, 0.1], [0, 1], [0.01, 10]), {"dtype": complex}),
    "probit": (likelihoods.Probit(0.1), {"dtype": complex}),
    "logistic": (likelihoods.Logistic(0.5), {"dtype": complex}),
    "quantized": (likelihoods.Quantized([-1, 0, 1], 0.01), {"dtype": complex}),
    "poisson": (likelihoods.Poisson(), {"mean": 6.0}),
    "poisson log": (likelihoods.Poisson("log"), {}),
    "magnitude": (likelihoods.Magnitude(0.05), {}),
    "complex magnitude": (likelihoods.Magnitude(0.05), {"dtype": complex}),
    "density": (likelihoods.LogDensity(lambda y, z: -3 * jnp.log1p((y - z) ** 2)), {}),
    "labels": (likelihoods.LogDensity(lambda y, z: -jax.nn.softplus(-y * z), outcomes=[-1, 1]), {}),
}


@pytest.mark.parametrize("name", CHECKED_PRIORS)
def test_built_in_denoisers_pass_the_public_check(name):
    denoiser, dtype = CHECKED_PRIORS[name]
    testing.check_denoiser(denoiser, dtype=dtype)


@pytest.mark.parametrize("name", CHECKED_LIKELIHOODS)
def test_built_in_likelihoods_pass_the_public_check(name):
    likelihood, options = CHECKED_LIKELIHOODS[name]
    testing.check_likelihood(likelihood, **options)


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


def test_likelihood_scores_survive_a_tiny_variance():
    """They tend to the slope and curvature of the log density."""
    cases = [
        (likelihoods.Poisson(), 3.0, 2.0, 0.5, 0.75),
        (likelihoods.Poisson("log"), 3.0, 0.0, 2.0, 1.0),
        (likelihoods.Poisson("log", approximate=True), 3.0, 0.0, 2.0, 1.0),
        (likelihoods.Logistic(2.0), 1.0, 0.0, 0.25, 1 / 16),
        (likelihoods.LogDensity(lambda y, z: -((y - z) ** 4)), 1.0, 0.5, 0.5, 3.0),
    ]
    for model, y, p, score, curvature in cases:
        found = jax.jit(lambda y, p, model=model: model.posterior(y, p, 1e-8))(y, p)
        np.testing.assert_allclose([found.score, found.curvature], [score, curvature], rtol=2e-3)


def test_the_laplace_approximation_is_close_for_large_counts_only():
    y, p, var = np.array([200.0, 0]), np.array([190.0, -4]), np.array([100.0, 1])
    exact, rough = (
        jax.jit(likelihoods.Poisson(approximate=a).posterior)(y, p, var) for a in (False, True)
    )
    np.testing.assert_allclose([rough.mean[0], rough.var[0]], [exact.mean[0], exact.var[0]], 5e-3)
    assert rough.var[1] > 10 * exact.var[1]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("r", [0.7, 0.7 - 0.4j])
def test_moments_are_derivatives_of_the_evidence(name, r):
    prior, var, is_complex = PRIORS[name], 0.3, isinstance(r, complex)

    def evidence(v):
        return prior.log_evidence(jax.lax.complex(*v) if is_complex else v[0], var)

    point = jnp.array([r.real, r.imag])
    score = complex(*jax.grad(evidence)(point)) / (1 + is_complex)
    curvature = -jnp.trace(jax.hessian(evidence)(point)) / (1 + 3 * is_complex)
    expected = (r + var * score, var - var**2 * curvature, score, curvature)
    np.testing.assert_allclose(np.array(prior.posterior(r, var)), np.array(expected), rtol=1e-9)


def test_score_and_curvature_survive_a_tiny_variance():
    posterior = priors.Gaussian(0.0, 2.0).posterior(1.0, 1e-8)
    np.testing.assert_allclose([posterior.score, posterior.curvature], [-0.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    ("name", "mean", "power", "zeros"),
    [("gaussian", 0.3, 2.09, 0), ("sparse", -0.1, 0.35, 0.8), ("mixture", -0.1, 1.53, 0.5)],
)
def test_samples_follow_the_law(name, mean, power, zeros, dtype):
    x = np.asarray(PRIORS[name].sample(jax.random.key(0), (400, 500), dtype))
    assert np.iscomplexobj(x) == (dtype is complex)
    found = [x.mean(), np.mean(np.abs(x) ** 2), np.mean(x == 0)]
    np.testing.assert_allclose(found, [mean, power, zeros], atol=0.025)


def test_noise_is_a_total_variance():
    y = likelihoods.Gaussian(4.0).sample(jax.random.key(0), jnp.ones(100_000, complex))
    assert np.var(np.asarray(y)) == pytest.approx(4, rel=0.02)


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
        np.testing.assert_allclose(prior(r, 0.1), each, rtol=1e-5)


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_probe_sees_the_jumps_of_a_hard_threshold(is_complex):
    r = jnp.asarray(normal(np.random.default_rng(0), 400_000, is_complex))
    hard = denoisers.as_denoiser(lambda r, var: jnp.where(jnp.abs(r) > 1.5, r, 0))
    stein = np.mean(np.asarray(r.conj() * hard(r, 1.0)).real)  # E[conj(r) x] = E[dx/dr]
    assert float(hard.posterior(r, 1.0).var[0]) == pytest.approx(stein, rel=0.03)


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
