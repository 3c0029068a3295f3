"""Figures show the numbers that they were given."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import jamp
from tests.problems import db, draw

pytestmark = pytest.mark.small


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_run_against_its_prediction(ax):
    errors = np.geomspace(1, 1e-3, 6) * np.array([[0.5], [1], [9]])
    predicted = jamp.Evolution(errors[0, :4], None, None, None)
    run, prediction = jamp.plot.evolution(errors, predicted, ax=ax).lines
    np.testing.assert_allclose(run.get_ydata(), db(errors[1, :4]))
    np.testing.assert_allclose(prediction.get_ydata(), db(errors[0, :4]))


def test_a_solution_with_its_error_bars_and_history(ax):
    p = draw()
    solution = jamp.solve(p.A, p.y)
    bars = np.array(jamp.plot.estimate(solution, p.x, ax=ax).collections[0].get_segments())
    np.testing.assert_allclose(np.ptp(bars[..., 1], axis=1), 4 * np.sqrt(solution.var), atol=1e-6)
    shown = jamp.plot.evolution(solution, ax=ax).lines[-1].get_ydata()
    np.testing.assert_allclose(shown, db(solution.history.mse[: solution.steps]))


def test_a_phase_diagram(ax):
    errors = np.array([[1, 0.1, 0], [1, 1, 0.01]])
    jamp.plot.phase_diagram([1, 2, 3], [0.1, 0.2], errors, thresholds={"GAMP": [1.5, 2.5]}, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), [[0, -10, -60], [0, 0, -20]])
    with pytest.raises(ValueError, match="a row for each"):
        jamp.plot.phase_diagram([1, 2, 3], [0.1, 0.2], errors.T, ax=ax)
