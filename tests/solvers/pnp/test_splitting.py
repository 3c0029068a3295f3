"""Each splitting solver against a known answer, and when it fails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize
from skimage import data
from sklearn.linear_model import Lasso

import jamp
from jamp import denoisers, likelihoods, operators, priors
from tests.problems import distance, draw, ridge
from tests.problems.images import IMAGE, KERNEL, NOISE, psnr

BLUR = operators.Convolution(KERNEL, IMAGE.shape)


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
    rng = np.random.default_rng(0)
    A, y = rng.standard_normal((8, 12)), rng.standard_normal(8)

    def solve(var):
        model, solver = (priors.Gaussian(var=var), likelihoods.Gaussian(0.5)), kind(2.0, level=1.0)
        return jamp.solve(A, y, *model, solver, tol=1e-6, gradient="implicit").x

    def expected(var):
        return ridge(A, y, 1 / (var + 1)) * (var / (var + 1) if kind is jamp.HQS else 1)

    found, slope = jax.jit(lambda v: jax.jvp(solve, (v,), (1.0,)))(1.0)
    assert distance(found, expected(1.0)) < 1e-3
    assert distance(slope, (expected(1.001) - expected(0.999)) / 0.002) < 1e-2


def test_a_nonlinear_model_reaches_scipys_minimiser():
    rng = np.random.default_rng(0)
    B, x = rng.standard_normal((30, 10)) / 3, rng.standard_normal(10)
    y = 50 * np.exp(B @ x) + rng.standard_normal(30)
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


def test_diffpir_samples_differ_fit_the_data_and_stay_near_hqs():
    x, rng = data.camera()[90:154, 200:264].astype(np.float32), np.random.default_rng(0)
    A = operators.Convolution(np.ones((5, 5)) / 25, x.shape)
    y = A @ x + 5 * rng.standard_normal(x.shape, np.float32)
    model = denoisers.pretrained(), likelihoods.Gaussian(25.0)
    keys = jax.random.split(jax.random.key(0), 2)
    samples = jax.vmap(lambda key: jamp.solve(A, y, *model, jamp.DiffPIR(), key=key))(keys)
    assert samples.converged.all()
    assert np.std(samples.x[0] - samples.x[1]) > 1
    best = psnr(jamp.solve(A, y, *model).x, x)
    for sample, z in zip(samples.x, samples.z, strict=True):
        assert psnr(sample, x) > best - 1.5
        assert np.std(z - y) < 5.5


def test_diffpir_without_fresh_noise_draws_what_is_unseen_from_the_prior():
    seen = np.arange(4000) < 100
    solver = jamp.DiffPIR(100.0, fresh=0.0, first_level=1e4, level=1e-4)
    model = jamp.priors.Gaussian(var=4.0), likelihoods.Gaussian(1e-8)
    sample = jamp.solve(
        operators.Mask(seen), np.resize([2.0, -2.0], 100), *model, solver, steps=300
    )
    assert np.var(sample.x[~seen]) == pytest.approx(4, rel=0.1)
