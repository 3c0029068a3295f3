"""The default with all of its fallbacks, which are slow to compile."""

import jax
import numpy as np
import pytest

import jamp
from jamp._solve import attempt as _attempt
from jamp._solve import auto as _default
from tests.problems import M, N, distance, draw, normal, sparse
from tests.solvers import test_conformance


def test_pure_noise_gives_almost_nothing():
    A = draw().A
    for seed in range(8):
        y = normal(np.random.default_rng(seed), M)
        assert np.linalg.norm(jamp.solve(A, y).z) < 0.5 * np.linalg.norm(y)


def test_the_choice_is_made_per_lane_inside_jit():
    problems = [draw(name) for name in ("iid", "condition_100", "zero_one")]
    A, y = (np.stack([getattr(p, name) for p in problems]) for name in "Ay")
    batch = jax.jit(jax.vmap(jamp.solve))(A, y)
    assert batch.used_vamp.tolist() == [False, True, False]
    assert all(distance(x, p.x) < 0.03 for x, p in zip(batch.x, problems, strict=True))


@pytest.mark.filterwarnings("ignore::jamp.ConvergenceWarning")
def test_near_the_threshold_a_fallback_neither_overfits_nor_runs_unasked(monkeypatch):
    asked = []

    def attempt(solver, request, settings, enabled=None):
        asked.append(enabled)
        return _attempt.attempt(solver, request, settings, enabled)

    monkeypatch.setattr(_default, "attempt", attempt)
    rng, A = np.random.default_rng(1), draw().A
    xs = sparse(rng, (N, 60), np.linspace(0.28, 0.38, 60))
    solution = jamp.solve(A, A @ xs + 0.007 * normal(rng, (M, 60)))
    claimed = np.sum(solution.var, axis=0) / np.sum((np.asarray(solution.x) - xs) ** 2, axis=0)
    assert np.sum(solution.converged) > 50
    assert np.min(claimed[solution.converged]) > 1 / 10
    _, pooled, sampled, *entrywise = asked
    assert all(np.all(lanes <= sampled) for lanes in entrywise)
    assert np.all(sampled <= pooled)


def test_gradients_match_finite_differences():
    with jax.enable_x64(True):
        test_conformance.test_gradients_match_finite_differences("default")
