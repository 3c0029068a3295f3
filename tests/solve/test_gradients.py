"""Implicit gradients, and both kinds under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import denoisers, ensembles, likelihoods, priors
from tests.problems import draw

pytestmark = [pytest.mark.small, pytest.mark.usefixtures("float64")]

TIGHT = {"steps": 400, "tol": 1e-13}
CLOSE = {"rtol": 1e-3, "equal_nan": False}  # a run that fails under jit gives NaN on both sides


def central(function, point, step=1e-6):
    steps = step * jnp.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in steps])


@pytest.mark.parametrize(
    ("family", "solver", "model"),
    [
        (
            "complex",
            jamp.GAMP(),
            lambda t: (denoisers.SoftThreshold(weight=20 + t), likelihoods.Gaussian(1e-3)),
        ),
        ("condition_100", jamp.VAMP(), lambda t: (priors.BernoulliGaussian(0.1 + t), None)),
    ],
    ids=["complex lasso", "VAMP with EM"],
)
def test_implicit_gradients_match_finite_differences(family, solver, model):
    p, other = draw(family), draw(family, seed=1)

    def loss(t):
        A, y = p.A + t[2].astype(p.A.dtype) * other.A, p.y + t[1].astype(p.y.dtype) * other.y
        solution = jamp.solve(A, y, *model(t[0]), solver, gradient="implicit", **TIGHT)
        return jnp.sum(jnp.abs(solution.x - p.x) ** 2) + solution.var.sum()

    both, point = jax.jit(jax.value_and_grad(loss)), jnp.zeros(3)
    np.testing.assert_allclose(both(point)[1], central(lambda t: both(t)[0], point, 1e-7), **CLOSE)


@pytest.mark.parametrize("gradient", ["unroll", "implicit"])
def test_a_hessian_through_a_batch_with_a_bad_lane(gradient):
    p = draw()
    ys = np.stack([p.y, np.nan * p.y]).astype(float)

    def loss(t):
        model = priors.BernoulliGaussian(0.1 + t[0], var=1.0), likelihoods.Gaussian(2e-4)
        solutions = jax.vmap(
            lambda y: jamp.solve(p.A, y, *model, jamp.AMP(), gradient=gradient, steps=50, tol=1e-13)
        )(ys)
        return jnp.sum((solutions.x[0] - p.x) ** 2)

    both = jax.jit(lambda t: jax.jvp(jax.value_and_grad(loss), (t,), (jnp.ones(1),)))
    point = jnp.zeros(1)
    (_, slope), (forward_slope, curvature) = both(point)
    np.testing.assert_allclose(
        [slope[0], forward_slope], central(lambda t: both(t)[0][0], point)[0], **CLOSE
    )
    np.testing.assert_allclose(curvature, central(lambda t: both(t)[0][1], point)[0], **CLOSE)


def test_gradients_through_vamp_where_singular_values_repeat():
    A = ensembles.Spectrum(np.ones(30), 30, 60).sample(jax.random.key(0))
    change, y = ensembles.IID(30, 60).sample(jax.random.key(1)), A[:, 3] - A[:, 9] + 0.01
    model = priors.BernoulliGaussian(0.1, var=1.0), likelihoods.Gaussian(1e-3)

    def loss(t):
        return jnp.sum(jamp.solve(A + t[0] * change, y, *model, jamp.VAMP(), **TIGHT).x ** 2)

    batched = jax.jit(jax.vmap(jax.value_and_grad(loss)))
    values, slopes = batched(jnp.array([[0.0], [1e-6], [-1e-6]]))
    np.testing.assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, **CLOSE)


def test_implicit_gradients_without_noise_and_without_a_fixed_point():
    p = draw()
    A, x = p.A.astype(float), p.x.astype(float)

    def slope(**options):
        def loss(c):
            model = priors.BernoulliGaussian(0.1, var=1.0), likelihoods.Gaussian(0.0)
            return jnp.sum(
                jamp.solve(A, c * (A @ x), *model, jamp.GAMP(), gradient="implicit", **options).x
                ** 2
            )

        return float(jax.jit(jax.grad(loss))(1.0))

    assert slope() == pytest.approx(2 * x @ x, rel=1e-3)
    assert np.isnan(slope(steps=3))


def test_a_schedule_has_no_fixed_point():
    p = draw()
    with pytest.raises(ValueError, match="needs a fixed point"):
        jamp.solve(p.A, p.y, solver=jamp.GAMP(jamp.PerStep([1.0, 0.5])), gradient="implicit")
