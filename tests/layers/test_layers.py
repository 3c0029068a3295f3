"""Each layer's posterior, and layers made from other libraries' networks."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jamp import layers, priors
from tests.problems import distance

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
