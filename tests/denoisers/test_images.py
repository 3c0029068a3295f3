"""Image denoisers, against peers and their own definitions."""

import pickle

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
from safetensors.numpy import save_file
from skimage import data, restoration

import jamp
from jamp import denoisers
from tests.problems import DATA, distance
from tests.problems.images import psnr

CHECKPOINTS = DATA / "checkpoints"
CLEAN = data.camera()[100:195, 180:270].astype(np.float32)
NOISE = np.random.default_rng(0).standard_normal(CLEAN.shape, np.float32)
NOISY = CLEAN + 25 * NOISE


@pytest.mark.parametrize(
    ("make", "lead"),
    [
        (denoisers.pretrained, 1.2),
        (denoisers.BM3D, 0.8),
        (denoisers.NonLocalMeans, -0.1),
        (denoisers.TotalVariation, -0.1),
        (denoisers.Wiener, -0.7),
        (denoisers.Bilateral, -1.0),
        (denoisers.Wavelet, -1.5),
    ],
)
def test_quality_against_scikit_images_best_variation_in_any_units(make, lead):
    best = max(psnr(restoration.denoise_tv_chambolle(NOISY, w), CLEAN) for w in range(12, 28, 2))
    found = make()(NOISY, 625.0)
    assert psnr(found, CLEAN) > best + lead
    assert distance(make()(1e-6 * NOISY - 1e-4, 625e-12) * 1e6 + 100, found) < 1e-3
    assert distance(make()(CLEAN, 0.0), CLEAN) < 1e-3
    np.testing.assert_allclose(make()(0 * CLEAN, 0.0), 0, atol=1e-9)


def test_the_network_stays_sound_under_noise_as_large_as_the_range():
    assert psnr(denoisers.pretrained()(CLEAN + 255 * NOISE, 255.0**2), CLEAN) > 17.5


def test_total_variation_is_scikit_images_minimiser():
    expected = restoration.denoise_tv_chambolle(
        NOISY.astype(float), 10, eps=1e-12, max_num_iter=3000
    )
    assert distance(denoisers.TotalVariation(weight=2.0)(NOISY, 5.0), expected) < 3e-4


def test_the_wavelet_threshold_is_pywavelets():
    r = NOISY[:32, :32]
    coarse, *bands = pywt.wavedec2(r, "db4", "periodization", level=2)
    cut = [tuple(pywt.threshold(band, 30) for band in level) for level in bands]
    expected = pywt.waverec2([coarse, *cut], "db4", "periodization")
    assert distance(denoisers.Wavelet(weight=3.0, levels=2)(r, 10.0), expected) < 1e-5


@pytest.mark.parametrize("denoiser", [denoisers.NonLocalMeans(radius=2), denoisers.Wiener()])
def test_a_filter_is_its_own_operator(denoiser):
    r = NOISY[:12, :10]
    W = denoiser.operator(r, 625.0)
    assert distance(W @ r, denoiser(r, 625.0)) < 1e-5
    assert distance(W @ np.ones_like(r), np.ones_like(r)) < 1e-5
    other = NOISE[:12, :10]
    assert np.vdot(other, W @ r) == pytest.approx(np.vdot(W.H @ other, r), rel=1e-4)


def test_bm3d_has_a_derivative_and_takes_channels_and_complex_images():
    denoiser, r = denoisers.BM3D(radius=3), NOISY[:9, :14]
    both = denoiser(r + 1j * r[::-1], 1250.0)
    assert (
        distance(denoiser(np.stack([r, r[::-1]], -1), 625.0), np.stack([both.real, both.imag], -1))
        < 1e-4
    )
    assert float(jax.grad(lambda c: denoiser(r + c, 625.0).mean())(0.0)) == pytest.approx(
        1, abs=1e-3
    )
    with pytest.raises(ValueError, match="takes an image"):
        denoiser(r.ravel(), 625.0)


def test_a_numpy_denoiser_runs_in_a_batch_of_solves():
    def smooth(r, var):
        return restoration.denoise_tv_chambolle(r, 0.7 * var**0.5)

    seen = NOISE > 0
    A, ys = jamp.operators.Mask(seen), np.stack([CLEAN[seen], 2 * CLEAN[seen]])
    xs = jax.jit(jax.vmap(lambda y: jamp.solve(A, y, denoisers.NumPy(smooth)).x))(ys)
    assert psnr(xs[0], CLEAN) > 25
    assert distance(xs[1], 2 * xs[0]) < 1e-2


def test_a_flax_module_gives_its_estimate_and_gradients():
    class Gain(flax.linen.Module):
        @flax.linen.compact
        def __call__(self, r, var):
            return r * self.param("gain", lambda _: jnp.array(3.0)) / var

    denoiser = denoisers.Flax(Gain(), Gain().init(jax.random.key(0), NOISE, 1.0))
    assert distance(denoiser(NOISE, 2.0), 1.5 * NOISE) < 1e-6
    slopes = jax.grad(lambda d: d(jnp.ones(4), 2.0).sum())(denoiser)
    assert float(slopes.params["params"]["gain"]) == 2


@pytest.mark.parametrize("name", ["dncnn_old", "dncnn_colour"])
def test_dncnn_gives_pytorchs_output(name):
    expected = np.load(CHECKPOINTS / f"{name}.npz")
    found = denoisers.DnCNN(CHECKPOINTS, f"{name}.pth")(expected["r"], (25 / 255) ** 2)
    assert distance(found, expected["x"]) < 1e-5


@pytest.mark.parametrize("deviation", [0.01, 0.05])
def test_dncnn_is_shown_only_shades_that_it_knows(tmp_path, deviation):
    """This one finds no noise, but for what lies more than 0.5 outside [0, 1]."""
    centre = np.pad([[[[1.0]]]], [(0, 0), (0, 0), (1, 1), (1, 1)])
    tensors = {
        "model.0.weight": np.concatenate([centre, -centre]),
        "model.0.bias": np.array([-1.5, -0.5]),
        "model.2.weight": np.concatenate([centre, -centre], axis=1),
        "model.2.bias": np.zeros(1),
    }
    save_file(tensors, tmp_path / "clip.safetensors")
    ramp = np.add.outer(np.linspace(0, 1, 32), np.linspace(0, 1, 32)) - 5
    assert distance(denoisers.DnCNN(tmp_path / "clip.safetensors")(ramp, deviation**2), ramp) < 1e-6


def test_drunet_gives_deepinvs_output():
    expected, denoiser = (
        np.load(CHECKPOINTS / "drunet.npz"),
        denoisers.DRUNet(CHECKPOINTS / "drunet.pth"),
    )
    assert distance(denoiser.network(jnp.asarray(expected["r"]), 0.1), expected["x"]) < 1e-5
    with pytest.raises(ValueError, match="not a DnCNN"):
        denoisers.DnCNN(CHECKPOINTS / "drunet.pth")


def test_a_checkpoint_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    damaged = (CHECKPOINTS / "dncnn_old.pth").read_bytes()[:-50]
    for content in (pickle.dumps(Touch(), 2), damaged, b""):
        (tmp_path / "net.pth").write_bytes(content)
        with pytest.raises(ValueError, match="not a file of weights"):
            denoisers.DnCNN(tmp_path / "net.pth")
    assert not (tmp_path / "touched").exists()
