"""Layers, generative priors and ML-VAMP."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from bench.generative import error_db, network, trial
from jamp import ensembles, layers, likelihoods, operators, priors
from tests.problems import db, distance, draw, true_model

pytestmark = pytest.mark.small

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "layer",
    [
        layers.ReLU(),
        layers.LeakyReLU(-0.3, noise_var=0.01),
        layers.Elementwise(jax.nn.sigmoid),
        layers.Elementwise(jnp.cos, noise_var=0.001),
    ],
    ids=["ReLU", "leaky", "sigmoid", "cosine"],
)
def test_an_elementwise_posterior_is_its_integral(layer):
    cases = np.array(
        [[0.3, 1, 0.5, 0.1], [-2, 0.5, 0.2, 1e-4], [1, 4, 0.01, 1e-3], [0, 0.01, 0.9, 9]]
    )
    mean, var, seen, noise = (v[:, None] for v in cases.T)
    u = mean + np.sqrt(var) * np.linspace(-12, 12, 100_001)
    made, total = np.asarray(layer(jnp.asarray(u)), float), noise + float(layer.noise_var)
    weights = np.exp(-((u - mean) ** 2 / var + (made - seen) ** 2 / total) / 2)
    weights /= weights.sum(1, keepdims=True)
    output, left = made + (1 - noise / total) * (seen - made), noise * (1 - noise / total)

    before, after = (layers.Belief(*v) for v in jnp.asarray(cases.T.reshape(2, 2, -1)))
    found = eqx.filter_jit(layer.posterior)(before, after)
    for belief, values, extra in zip(found, (u, output), (0, left), strict=True):
        expected = np.sum(weights * values, 1, keepdims=True)
        spread = np.sum(weights * ((values - expected) ** 2 + extra), 1)
        np.testing.assert_allclose(belief.var, spread, rtol=0.01)
        assert np.all(np.abs(belief.mean - expected[:, 0]) < 0.01 * np.sqrt(spread))


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_a_linear_posterior_is_the_gaussian_one(shape):
    rng = np.random.default_rng(0)
    W, (bias, seen), mean = (
        rng.standard_normal(shape),
        rng.random((2, shape[0])),
        rng.random(shape[1]),
    )
    cross = np.vstack([np.eye(shape[1]), W])
    joint = 2 * cross @ cross.T + np.diag(np.repeat([0, 0.3], shape[::-1]))
    gain = joint[:, shape[1] :] @ np.linalg.inv(
        joint[shape[1] :, shape[1] :] + 0.5 * np.eye(shape[0])
    )
    means = np.r_[mean, W @ mean + bias] + gain @ (seen - W @ mean - bias)
    variances = np.split(np.diag(joint - gain @ joint[shape[1] :]), [shape[1]])

    before, after = (
        layers.Belief(jnp.asarray(v), jnp.full(len(v), c)) for v, c in ((mean, 2.0), (seen, 0.5))
    )
    found = layers.Linear(W, bias, noise_var=0.3).posterior(before, after)
    assert distance(np.r_[found[0].mean, found[1].mean], means) < 1e-5
    for belief, expected in zip(found, variances, strict=True):
        np.testing.assert_allclose(belief.var, expected.mean(), rtol=1e-4)


def test_a_relu_network_follows_its_state_evolution():
    rows = []
    for seed in range(7):
        prior = network(seed)
        A, x, y, noise = trial(seed, 100, prior)
        found = jamp.solve(A, y, prior)
        predicted = jamp.state_evolution(ensembles.IID(100, 500), prior, noise)
        np.testing.assert_allclose(found.layers[-1].mean, found.x, atol=1e-5)
        assert distance(prior.decode(found.latent), found.x) < 0.01
        error, code = np.mean((found.x - x) ** 2), predicted.layers[-1, 0]
        rows.append(
            (
                error_db(found.x, x),
                *db(
                    [
                        predicted.fixed_point / error,
                        found.var.mean() / error,
                        code / found.latent_var.mean(),
                    ]
                ),
            )
        )
    error, *gaps = np.median(rows, axis=0)
    assert error < -34
    assert np.max(np.abs(gaps)) < 1.5
    assert [len(belief.var) for belief in found.layers] == [100, 100, 500, 500]


def test_one_layer_gives_vamps_answer_and_its_prediction():
    p = draw()
    sparse, noise = true_model(p)
    basis = np.linalg.qr(draw(seed=1, m=300).A)[0]
    prior = priors.Generative([layers.Linear(basis)], sparse)
    expected = jamp.solve(p.A @ basis.T @ basis, p.y, sparse, noise, jamp.VAMP()).x
    assert distance(jamp.solve(p.A @ basis.T, p.y, prior, noise).latent, expected) < 2e-3
    ours, vamps = (
        jamp.state_evolution(ensembles.IID(150, 300), v, noise, jamp.VAMP())
        for v in (prior, sparse)
    )
    np.testing.assert_allclose(ours.mse, vamps.mse, rtol=0.02)

    learned = jamp.solve(
        p.A @ basis.T * 1e3,
        p.y,
        priors.Generative([layers.Linear(basis)], priors.BernoulliGaussian()),
    )
    assert distance(learned.latent * 1e3, expected) < 5e-3
    assert float(learned.prior.latent.rate) == pytest.approx(np.mean(p.x != 0), rel=0.2)


def test_a_signal_off_the_range_widens_the_variance_and_a_bias_changes_nothing():
    *stages, last, _ = network(0).layers
    A, x, y, noise = trial(
        0, 100, priors.Generative([*stages, layers.Linear(last.weight, noise_var=0.05)])
    )
    found = jamp.solve(A, y, priors.Generative([*stages, layers.Linear(last.weight)]), noise)
    assert float(found.var.sum() / np.sum((found.x - x) ** 2)) == pytest.approx(1, abs=0.4)

    prior = priors.Generative([*stages, layers.Linear(last.weight, 300.0)])
    A, x, y, _ = trial(0, 100, prior, 1e8)
    assert distance(jamp.solve(A, y, prior).x - 300, x - 300) < 0.03


def small_network():
    rng = np.random.default_rng(0)
    stages = [layers.Linear(rng.standard_normal((100, 4)) / 2, 0.3), layers.Elementwise(jnp.tanh)]
    prior = priors.Generative(stages)
    return prior, np.asarray(prior.sample(KEY, (2, 10, 10)))


def test_any_operator_and_likelihood_and_several_columns():
    """Some rows of this Fourier transform are real but for rounding."""
    prior, xs = small_network()
    A = operators.Fourier((10, 10), np.random.default_rng(1).random((10, 10)) < 0.6)
    z, x = A @ xs.transpose(1, 2, 0), xs.transpose(1, 2, 0)
    cells = likelihoods.Quantized([-0.5, 0.0, 0.5], 1e-4)
    found = jamp.solve(A, cells.sample(KEY, z), prior, cells)
    assert found.latent.shape == (4, 2)
    assert distance(found.x, x) < 0.08
    noisy = xs[0] + 0.1 * np.asarray(jax.random.normal(KEY, (10, 10)))
    assert distance(prior(noisy, 0.01), xs[0]) < 0.4 * distance(noisy, xs[0])


@pytest.mark.usefixtures("float64")
def test_gradients_reach_the_weights_and_a_bad_lane_stays_apart():
    A, W = draw(m=20, n=40).A, draw(m=40, n=3).A * 4
    y = A @ np.maximum(W @ [1, -1, 0.5], 0)

    @jax.jit
    def loss(scales):
        def solve(scale):
            prior = priors.Generative([layers.Linear(W + scale * W[::-1]), layers.ReLU()])
            return jamp.solve(
                A, y, prior, likelihoods.Gaussian(0.01), jamp.MLVAMP(0.7), steps=5, tol=0
            )

        found = jax.vmap(solve)(scales)
        return jnp.sum(found.x[0] ** 2), found.status

    slope, status = jax.grad(loss, has_aux=True)(jnp.array([0.1, jnp.nan]))
    ends = [loss(jnp.array([0.1 + step, 0.0]))[0] for step in (1e-6, -1e-6)]
    assert status[1] == int(jamp.Status.INVALID_INPUT)
    assert float(slope[0]) == pytest.approx(float(ends[0] - ends[1]) / 2e-6, rel=1e-4)


class Decoder(nn.Module):
    is_residual: bool = False

    @nn.compact
    def __call__(self, code):
        hidden = nn.gelu(nn.Dense(6, name="widen")(code))
        hidden = self.is_residual * hidden + nn.gelu(nn.Dense(6, use_bias=False)(hidden))
        return nn.sigmoid(nn.Dense(8)(hidden))


def test_networks_convert_in_one_call():
    code = jnp.array([0.5, -1.0, 2.0])
    mlp = eqx.nn.MLP(3, 8, 6, 2, jax.nn.leaky_relu, jnp.sin, key=KEY)
    chain = eqx.nn.Sequential([eqx.nn.Linear(3, 3, key=KEY), eqx.nn.Lambda(jax.nn.relu), mlp])
    for model in (mlp, chain):
        assert distance(priors.Generative.of_network(model).decode(code), model(code)) < 1e-6
    with pytest.raises(TypeError, match="outside jit"):  # where the result cannot be checked
        eqx.filter_jit(layers.of_network)(eqx.nn.Sequential([mlp, eqx.nn.Lambda(jax.nn.softmax)]))
    kinds = [type(layer).__name__ for layer in layers.of_network(chain)]
    assert kinds[1::2] == ["ReLU", "LeakyReLU", "LeakyReLU", "Elementwise"]
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        for module in (
            Decoder(),
            nn.Sequential([nn.Dense(6), jnp.sin, nn.Dropout(0.1, deterministic=True), nn.Dense(8)]),
        ):
            params = module.init(KEY, code)
            prior = priors.Generative.of_network(module, params, noise_var=0.5)
            assert distance(prior.decode(code), module.apply(params, code)) < 1e-6
            assert prior.layers[-1].noise_var == 0.5
        with pytest.raises(ValueError, match="not a plain stack"):
            layers.of_network(Decoder(True), Decoder(True).init(KEY, code))


def test_mistakes_are_named():
    wide, prior = layers.Linear(np.ones((5, 2))), small_network()[0]
    with pytest.raises(ValueError, match=r"layers\[0\] gives 5 entries, but layers\[2\] takes 2"):
        priors.Generative([wide, layers.ReLU(), wide])
    with pytest.raises(ValueError, match=r"gives 100 entries, but x has shape \(7,\)"):
        jamp.solve(np.eye(7), np.ones(7), prior)
    with pytest.raises(ValueError, match="bias has shape"):
        layers.Linear(np.ones((5, 2)), np.ones(2))
    with pytest.raises(ValueError, match="each entry alone"):
        layers.Elementwise(jax.nn.softmax)
    with pytest.raises(TypeError, match="Generative"):
        jamp.solve(np.eye(7), np.ones(7), solver=jamp.MLVAMP())
    with pytest.raises(TypeError, match="MLVAMP"):
        jamp.state_evolution(ensembles.IID(50, 100), prior, likelihoods.Gaussian(1.0), jamp.GAMP())
