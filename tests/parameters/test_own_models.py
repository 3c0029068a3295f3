"""A user's prior or likelihood, with declared parameters and no more than its three methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import likelihoods, priors, testing
from jamp.denoisers import Posterior
from tests.problems import distance, draw, normal

pytestmark = pytest.mark.small


def toward(centre, spread, r, var):
    """The posterior of a variable that is both N(centre, spread) and N(r, var)."""
    curvature = jnp.broadcast_to(1 / (spread + var), r.shape)
    score = (centre - r) * curvature
    return Posterior(r + var * score, var * spread * curvature, score, curvature)


def log_normal(value, var):
    return -(value**2 / var + jnp.log(2 * jnp.pi * var)) / 2


class Bell(priors.Prior):
    centre: jax.Array = jamp.parameter()
    spread: jax.Array = jamp.parameter("positive")

    def posterior(self, r, var, *, key=None):
        return toward(self.centre, self.spread, r, var)

    def log_evidence(self, r, var):
        return log_normal(r - self.centre, self.spread + var)

    def sample(self, key, shape, dtype=None):
        return self.centre + jnp.sqrt(self.spread) * jax.random.normal(key, shape)


class BellWithUnits(Bell):
    centre: jax.Array = jamp.parameter(units=1)
    spread: jax.Array = jamp.parameter("positive", units=2)


class Hiss(likelihoods.Likelihood):
    deviation: jax.Array = jamp.parameter("positive")

    def posterior(self, y, p, var):
        return toward(y, self.deviation**2, p, var)

    def log_evidence(self, y, p, var):
        return log_normal(y - p, self.deviation**2 + var)

    def sample(self, key, z):
        return z + self.deviation * jax.random.normal(key, z.shape)


class HissWithUnits(Hiss):
    deviation: jax.Array = jamp.parameter("positive", units=1)
    y_has_units = True


any_units = pytest.mark.parametrize("unit", [1e-4, 1.0, 1e2, 1e4])


def measured(unit):
    """With twice as many measurements as unknowns, so that x and the noise can be told apart."""
    rng, A = np.random.default_rng(0), draw().A.T
    x, noise = unit * (3 + 2 * normal(rng, 150)), unit * 0.1 * normal(rng, 300)
    return A, A @ x + noise, x, noise


@any_units
@pytest.mark.parametrize("kind", [Bell, BellWithUnits])
def test_a_users_prior_learns_its_parameters_in_any_units(kind, unit):
    A, y, x, _ = measured(unit)
    solution = jamp.solve(A, y, kind(), solver=jamp.GAMP())
    assert solution.converged
    assert type(solution.prior) is kind
    assert distance(solution.x, x) < 0.04
    found = [solution.prior.centre, solution.prior.spread]
    np.testing.assert_allclose(found, [x.mean(), x.var()], rtol=0.02)


@any_units
@pytest.mark.parametrize("kind", [Hiss, HissWithUnits])
def test_a_users_likelihood_learns_its_parameter_in_any_units(kind, unit):
    A, y, x, noise = measured(unit)
    solution = jamp.solve(A, y, priors.Gaussian(3 * unit, 4 * unit**2), kind(), jamp.GAMP())
    assert solution.converged
    assert distance(solution.x, x) < 0.04
    assert float(solution.likelihood.deviation) == pytest.approx(noise.std(), rel=0.15)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Bell(spread=-1.0), "Bell's spread must be positive"),
        (lambda: Bell(spread=jamp.Learn(0.0)), "Bell's spread must be positive"),
        (lambda: BellWithUnits(centre=np.nan), "BellWithUnits's centre must be finite"),
        (lambda: Bell(centre=1j), "Bell's centre must be real"),
        (lambda: Bell(centre="middle"), "centre"),
        (lambda: Hiss(0.0), "Hiss's deviation must be positive"),
        (lambda: jamp.parameter("large"), "domain must be one of"),
    ],
)
def test_a_bad_value_of_a_users_parameter_is_refused_by_name(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()


def test_the_public_check_refuses_a_number_with_undeclared_units():
    class Hiding(BellWithUnits):
        centre: float = 0.0

    for kind in (Bell, BellWithUnits):
        testing.check_denoiser(kind(1.0, 2.0))
    with pytest.raises(AssertionError, match="every number with units"):
        testing.check_denoiser(Hiding(1.0, 2.0))
