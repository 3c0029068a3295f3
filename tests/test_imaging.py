"""Splitting solvers and imaging operators."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, optimize, signal
from skimage import data, restoration
from sklearn.linear_model import Lasso

import jamp
from bench.denoising import psnr
from jamp import denoisers, likelihoods, operators, priors
from tests.problems import db, distance, draw, normal, ridge

RNG = np.random.default_rng(0)
IMAGE = data.camera()[100:228:2, 170:298:2].astype(np.float32)
NOISE = RNG.standard_normal(IMAGE.shape, np.float32)
KERNEL = np.eye(7) / 10 + np.eye(7)[3] * 0.3 / 49
BLUR = operators.Convolution(KERNEL, IMAGE.shape)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "mirror", "nearest", "constant", "valid"])
def test_convolution_is_scipys(mode):
    kernel, x = RNG.standard_normal((4, 3)), RNG.standard_normal((9, 7))
    A = operators.Convolution(kernel, x.shape, mode)
    expected = (
        signal.convolve(x, kernel, mode)
        if mode == "valid"
        else ndimage.convolve(x, kernel, mode=mode)
    )
    assert distance(A @ x, expected) < 1e-5
    assert np.vdot(A.H @ expected, x) == pytest.approx(np.vdot(expected, expected), rel=1e-4)


@pytest.mark.parametrize(
    "A",
    [
        operators.Convolution(normal(RNG, (7, 3), True), (6, 5)),
        operators.Downsample(2, (6, 8)) @ operators.Convolution(KERNEL, (6, 8)),
        operators.MultiCoilFourier(normal(RNG, (4, 5, 3), True)),
    ],
    ids=["convolution", "downsampling", "coils"],
)
def test_exact_solves(A):
    jamp.testing.check_operator(A)
    y = normal(RNG, A.output_shape)
    found = A.ridge(jnp.asarray(y), 1e-2, tol=1e9).x  # at which conjugate gradients take no step
    assert (
        distance(found.ravel(), ridge(np.asarray(A.to_matrix(), complex), y.ravel(), 1e-2)) < 1e-3
    )


@pytest.mark.parametrize("solver", [jamp.ADMM(), jamp.ProximalGradient()], ids=["ADMM", "gradient"])
def test_the_lasso_is_scikit_learns(solver):
    p = draw()
    solution = jamp.solve(
        p.A, p.y, denoisers.SoftThreshold(weight=20.0), likelihoods.Gaussian(1e-3), solver
    )
    expected = Lasso(0.02 / len(p.y), fit_intercept=False, tol=1e-10, max_iter=10**5).fit(p.A, p.y)
    assert solution.converged
    assert solution.var is None
    assert distance(solution.x, expected.coef_) < 1e-3
    void = jamp.solve(
        p.A, p.y, denoisers.SoftThreshold(weight=1e5), likelihoods.Gaussian(1e-3), solver
    )
    assert void.converged
    assert not void.x.any()


@pytest.mark.parametrize("penalty", [denoisers.TotalVariation(0.1), denoisers.Wavelet(0.1)])
def test_admm_and_proximal_gradient_share_a_minimiser(penalty):
    y, noise = BLUR @ IMAGE + 3 * NOISE, likelihoods.Gaussian(9.0)
    admm, gradient = (
        jamp.solve(BLUR, y, penalty, noise, s).x for s in (None, jamp.ProximalGradient())
    )
    assert distance(admm, gradient) < 1e-3


@pytest.mark.parametrize("kind", [jamp.HQS, jamp.RED])
def test_linear_fixed_points_and_their_implicit_gradients(kind):
    A, y = RNG.standard_normal((8, 12)), RNG.standard_normal(8)

    def solve(var):
        model, solver = (priors.Gaussian(var=var), likelihoods.Gaussian(0.5)), kind(2.0, level=1.0)
        return jamp.solve(A, y, *model, solver, tol=1e-6, gradient="implicit").x

    def expected(var):
        return ridge(A, y, 1 / (var + 1)) * (var / (var + 1) if kind is jamp.HQS else 1)

    found, slope = jax.jit(lambda v: jax.jvp(solve, (v,), (1.0,)))(1.0)
    assert distance(found, expected(1.0)) < 1e-3
    assert distance(slope, (expected(1.001) - expected(0.999)) / 0.002) < 1e-2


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


def test_a_nonlinear_model_reaches_scipys_minimiser():
    B, x = RNG.standard_normal((30, 10)) / 3, RNG.standard_normal(10)
    y = 50 * np.exp(B @ x) + RNG.standard_normal(30)
    A = operators.Nonlinear(lambda x: 50 * jnp.exp(jnp.asarray(B) @ x), 10)
    solution = jamp.solve(A, y, denoisers.SoftThreshold(weight=100.0), likelihoods.Gaussian(1.0))

    def cost(parts):
        return np.sum((y - 50 * np.exp(B @ (parts[:10] - parts[10:]))) ** 2) / 2 + 100 * parts.sum()

    parts = optimize.minimize(cost, np.zeros(20), bounds=[(0, 5)] * 20, tol=1e-14).x
    assert distance(solution.x, parts[:10] - parts[10:]) < 2e-3
    assert distance(solution.z, A @ solution.x) < 1e-5
    with pytest.raises(TypeError, match="Nonlinear"):
        jamp.solve(A, y, solver=jamp.VAMP())


def test_a_run_that_oscillates_says_so():
    def contrary(r, var):
        return -jnp.sign(r)

    A, solver = operators.Mask([True, False, False]), jamp.HQS(level=1.0)
    with pytest.warns(jamp.ConvergenceWarning, match="oscillates"):
        solution = jamp.solve(A, [1.0], contrary, likelihoods.Gaussian(1.0), solver, steps=40)
    assert solution.status == jamp.Status.OSCILLATING
    with pytest.raises(ValueError, match="falling schedule"):
        jamp.solve(A, [1.0], contrary, solver=jamp.HQS(), gradient="implicit")


@pytest.mark.parametrize("kind", [jamp.ADMM, jamp.HQS, jamp.RED, jamp.ProximalGradient])
def test_blank_lanes_leave_a_batch_and_its_gradient_alone(kind):
    A = operators.Convolution(KERNEL, (16, 16))
    y = A @ IMAGE[:16, 16:32] + NOISE[:16, :16]

    def loss(gain):
        def solve(y):
            return jamp.solve(
                A,
                gain * y,
                lambda r, var: r / (1 + var / jnp.var(y + NOISE[:16, :16])),
                solver=kind(),
                steps=4,
            )

        batch = jax.vmap(solve)(jnp.stack([y, 0 * y, 0 * y + 3]))
        return jnp.sum(batch.x[0] ** 2), batch.status

    both = jax.jit(jax.value_and_grad(loss, has_aux=True))
    (_, status), slope = both(1.0)
    assert status.tolist() == [0, 0, 0]
    assert float(slope) == pytest.approx(
        float(both(1.01)[0][0] - both(0.99)[0][0]) / 0.02, rel=1e-2
    )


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
