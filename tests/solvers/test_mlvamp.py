"""ML-VAMP under generative priors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import ensembles, layers, likelihoods, operators, priors
from tests.problems import db, distance, draw, true_model
from tests.problems.families import nmse_db
from tests.problems.generative import network, trial

pytestmark = pytest.mark.small

KEY = jax.random.key(0)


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
                nmse_db(found.x, x),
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
