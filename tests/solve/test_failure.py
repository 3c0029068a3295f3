"""A run that goes wrong says so."""

import contextlib
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import priors
from tests.problems import M, N, distance, draw, families, normal, sparse


def test_a_diverged_run_raises_with_advice():
    p = draw("nonzero_mean")
    with pytest.raises(jamp.SolveError, match="VAMP"):
        jamp.solve(p.A, p.y, solver=jamp.AMP(damping=1.0))


def test_a_diverged_lane_spoils_neither_the_others_nor_their_gradient():
    good, bad = draw(), draw("nonzero_mean")

    @jax.jit
    def run(rate, A, y):
        def loss(rate):
            prior, solver = priors.BernoulliGaussian(rate), jamp.AMP(damping=1.0)
            batch = jax.vmap(lambda A, y: jamp.solve(A, y, prior, None, solver, steps=40))(A, y)
            return jnp.sum((batch.x[0] - good.x) ** 2), batch

        return jax.grad(loss, has_aux=True)(rate)

    gradient, batch = run(0.1, np.stack([good.A, bad.A]), np.stack([good.y, bad.y]))
    assert batch.status.tolist() == [jamp.Status.CONVERGED, jamp.Status.DIVERGED]
    assert np.isnan(batch.x[1]).all()
    assert distance(gradient, run(0.1, np.stack([good.A] * 2), np.stack([good.y] * 2))[0]) < 1e-4


def test_a_denoiser_that_returns_nan_fails():
    p = draw()
    with pytest.raises(jamp.SolveError, match="denoiser"):
        jamp.solve(p.A, p.y, lambda r, var: r * jnp.nan, solver=jamp.GAMP())


def test_only_the_default_cap_warns():
    p, crawling = draw(), jamp.GAMP(damping=1e-3)
    with pytest.warns(jamp.ConvergenceWarning, match="step cap"):
        assert not jamp.solve(p.A, p.y, solver=crawling).converged
    assert jamp.solve(p.A, p.y, solver=crawling, steps=900).status == jamp.Status.MAX_STEPS


@pytest.mark.parametrize("solver", [jamp.AMP(), jamp.GAMP()], ids=["AMP", "GAMP"])
def test_garbage_is_never_marked_converged(solver):
    verdicts = []
    for name in families.FAMILIES.keys() - {"complex"}:
        for seed in range(3):
            p = draw(name, seed, 256, 512)
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(jamp.SolveError):
                solution = jamp.solve(p.A, p.y, solver=solver)
                verdicts.append(int(solution.status))
                assert not solution.converged or distance(solution.x, p.x) < 0.05, (name, seed)
    assert {jamp.Status.CONVERGED, jamp.Status.UNRELIABLE} <= set(verdicts)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems_end_with_an_honest_error(seed):
    """Any matrix, sparsity, noise and units: no failure, and an error near what `var` claims."""
    rng = np.random.default_rng(seed)
    family = rng.choice(sorted(families.FAMILIES.keys() - {"complex"}))
    A = families.FAMILIES[family](rng, M, N) * 10 ** rng.uniform(-4, 4)
    x = sparse(rng, N, 10 ** rng.uniform(-1.3, 0)) * 10 ** rng.uniform(-4, 4)
    y = A @ x + np.std(A @ x) * 10 ** rng.uniform(-4, -0.5) * normal(rng, M)
    solution = jamp.solve(A, y)
    error = np.sum((np.asarray(solution.x) - x) ** 2)
    assert error < 1.1 * np.sum(x**2)
    assert 1 / 15 < float(solution.var.sum()) / error < 10
