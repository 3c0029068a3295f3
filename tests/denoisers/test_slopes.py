"""The variance that a denoiser is given, and the slope that it reports."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import denoisers, likelihoods, priors
from tests.problems import distance, draw, normal

pytestmark = pytest.mark.small


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_probe_sees_the_jumps_of_a_hard_threshold(is_complex):
    r = jnp.asarray(normal(np.random.default_rng(0), 400_000, is_complex))
    hard = denoisers.as_denoiser(lambda r, var: jnp.where(jnp.abs(r) > 1.5, r, 0))
    stein = np.mean(np.asarray(r.conj() * hard(r, 1.0)).real)  # E[conj(r) x] = E[dx/dr]
    assert float(hard.posterior(r, 1.0).var[0]) == pytest.approx(stein, rel=0.03)


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_shrinkage_curve_reports_its_own_slope(dtype):
    curve, r = denoisers.Shrinkage(), 4 * jax.random.normal(jax.random.key(0), (200,), dtype)
    directions = [jnp.full_like(r, v) for v in ((1, 1j) if dtype is complex else (1,))]
    slopes = [(jax.jvp(lambda r: curve(r, 0.8), (r,), (v,))[1] / v).real for v in directions]
    np.testing.assert_allclose(
        curve.posterior(r, 0.8).var, 0.8 * np.mean(slopes, 0), atol=1e-5, equal_nan=False
    )


@pytest.mark.parametrize("asks", [False, True])
def test_a_prior_that_is_not_separable_may_ask_for_a_variance_for_each_entry(asks):
    shapes = set()

    class Whole(priors.Gaussian):
        is_separable = False

        def posterior(self, r, var, *, key=None):
            shapes.add(jnp.shape(var))
            return super().posterior(r, var)

    class Asking(Whole):
        takes_entry_variances = True

    p = draw("uneven_columns")
    prior = (Asking if asks else Whole)(var=1.0)
    solution = jamp.solve(p.A, p.y, prior, likelihoods.Gaussian(1.0), jamp.GAMP())
    r, r_var = np.asarray(solution.r), np.asarray(solution.r_var)
    assert shapes == {p.x.shape if asks else ()}
    assert (distance(solution.x, r / (1 + r_var)) < 1e-4) == asks
    assert r_var.max() > 10 * r_var.min()
