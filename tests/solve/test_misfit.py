"""An answer that fits y far worse than 0 does is flagged, and an honest one is not."""

import contextlib
import warnings

import numpy as np
import pytest

import jamp
from jamp import likelihoods, priors
from tests.problems import distance, draw, true_model

pytestmark = pytest.mark.small

P = draw()
KINDS = ["AMP", "GAMP", "VAMP", "HQS", "ADMM", "RED", "ProximalGradient", "DiffPIR"]


def stuck(r, var):
    """Every solver settles at once on this, which has nothing to do with y."""
    return 0 * r + 100.0


def assert_flagged(**options):
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(jamp.SolveError):
        warnings.simplefilter("always")
        solution = jamp.solve(P.A, P.y, stuck, **options)
        assert solution.status == jamp.Status.UNRELIABLE
        assert not solution.converged
        said = [str(w.message) for w in caught if w.category is jamp.ConvergenceWarning]
        assert said == [solution.message]


@pytest.mark.parametrize("name", ["default", *KINDS])
def test_a_denoiser_that_ignores_the_data_never_converges(name):
    assert_flagged(solver=None if name == "default" else getattr(jamp, name)())


@pytest.mark.parametrize(
    "options",
    [
        {"solver": jamp.GAMP(), "steps": 5},
        {"solver": jamp.ADMM(), "steps": 5},
        {"solver": jamp.VAMP(jamp.PerStep([1.0, 0.9, 0.8]))},
        {
            "solver": jamp.GAMP(),
            "likelihood": likelihoods.Gaussian(jamp.PerStep([1e-2, 1e-3, 2e-4])),
        },
        {"solver": jamp.GAMP(), "likelihood": likelihoods.Laplace()},
    ],
    ids=["GAMP, 5 steps", "ADMM, 5 steps", "PerStep damping", "PerStep noise", "Laplace"],
)
def test_nor_is_it_silent_in_a_run_of_fixed_length_or_under_other_noise(options):
    assert_flagged(**options)


@pytest.mark.parametrize("solver", [None, jamp.AMP(), jamp.VAMP()], ids=["default", "AMP", "VAMP"])
def test_an_honest_run_stopped_after_one_step_is_not_flagged(solver):
    solution = jamp.solve(P.A, P.y, *true_model(P), solver, steps=1)
    assert solution.status == jamp.Status.MAX_STEPS
    assert distance(solution.x, P.x) > 0.3


@pytest.mark.parametrize(("mean", "y"), [(4.0, 0.5), (3.0, -1.0), (-5.0, 0.1)])
def test_a_prior_that_one_measurement_surprises_is_not_flagged(mean, y):
    """The posterior mean fits y worse than 0 does, as chance allows."""
    solution = jamp.solve(np.eye(1), [y], priors.Gaussian(mean, 1.0), likelihoods.Gaussian(1.0))
    assert solution.converged
    assert float(solution.x[0]) == pytest.approx((mean + y) / 2, rel=1e-3)
    assert abs(solution.x[0] - y) > abs(y)
