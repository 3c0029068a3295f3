"""Training denoisers, also from noisy data alone, and the networks built round them."""

import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import ndimage
from skimage import data

from jamp import denoisers, learn, operators
from tests.problems import db, distance, draw, noisy_training, sparse, white

KEY = jax.random.key(0)


class Gain(eqx.Module):
    gain: jax.Array

    def __call__(self, r, var):
        return self.gain * r


class FlaxGain(flax.linen.Module):
    @flax.linen.compact
    def __call__(self, r, var):
        return self.param("gain", flax.linen.initializers.ones, ()) * r


def trained(model, batch, loss):
    descent = optax.sgd(optax.linear_schedule(0.08, 0, 100))
    return learn.fit(model, [batch], steps=100, loss=loss, optimizer=descent, progress=False)


CLEAN = 3**0.5 * white(0, 16, 32, 32)
FIRST, SECOND = (CLEAN + white(seed, *CLEAN.shape) for seed in (1, 2))


@pytest.mark.parametrize(
    ("loss", "batch"),
    [
        (learn.Supervised(), (FIRST, CLEAN)),
        (learn.Noise2Noise(), (FIRST, SECOND)),
        (learn.SURE(1.0), FIRST),
        (learn.ScoreMatching(1.0), CLEAN),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_loss_finds_wieners_gain(loss, batch):
    linen = denoisers.Flax(FlaxGain(), FlaxGain().init(KEY, 1.0, 1.0))
    for model in (Gain(jnp.array(1.0)), linen):
        assert float(trained(model, batch, loss)(1.0, 1.0)) == pytest.approx(0.75, abs=0.015)


def test_score_matching_learns_a_score():
    model = trained(denoisers.Score(Gain(jnp.array(0.0))), CLEAN, learn.ScoreMatching(1.0))
    assert float(model.score(1.0, 1.0)) == pytest.approx(-1 / 4, abs=0.015)


def test_losses_without_clean_data_have_no_place_for_it():
    for name in ("Noise2Noise", "SURE", "Noise2Void"):
        loss, looks = noisy_training.LOSSES[name]
        assert noisy_training.CLEAN not in looks
        with pytest.raises(TypeError, match="each batch"):
            loss(Gain(1.0), (*[FIRST] * len(looks), CLEAN), KEY)


@pytest.mark.parametrize(("shape", "blind"), [((20,), 3), ((11, 13), 1), ((11, 13, 2), (1, 5))])
def test_noise2void_hides_what_it_asks_for_and_its_neighbours(shape, blind):
    mask, noisy = eqx.filter_jit(learn.Noise2Void(1.0, blind=blind).masked), white(0, *shape)
    spot = np.ones((*np.broadcast_to(blind, min(len(shape), 2)), *[1] * (len(shape) - 2)))
    asked = 0
    for seed in range(80):
        masked, weights = mask(noisy, jax.random.key(seed))
        hidden, asked = ndimage.binary_dilation(weights, spot), asked + weights
        np.testing.assert_array_equal(mask(noisy + 9 * hidden, jax.random.key(seed))[0], masked)
    assert np.mean(asked > 0) > 0.9


def test_a_wider_blind_spot_sees_through_correlated_noise():
    noise = ndimage.uniform_filter1d(white(0, 16, 32, 32), 3, mode="wrap") * 3**0.5

    def copied(model, r):
        return np.mean(np.square(jax.vmap(model, (0, None))(r, 1.0)))

    class Sideways(Gain):
        def __call__(self, r, var):
            return self.gain * (jnp.roll(r, 1, 1) + jnp.roll(r, -1, 1)) / 2

    narrow, wide = (
        trained(Sideways(jnp.array(0.5)), noise, learn.Noise2Void(1.0, blind=blind))
        for blind in (1, (1, 5))
    )
    assert copied(wide, noise) < 0.01 < 0.2 < copied(narrow, noise)


def test_a_unet_learns_to_denoise_from_one_noisy_picture():
    clean = data.camera().astype(np.float32)
    noisy = clean + 25 * white(0, 512, 512)
    tiles = (
        noisy.reshape(16, 32, 16, 32).transpose(0, 2, 1, 3).reshape(8, 32, 32, 32).swapaxes(0, 1)
    )
    net = learn.fit(
        denoisers.UNet(KEY, (16,)), tiles, steps=300, loss=learn.SURE(625), progress=False
    )
    assert db(np.mean((net(noisy, 625.0) - clean) ** 2) / 625) < -6.5


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_sure_reports_the_error_and_picks_the_best_strength(dtype):
    rng = np.random.default_rng(0)
    x = 5 * sparse(rng, (256, 256), 0.15, dtype is np.complex64)
    r = (x + np.asarray(jax.random.normal(KEY, x.shape, dtype))).astype(dtype)

    def error(alpha):
        return np.mean(np.abs(np.asarray(denoisers.SoftThreshold(alpha=alpha)(r, 1.0)) - x) ** 2)

    choice = learn.pick_strength(lambda a: denoisers.SoftThreshold(alpha=a), r, 1.0)
    assert error(choice.strength) < 1.005 * min(map(error, np.arange(0.5, 2, 0.05)))
    assert float(choice.error) == pytest.approx(error(choice.strength), rel=0.04)


def test_sure_counts_the_jumps_of_a_hard_threshold():
    x = 3 * sparse(np.random.default_rng(0), 2**17).astype(np.float32)
    r = x + white(1, x.size)
    found = learn.sure(lambda r, var: jnp.where(jnp.abs(r) > 2, r, 0), r, 1.0)
    assert float(found) == pytest.approx(np.mean((r * (np.abs(r) > 2) - x) ** 2), rel=0.05)


def test_a_denoiser_cannot_fool_sure_by_watching_the_noise_level():
    def watchful(r, var):
        return -20 * (jnp.mean(r**2) / var - 1) * r

    noise = white(0, 256, 4096)
    error = np.mean(jax.vmap(watchful, (0, None))(noise, 1.0) ** 2)
    assert float(learn.SURE(1.0)(watchful, noise, KEY)) == pytest.approx(float(error), abs=0.03)


def test_unfolded_amp_trains_from_measurements_alone(tmp_path):
    A, rng = draw().A.astype(np.float32), np.random.default_rng(0)
    xs = sparse(rng, (9, 64, A.shape[1])).astype(np.float32)
    ys = xs @ A.T + 0.004 * white(1, 9, 64, len(A))
    blank = learn.LDAMP(A, 8)
    net = learn.fit(blank, ys[1:], steps=100, loss=learn.layer_sure, progress=False)
    learn.save(tmp_path / "net", net)
    before, after = (
        eqx.filter_jit(learn.log_error)(v, (ys[0], xs[0]))
        for v in (blank, learn.load(tmp_path / "net"))
    )
    assert after < before - 5
    with pytest.raises(TypeError, match="LDAMP"):
        learn.layer_sure(learn.LAMP(A, 2), ys[0], KEY)


@pytest.mark.usefixtures("float64")
def test_modl_is_its_recursion_and_has_its_gradient():
    rng = np.random.default_rng(0)
    A = operators.Fourier((8, 8), (rng.random((8, 8)) < 0.5) | (np.eye(8) > 0))
    y, matrix = A @ rng.random((8, 8)), np.asarray(A.to_matrix(complex))
    blank = denoisers.UNet(KEY, (4,))
    unet = jax.tree.map(lambda v: np.asarray(v) + 0.05 * rng.standard_normal(v.shape), blank)
    net = learn.MoDL(A, 2, denoiser=unet)

    power = np.mean(np.abs(matrix.conj().T @ y) ** 2)
    x = np.full(64, np.asarray(y)[0] / 8)
    for level in learn.unwrap(net.level):
        fitted = np.linalg.solve(
            matrix.conj().T @ matrix + 0.05 * np.eye(64), matrix.conj().T @ y + 0.05 * x
        )
        x = np.ravel(unet(fitted.reshape(8, 8), level * power))
    assert distance(np.ravel(net(y)), fitted) < 1e-6

    @jax.jit
    def loss(scale):
        scaled = eqx.tree_at(lambda n: n.denoiser, net, jax.tree.map(lambda v: scale * v, unet))
        return jnp.sum(scaled(y).real ** 2)

    expected = float(loss(1 + 1e-5) - loss(1 - 1e-5)) / 2e-5
    assert float(jax.grad(loss)(1.0)) == pytest.approx(expected, rel=1e-4)
    cleaner = learn.MatchedFilter(A, denoiser=unet)
    assert distance(cleaner(1e3 * y), 1e3 * unet(A.H @ y, 0.01 * power)) < 1e-6


def test_training_a_denoiser_on_nan_stops_with_the_last_good_weights():
    batches = [FIRST] * 3 + [FIRST * np.nan] * 10
    with pytest.raises(learn.TrainingError, match="not finite") as caught:
        learn.fit(Gain(jnp.array(1.0)), batches, loss=learn.SURE(1.0), progress=False)
    assert 0.9 < caught.value.model.gain < 1
