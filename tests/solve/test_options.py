"""What `solve` does with `init`, `save` and `PerStep`."""

import numpy as np
import pytest

import jamp
from jamp import priors
from tests.problems import distance, draw, true_model

pytestmark = pytest.mark.small


def test_new_values_do_not_recompile():
    traces = []

    def save(x):
        traces.append(1)
        return x[0]

    for seed, rate in enumerate([0.1, 0.2, 1]):
        p, before = draw(seed=seed), len(traces)
        prior, noise = priors.BernoulliGaussian(rate, var=jamp.Learn(rate)), true_model(p)[1]
        jamp.solve(p.A, p.y, prior, noise, jamp.GAMP(0.8 + rate / 10), tol=rate / 1e3, save=save)
        assert (len(traces) > before) == (seed == 0)


def test_history_holds_what_save_returns():
    p = draw()
    solution = jamp.solve(p.A * 10, p.y, steps=40, save=lambda x: {"x": x})
    assert solution.history["x"].shape == (40, p.x.size)
    assert distance(solution.history["x"][-1], solution.x) < 1e-6
    assert distance(solution.history["x"][0], solution.x) > 0.1


def test_a_good_start_saves_steps():
    p = draw()
    cold, warm = (jamp.solve(p.A, p.y, *true_model(p), init=x) for x in (0 * p.x, p.x))
    assert warm.steps < cold.steps
    assert distance(warm.x, cold.x) < 1e-3


def test_a_finished_run_resumes_on_new_data():
    p = draw()
    x = np.roll(p.x, 1)
    solution = jamp.solve(p.A, p.A @ x + p.y - p.A @ p.x, init=jamp.solve(p.A, p.y))
    assert distance(solution.x, x) < 0.02


def test_per_step_stands_for_a_leaf_or_a_module():
    p, rates = draw(), [0.3, 0.2, 0.1]
    noise, solver = true_model(p)[1], jamp.GAMP(jamp.PerStep([1.0, 0.9, 0.8]))
    models = [priors.BernoulliGaussian(rate, var=1.0) for rate in rates]
    stepped = None
    for prior, damping in zip(models, [1.0, 0.9, 0.8], strict=True):
        stepped = jamp.solve(p.A, p.y, prior, noise, jamp.GAMP(damping), steps=1, init=stepped)
    for prior in (priors.BernoulliGaussian(jamp.PerStep(rates), var=1.0), jamp.PerStep(models)):
        solution = jamp.solve(p.A, p.y, prior, noise, solver)
        assert solution.steps == 3
        assert distance(solution.x, stepped.x) < 1e-5


def test_another_solver_goes_on_from_a_solution():
    p, first, second = draw(), jamp.GAMP(), jamp.VAMP()
    early = jamp.solve(p.A, p.y, *true_model(p), first, steps=8, tol=0)
    resumed = jamp.solve(p.A, p.y, *true_model(p), second, steps=8, tol=0, init=early)
    assert distance(resumed.x, p.x) < 0.02
    assert resumed.history.mse[0] < early.history.mse[-1] < early.history.mse[0] / 10


def test_save_keeps_the_denoisers_input_by_name():
    p = draw()
    solution = jamp.solve(p.A * 10, p.y, solver=jamp.GAMP(), steps=40, save=("r", "r_var"))
    assert solution.history.keys() == {"r", "r_var"}
    for name, kept in solution.history.items():
        assert kept.shape == (40, p.x.size)
        assert distance(kept[-1], getattr(solution, name)) < 1e-5
        assert distance(kept[0], getattr(solution, name)) > 0.1
    with pytest.raises(TypeError, match="save must be"):
        jamp.solve(p.A, p.y, save=("r", "residual"))
