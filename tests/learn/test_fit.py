"""Unfolded networks and their training."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState

import jamp
from jamp import denoisers, learn, priors
from tests.problems import distance
from tests.problems.unfolding import examples

pytestmark = pytest.mark.small
A = np.random.default_rng(0).standard_normal((30, 50)).astype(np.float32)
YS, XS = FRESH = next(examples(A, 1, 256, snr=np.inf))


def fit(*arguments, **options):
    return learn.fit(*arguments, progress=False, **options)


@pytest.mark.parametrize(
    ("network", "tied", "grow"),
    [(learn.LAMP, True, True), (learn.LISTA, False, False), (learn.LVAMP, False, False)],
)
def test_training_without_noise_helps_and_survives_a_file(network, tied, grow, tmp_path):
    start, score = network(A, 4, tied=tied), eqx.filter_jit(learn.log_error)
    net = fit(start, examples(A, 0, 64, snr=np.inf), steps=150, grow=grow)
    assert score(net, FRESH) < score(start, FRESH) - 1
    assert eqx.tree_equal(net.A, start.A)
    learn.save(tmp_path / "net", net)
    assert eqx.tree_equal(learn.load(tmp_path / "net"), net)


def test_a_flax_loop_trains_a_network_and_leaves_a_alone():
    start = learn.LAMP(A, 2)
    state = TrainState.create(apply_fn=None, params={"net": start}, tx=optax.adam(3e-3))

    @jax.jit
    def step(state):
        loss, slopes = jax.value_and_grad(lambda p: learn.log_error(p["net"], FRESH))(state.params)
        with jax.numpy_dtype_promotion("standard"):
            return state.apply_gradients(grads=slopes), loss

    losses = []
    for _ in range(30):
        state, loss = step(state)
        losses.append(loss)
    assert losses[-1] < losses[0] - 0.5
    assert eqx.tree_equal(state.params["net"].A, start.A)


def test_lamp_and_lista_follow_their_formulas():
    soft, matrix = denoisers.SoftThreshold(alpha=1.5), 100 * A.astype(float)
    for net in (learn.LAMP(matrix, 3, denoiser=soft), learn.LISTA(matrix, 3, denoiser=soft)):
        B, share = np.asarray(learn.unwrap(net).backward), 0.6 * isinstance(net, learn.LAMP)
        x, e = np.zeros(50), 0
        for _ in range(3):
            e = YS[0] - matrix @ x + share * np.count_nonzero(x) / 30 * e
            r, cut = x + B @ e, 1.5 * np.sqrt(np.mean(e**2) * 50 / np.sum(matrix**2))
            x = np.sign(r) * np.maximum(np.abs(r) - cut, 0)
        assert distance(net(YS[0]), x) < 1e-4
    with pytest.raises(ValueError, match="vmap"):
        net(YS)


def likelihood_of(model, batch, key):
    return -jnp.mean(model["prior"].log_evidence(batch, 0.01))


def test_fit_keeps_parameters_in_range_and_frozen_ones_still():
    x = priors.BernoulliGaussian(0.02, var=4.0).sample(jax.random.key(0), (50_000,))
    r = x + 0.1 * jax.random.normal(jax.random.key(1), x.shape)
    start = learn.freeze(
        {"prior": priors.BernoulliGaussian(0.5, var=1.0)}, lambda m: m["prior"].mean
    )
    prior = learn.unwrap(
        fit(start, [r], steps=200, loss=likelihood_of, optimizer=optax.adam(0.02))
    )["prior"]
    assert (prior.rate, prior.var, prior.mean) == pytest.approx((0.02, 4, 0), rel=0.1)


def test_a_trained_mixture_is_a_valid_prior():
    start = {"prior": priors.GaussianMixture([0.5, 0.5], vars=[0.0, 1.0])}
    weights = fit(start, [np.zeros(9)], steps=50, loss=likelihood_of)["prior"].weights
    assert weights[0] > 0.7
    assert float(weights.sum()) == pytest.approx(1)


def test_lista_on_a_function_starts_stable():
    net = learn.LISTA(jamp.operators.Function(lambda x: A @ x, 50), 16)
    assert learn.log_error(net, FRESH) < -3


def pull(model, target, key):
    return jnp.sum(jnp.abs(model - target.astype(model.dtype)) ** 2) + 0 * jax.random.normal(key)


def test_complex_weights_go_downhill():
    found = fit(
        jnp.zeros(1, complex), [np.array(1 + 2j)], steps=30, loss=pull, optimizer=optax.sgd(0.2)
    )
    np.testing.assert_allclose(found, 1 + 2j, rtol=1e-4)


def test_resuming_gives_the_uninterrupted_result(tmp_path):
    batches, options = list(np.arange(20.0)[:, None]), {"loss": pull, "optimizer": optax.adam(0.1)}
    whole = fit(jnp.zeros(1), batches, steps=20, **options)
    half = fit(jnp.zeros(1), batches, steps=8, checkpoint=tmp_path / "run", **options)
    resumed = fit(jnp.ones(1), batches, steps=20, checkpoint=tmp_path / "run", **options)
    assert half != resumed == whole


def test_training_that_is_not_finite_stops_with_its_last_good_weights():
    options = {"loss": pull, "optimizer": optax.sgd(0.25)}
    good, bad = np.ones(1), np.full(1, np.nan)
    assert fit(jnp.zeros(1), [good, bad, good], steps=3, **options) == 0.75
    with pytest.raises(learn.TrainingError, match="not finite") as caught:
        fit(jnp.zeros(1), [good] * 3 + [bad] * 20, **options)
    assert caught.value.model == 0.75
    with pytest.raises(learn.TrainingError):
        fit(jnp.zeros(1), iter([bad] * 2), **options)
