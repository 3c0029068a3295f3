"""Every solver passes the public check, and one that a user writes gets all that `solve` adds."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest

import jamp
from jamp import likelihoods, priors, testing
from jamp.solvers import Curvature, Score, X, XVar, Z, ZVar, damp
from tests.problems import distance, draw, normal, true_model
from tests.problems.nonlinear import error, problem

pytestmark = pytest.mark.small


def scalar_gamp(problem, state, x_bar, damping):
    """For iid matrices. Returns the first eight fields of an `Estimate`."""
    x, x_var, old_s = state.x, state.x_var, state.s
    p_var = jnp.full_like(old_s, jnp.mean(x_var) * problem.frobenius / problem.count)
    p = problem.A.forward(x) - p_var * old_s
    _, _, s, s_var = problem.g_out(p, p_var)
    scale = problem.residual_scale(s, s_var)
    s, s_var = damp((old_s, state.s_var), (scale * s, scale * s_var), damping)
    r_var = jnp.full_like(x, x.size / problem.frobenius / jnp.mean(s_var))
    r = x_bar + r_var * problem.A.adjoint(s)
    x, x_var, _, _ = problem.g_in(r, r_var)
    return x, x_var, r, r_var, p, p_var, s, s_var


class OnlyAStep(jamp.Solver):
    def step(self, problem, cache, state, damping):
        old_x_bar = state.r - state.r_var * problem.A.adjoint(state.s)  # it has no field
        x_bar = damp(old_x_bar, state.x, damping)
        return jamp.Estimate(*scalar_gamp(problem, state, x_bar, damping))


class DampedState(NamedTuple):
    x: X
    x_var: XVar
    r: X
    r_var: XVar
    p: Z
    p_var: ZVar
    s: Score
    s_var: Curvature
    x_bar: X


class OwnState(jamp.Solver):
    def init(self, problem, cache, start):
        return DampedState(*super().init(problem, cache, start).messages, start.mean)

    def step(self, problem, cache, state, damping):
        x_bar = damp(state.x_bar, state.x, damping)
        messages = scalar_gamp(problem, state, x_bar, damping)
        return DampedState(*messages, x_bar)


BUILT_IN = [
    *(jamp.AMP, jamp.GAMP, jamp.VAMP, jamp.MLVAMP, jamp.RelaxedBP, jamp.Gibbs),
    *(jamp.ADMM, jamp.HQS, jamp.RED, jamp.ProximalGradient, jamp.DiffPIR, jamp.BiGAMP),
]
own_solvers = pytest.mark.parametrize("kind", [OnlyAStep, OwnState])


@pytest.mark.parametrize("kind", [*BUILT_IN, OwnState])
def test_a_solver_passes_the_public_check(kind):
    testing.check_solver(kind())


def test_every_exported_solver_is_checked():
    members = (getattr(jamp, name) for name in jamp.__all__)
    exported = {v for v in members if isinstance(v, type) and issubclass(v, jamp.Solver)}
    assert exported - {jamp.Solver} == set(BUILT_IN)


@pytest.mark.filterwarnings("ignore::jamp.ConvergenceWarning")
def test_the_public_check_catches_a_solver_that_misstates_its_error():
    class Timid(OwnState):
        def estimate(self, state):
            return super().estimate(state)._replace(x_var=100 * state.x_var)

    with pytest.raises(AssertionError, match="var sums to about the error"):
        testing.check_solver(Timid())


def test_a_solver_is_told_about_how_large_a_is_whatever_seed_drew_it():
    class Telling(jamp.Solver):
        def step(self, problem, cache, state, damping):
            share = problem.frobenius / jnp.sum(problem.A.to_matrix() ** 2)
            return state._replace(r_var=share * state.x_var)

    for seed in range(4):
        p = draw(seed=seed)
        solution = jamp.solve(p.A, p.y, *true_model(p), Telling(), steps=1)
        assert float(solution.r_var[0] / solution.var[0]) == pytest.approx(1, abs=0.4), seed


@own_solvers
def test_a_users_solver_gets_em_in_any_units(kind):
    p = draw()
    solution = jamp.solve(p.A * 1e3, p.y * 1e-2, priors.BernoulliGaussian(), solver=kind())
    assert solution.converged
    assert distance(solution.x * 1e5, p.x) < 0.02
    assert float(solution.prior.rate) == pytest.approx(np.mean(p.x != 0), rel=0.15)
    assert float(solution.prior.var) * 1e10 == pytest.approx(np.mean(p.x[p.x != 0] ** 2), rel=0.15)
    assert float(solution.likelihood.noise_var) * 1e4 == pytest.approx(p.noise_var, rel=0.3)


@own_solvers
def test_a_users_solver_shares_a_support_between_columns(kind):
    """At a rate of 0.35 in 0.5 measurements for each unknown, single columns fail."""
    rng, A = np.random.default_rng(0), draw(seed=1).A
    xs = (rng.random((300, 1)) < 0.35) * normal(rng, (300, 8))
    ys = A @ xs + 0.01 * normal(rng, (150, 8))
    solution = jamp.solve(A, ys, priors.GroupSparse(), solver=kind())
    assert solution.converged
    assert distance(solution.x, xs) < 0.05
    assert np.array_equal(np.asarray(solution.support) > 0.5, xs != 0)


@own_solvers
def test_a_users_solver_takes_labels(kind):
    _, A, x = problem()
    model = priors.BernoulliGaussian(), likelihoods.Probit(0.0)
    solution = jamp.solve(A, A @ x > 0, *model, kind())
    assert solution.converged
    assert error(solution, x, "scale") < -20
