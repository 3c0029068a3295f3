"""Priors, the likelihood and denoisers, against exact values."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jamp
from jamp import denoisers, likelihoods, priors
from tests.problems import normal

ROWS = json.loads((Path(__file__).parent / "data/moments.json").read_text())
EPS = np.finfo(np.float32).eps

PRIORS = {
    "gaussian": priors.Gaussian(0.3, 2.0),
    "sparse": priors.BernoulliGaussian(0.2, -0.5, 1.5),
    "mixture": priors.GaussianMixture([0.5, 0.3, 0.2], [0.0, 1.0, -2.0], [0.0, 0.1, 2.0]),
}


@jax.jit
def evaluate(model, y, r, var):
    given = () if y is None else (y,)

    def outputs(var):
        return *model.posterior(*given, r, var)[:2], model.log_evidence(*given, r, var)

    return outputs(var), jax.grad(lambda var: sum(v.real for v in outputs(var)))(var)


@pytest.mark.parametrize("kind", sorted({row["kind"] for row in ROWS}))
def test_moments_match_the_reference(kind):
    def number(value):
        return complex(*value) if kind.endswith("complex") and isinstance(value, list) else value

    family = {"gaussian": likelihoods.Gaussian, "gaussian_mixture": priors.GaussianMixture}
    for row in (row for row in ROWS if row["kind"] == kind):
        params = {name: number(value) for name, value in row["params"].items()}
        model = family.get(kind, priors.BernoulliGaussian)(**params)
        r, mean = number(row["mean_in"]), number(row["mean"])
        (found, var, log_z), slope = evaluate(model, row.get("y"), np.array(r), row["var_in"])
        rounding = 4 * EPS * max(abs(r), abs(mean))
        assert abs(complex(found) - mean) <= 0.01 * row["var"] ** 0.5 + rounding, row
        assert float(var) == pytest.approx(row["var"], rel=0.01, abs=1e-36), row
        assert float(log_z) == pytest.approx(row["log_z"], rel=1e-4, abs=1e-3), row
        assert np.isfinite(slope), row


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
        (lambda: jamp.GAMP(damping=0), "damping"),
    ],
)
def test_bad_parameters_are_refused_by_name(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()
