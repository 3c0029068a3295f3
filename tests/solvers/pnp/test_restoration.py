"""Restoring images with the solver and the settings that `solve` picks."""

import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage import restoration

import jamp
from jamp import denoisers, likelihoods, operators
from tests.problems import db, distance
from tests.problems.images import IMAGE, KERNEL, NOISE, psnr

BLUR = operators.Convolution(KERNEL, IMAGE.shape)


def test_deblurring_with_nothing_set_in_any_units_and_in_colour():
    y, network = BLUR @ IMAGE + 3 * NOISE, denoisers.pretrained()
    solution = jamp.solve(BLUR, np.stack([y, 1e-3 * y + 5 * KERNEL.sum()], -1), network)
    wiener = max(
        psnr(restoration.wiener(np.asarray(y), KERNEL, b, clip=False), IMAGE)
        for b in (0.003, 0.01, 0.03)
    )
    assert solution.converged.all()
    assert psnr(solution.x[..., 0], IMAGE) > wiener + 2
    assert distance(1e3 * (solution.x[..., 1] - 5), solution.x[..., 0]) < 1e-3
    assert 0.8 < solution.likelihood.noise_var.ravel()[0] / 9 < 1.7


def test_inpainting_beats_a_biharmonic_fill():
    seen = NOISE > 0.5
    found = jamp.solve(operators.Mask(seen), IMAGE[seen], denoisers.pretrained()).x
    assert (
        psnr(found, IMAGE) > psnr(restoration.inpaint_biharmonic(IMAGE * seen, ~seen), IMAGE) + 0.5
    )


def test_a_random_matrix_gets_message_passing_which_follows_its_prediction():
    ensemble, none = jamp.ensembles.IID(1200, IMAGE.size), likelihoods.Gaussian(0.0)
    A, denoiser = (
        operators.Dense(ensemble.sample(jax.random.key(0)), IMAGE.shape),
        denoisers.pretrained(views=1),
    )
    solution = jamp.solve(A, A @ IMAGE, denoiser, none, steps=30)
    predicted = jamp.state_evolution(ensemble, denoiser, none, truth=(IMAGE, none))
    assert solution.var.shape == IMAGE.shape
    assert abs(db(np.mean((solution.x - IMAGE) ** 2) / predicted.fixed_point)) < 1


@pytest.mark.parametrize("name", ["counts", "outliers"])
def test_other_likelihoods_beat_a_gaussian_one(name):
    x = IMAGE / 10 + 1
    likelihood = likelihoods.Poisson() if name == "counts" else likelihoods.GaussianMixture()
    y = (
        np.random.default_rng(1).poisson(BLUR @ x)
        if name == "counts"
        else BLUR @ x + 0.3 * NOISE + np.where(NOISE[::-1] > 1.6, 30.0, 0)
    )
    right, gaussian = (
        jamp.solve(BLUR, y, denoisers.TotalVariation(), v, steps=40).x for v in (likelihood, None)
    )
    assert distance(right, x) < distance(gaussian, x) * (1.03 if name == "counts" else 0.5)


def test_a_blur_that_does_not_wrap_round_is_refused():
    with pytest.raises(ValueError, match="mode"):
        jamp.solve(BLUR, ndimage.convolve(IMAGE, KERNEL, mode="reflect"), denoisers.pretrained())


def test_a_bright_point_on_the_seam_is_no_tear():
    bell, x = np.exp(-(np.arange(-3, 4) ** 2) / 5), np.zeros(IMAGE.shape, np.float32)
    A, x[1, 30] = operators.Convolution(np.outer(bell, bell), x.shape), 100
    assert jamp.solve(A, A @ x, denoisers.pretrained()).converged


def test_correlated_noise_is_not_amplified():
    noise = 12 * ndimage.gaussian_filter(NOISE, 0.7)
    y, d = BLUR @ IMAGE + noise, denoisers.pretrained()
    told = jamp.solve(BLUR, y, d, likelihoods.Gaussian(noise.var())).x
    assert psnr(jamp.solve(BLUR, y, d).x, IMAGE) > psnr(told, IMAGE) - 1.5


def test_noise_under_a_mask_is_found_and_gaps_are_not_taken_for_it():
    seen, d = np.random.default_rng(1).random(IMAGE.shape) < 0.7, denoisers.pretrained()
    noisy = jamp.solve(operators.Mask(seen), (IMAGE + 25 * NOISE)[seen], d)
    assert float(noisy.likelihood.noise_var) ** 0.5 == pytest.approx(25, rel=0.25)
    listed = jamp.solve(operators.Mask(seen), IMAGE[seen], d).x
    zeroed = jamp.solve(operators.Diagonal(1.0 * seen), IMAGE * seen, d).x
    assert psnr(zeroed, IMAGE) > psnr(listed, IMAGE) - 0.5
