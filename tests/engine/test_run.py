"""The loop itself, on a solver whose every step is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jamp import PerStep, Status
from jamp._engine import Iteration, run


class Geometric(Iteration):
    factor: object

    def init(self, problem):
        return jnp.ones(())

    def step(self, problem, state):
        return self.factor * state

    def residual(self, problem, state):
        return jnp.abs(state)

    def is_sound(self, problem, state):
        return jnp.abs(state) < 100


def go(factor, steps=23, tol=0.01, **options):
    solver = Geometric(factor)
    return run(solver, None, solver.init(None), steps=steps, tol=tol, record=jnp.abs, **options)


def test_stops_at_the_tolerance_and_holds_its_history():
    end = go(0.5)
    assert (int(end.status), int(end.steps)) == (Status.CONVERGED, 7)
    np.testing.assert_array_equal(end.history, 0.5 ** np.minimum(np.arange(1, 24), 7))


@pytest.mark.parametrize("steps", [1, 2, 23, 67])
def test_zero_tolerance_runs_exactly_the_cap(steps):
    end = go(0.5, steps, tol=0)
    assert (int(end.status), int(end.steps), end.state) == (Status.MAX_STEPS, steps, 0.5**steps)


@pytest.mark.parametrize("lanes", [None, 2, 3])
def test_lanes_end_on_their_own(lanes):
    end = jax.vmap(lambda f: go(f, lanes=lanes))(jnp.array([0.5, 0.05, 0.99, 4.0, jnp.nan]))
    assert end.steps.tolist() == [7, 2, 23, 4, 1]
    assert end.status.tolist() == [0, 0, Status.MAX_STEPS, Status.DIVERGED, Status.DIVERGED]
    np.testing.assert_allclose(end.state, [0.5**7, 0.05**2, 0.99**23, 64, 1], rtol=1e-5)


@pytest.mark.parametrize("steps", [40, 90])
def test_regrouped_lanes_keep_their_steps_and_history(steps):
    rng = np.random.default_rng(0)
    rates = np.where(rng.random(150) < 0.2, rng.uniform(0.8, 1, 150), rng.uniform(0.1, 0.6, 150))
    factors = (rates[:, None] * rng.uniform(0.95, 1.05, (150, steps))).astype(np.float32)
    end = jax.vmap(lambda f: go(PerStep(f), steps, lanes=32))(factors)

    values = np.cumprod(factors, axis=1)
    taken = np.minimum(1 + np.sum(np.minimum.accumulate(values, axis=1) >= 0.01, axis=1), steps)
    assert end.steps.tolist() == taken.tolist()
    held = np.minimum(np.arange(steps)[None], taken[:, None] - 1)
    np.testing.assert_allclose(end.history, np.take_along_axis(values, held, 1), rtol=1e-4)


def test_slow_lanes_do_not_hold_up_the_rest():
    lanes_stepped = []

    class Counting(Geometric):
        def step(self, problem, state):
            jax.debug.callback(lambda _: lanes_stepped.append(1), state)
            return super().step(problem, state)

    def steps(factor):
        return run(Counting(factor), None, 1 + 0 * factor, steps=99, tol=0.01, record=abs, lanes=32)

    taken = jax.vmap(steps)(jnp.where(jnp.arange(128) % 32 == 0, 0.95, 0.1)).steps
    jax.effects_barrier()
    assert taken.max() == 90
    assert int(taken.sum()) <= len(lanes_stepped) < 2 * int(taken.sum())  # not 128 times 90


def test_a_finished_batch_takes_no_more_steps():
    calls = []

    class Counting(Geometric):
        def step(self, problem, state):
            jax.debug.callback(lambda: calls.append(1))
            return super().step(problem, state)

    def steps(factor):
        return run(Counting(factor), None, 1 + 0 * factor, steps=400, tol=0.01, record=abs).steps

    jax.vmap(jax.vmap(steps))(jnp.array([[0.5, 0.1], [0.2, 0.3]])).block_until_ready()
    jax.effects_barrier()
    assert len(calls) == 7


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_gradients_count_only_the_steps_taken(differentiate):
    def summed(factors):
        return jax.vmap(lambda f: go(f, lanes=2).state)(factors).sum()

    found = differentiate(summed)(jnp.array([0.5, 0.05, 0.25]))
    np.testing.assert_allclose(found, [7 * 0.5**6, 2 * 0.05, 4 * 0.25**3], rtol=1e-5)


@pytest.mark.parametrize("steps", [3, 64])
def test_a_batch_of_histories_has_the_right_gradient(steps):
    histories = jax.vmap(jax.jit(lambda f: go(f, steps, lanes=2).history))
    found = jax.grad(lambda factors: histories(factors)[:, 1].sum())(jnp.array([0.5, 0.7, 0.9]))
    np.testing.assert_allclose(found, [1, 1.4, 1.8], rtol=1e-6)


def test_per_step_values_are_used_in_order_and_differentiated():
    factors = jnp.array([2.0, 3.0, 0.5, 5.0, 1.5])
    np.testing.assert_allclose(go(PerStep(factors), 5).history, np.cumprod(factors))
    found = jax.grad(lambda f: go(PerStep(f), 5).state)(factors)
    np.testing.assert_allclose(found, 22.5 / factors, rtol=1e-6)


def test_progress_bar_shows_the_steps_taken(capsys):
    jax.jit(lambda f: go(f, progress=True))(0.5).state.block_until_ready()
    jax.effects_barrier()
    assert "7/23" in capsys.readouterr().err
