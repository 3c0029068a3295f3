"""What every solver must do: exact answers where they exist, and jit, vmap and grad."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import denoisers, likelihoods, priors
from tests.problems import SOLVERS, distance, draw, ridge, true_model
from tests.problems.families import gap_db

pytestmark = pytest.mark.small

every_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


class Shrink(denoisers.Denoiser):
    strength: jax.Array

    def __call__(self, r, var):
        return r * r**2 / (r**2 + self.strength * var)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["GAMP", "VAMP", "VAMP-products", "VAMP-entrywise"])
def test_a_gaussian_prior_gives_ridge_regression(name):
    p = draw("complex")
    model = priors.Gaussian(var=2.0), likelihoods.Gaussian(0.5)
    solution = jamp.solve(p.A, p.y, *model, SOLVERS[name], tol=1e-10)
    assert solution.x.dtype == np.complex128
    assert distance(solution.x, ridge(p.A, p.y, 0.25)) < 1e-8
    exact = np.diag(np.linalg.inv(p.A.conj().T @ p.A / 0.5 + np.eye(p.x.size) / 2)).real
    assert distance(solution.var, exact) < (1e-8 if name == "VAMP-entrywise" else 0.05)


@every_solver
def test_vmap_over_matrices_data_and_parameters(solver):
    problems = [draw(seed=seed) for seed in range(4)]
    A, y = (np.stack([getattr(p, name) for p in problems]) for name in "Ay")
    rates = np.array([0.1, 0.12, 0.1, 0.1])
    A[2, 5, 5], rates[3] = np.nan, -1

    def solve(A, y, rate):
        return jamp.solve(A, y, priors.BernoulliGaussian(rate), solver=solver)

    batch = jax.jit(jax.vmap(solve))(A, y, rates)
    assert batch.status.tolist() == [0, 0, jamp.Status.INVALID_INPUT, jamp.Status.INVALID_INPUT]
    assert np.isnan(batch.x[2:]).all()
    for lane in range(2):
        assert distance(batch.x[lane], solve(A[lane], y[lane], rates[lane]).x) < 5e-4
        assert gap_db(np.asarray(batch.x[lane]), problems[lane]) < 3


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["AMP", "VAMP", "VAMP-products", "VAMP-entrywise", "RelaxedBP"])
def test_gradients_match_finite_differences(name):
    p = draw()
    direction = np.random.default_rng(0).standard_normal(p.y.shape)
    # With products alone the spectrum is an estimate, and only its scale is differentiated.
    change = p.A if name == "VAMP-products" else draw(seed=1).A

    def loss(t):
        prior = priors.BernoulliGaussian(0.1 + t[0])  # the rest is learned
        y = p.y + t[1] * direction
        x = jamp.solve(p.A + t[2] * change, y, prior, None, SOLVERS[name], steps=80, tol=1e-12).x
        return jnp.sum((x - p.x) ** 2)

    point, evaluate = jnp.zeros(3), jax.jit(loss)
    expected = [(evaluate(step) - evaluate(-step)) / 2e-6 for step in 1e-6 * jnp.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(point), expected, rtol=1e-3, equal_nan=False)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["GAMP", "VAMP"])
def test_both_modes_differentiate_a_denoisers_weights(name):
    p = draw()

    @jax.jit
    def loss(strength):
        noise = likelihoods.Gaussian(p.noise_var)
        solver = type(SOLVERS[name])(damping=0.9)
        return jnp.sum(
            (jamp.solve(p.A, p.y, Shrink(strength), noise, solver, steps=6).x - p.x) ** 2
        )

    expected = float(loss(4 + 1e-5) - loss(4 - 1e-5)) / 2e-5
    assert float(jax.grad(loss)(4.0)) == pytest.approx(expected, rel=1e-4)
    assert float(jax.jacfwd(loss)(4.0)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["GAMP", "VAMP"])
def test_bad_lanes_leave_a_shared_gradient_alone(name):
    p = draw()
    A, y = np.stack([p.A] * 4), np.stack([p.y] * 4)
    y[1, 0], A[2, 0, 0], y[3] = np.nan, np.inf, 0

    @jax.jit
    @jax.grad
    def gradient(rate, A, y):
        prior = priors.BernoulliGaussian(rate)
        x = jax.vmap(lambda A, y: jamp.solve(A, y, prior, None, SOLVERS[name], steps=30).x)(A, y)
        return jnp.sum((x[0] - p.x) ** 2)

    clean = gradient(0.1, np.stack([p.A] * 4), np.stack([p.y] * 4))
    assert float(gradient(0.1, A, y)) == pytest.approx(float(clean), rel=1e-3)


@pytest.mark.parametrize("name", ["default", "VAMP-products", "VAMP-entrywise"])
def test_resuming_continues_the_same_run(name):
    """With EM. The public check resumes each solver as it is by default."""
    p, solver = draw(), SOLVERS[name]
    whole = jamp.solve(p.A, p.y, solver=solver, steps=4, tol=0)
    resumed = jamp.solve(p.A, p.y, solver=solver, steps=4, tol=0, init=whole)
    longer = jamp.solve(p.A, p.y, solver=solver, steps=8, tol=0)
    assert distance(resumed.x, longer.x) < 1e-4 < distance(whole.x, longer.x)


@pytest.mark.parametrize("name", ["AMP", "GAMP", "VAMP"])
def test_a_plain_function_is_a_denoiser(name):
    p = draw(m=500, n=1000)

    def soft(r, var):
        return jnp.sign(r) * jnp.maximum(jnp.abs(r) - 1.3 * jnp.sqrt(var), 0)

    solution = jamp.solve(p.A * 1e3, p.y, soft, solver=SOLVERS[name])
    assert solution.support is None
    assert distance(solution.x * 1e3, p.x) < 0.02


def test_gamp_takes_a_users_likelihood():
    class Offset(likelihoods.Likelihood):
        noise: likelihoods.Gaussian = eqx.field(converter=likelihoods.Gaussian)

        def posterior(self, y, p, var):
            return self.noise.posterior(y - 7, p, var)

        def log_evidence(self, y, p, var):
            return self.noise.log_evidence(y - 7, p, var)

        def sample(self, key, z):
            return self.noise.sample(key, z) + 7

    p = draw()
    prior, noise = true_model(p)
    expected = jamp.solve(p.A, p.y, prior, noise).x
    assert distance(jamp.solve(p.A, p.y + 7, prior, Offset(p.noise_var)).x, expected) < 1e-3
