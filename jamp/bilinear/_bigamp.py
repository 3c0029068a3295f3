"""Bilinear generalised approximate message passing."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Solver
from jamp._numerics.arrays import abs2, blend, ratio, resolution, times
from jamp._numerics.batching import constant, select
from jamp._parameters import Values, rescale_values
from jamp.bilinear._align import aligned, reseeded
from jamp.bilinear._problem import Bilinear, Model
from jamp.bilinear._start import Start, random_start
from jamp.bilinear._state import ALIGN_EVERY, Factor, Pace, State
from jamp.solvers._messages import UNINFORMED, as_damping

_STEPS_BEFORE_EM = 20
_ANNEALING_STEPS = 1000
_MOST_POWER = 300.0
_HOT, _COOL = 0.3, 0.01  # over the contrast of the data


class BiGAMP(Solver):
    """Y ~ likelihood(A B), with a variance for each entry of both factors. `factorize` runs it.

        o = |A|^2 var_B + var_A |B|^2,   p = A B - o s,   s = score of Y given N(p, o + var_A var_B)
        1 / r_var = |A|^2^T s_var,       r = B (1 - r_var var_A^T s_var) + r_var A^H s

    B = denoise(r, r_var), and likewise A. EM refits what is learned after each step. `damping` in
    (0, 1] is the weight of each new message; None adapts it and takes back bad steps.
    Parker, Schniter and Cevher, Bilinear generalized approximate message passing, 2014.

    >>> import jamp
    >>> Y = jnp.outer(jnp.arange(1.0, 31), jnp.arange(1.0, 21)).at[1, 2].set(jnp.nan)
    >>> round(float(jamp.factorize(Y, 1, solver=BiGAMP(0.3)).product[1, 2]), 1)
    6.0
    """

    damping: Any = eqx.field(default=None, converter=as_damping)

    def init(self, problem: Bilinear, start: Start | None = None) -> State:
        left, right, learned = random_start(problem, jax.random.key(0)) if start is None else start

        def factor(mean: Array, var: Array, active: Array, learned: Values) -> Factor:
            mean = times(active, mean)
            return Factor(mean, active * var, mean, jnp.full_like(var, UNINFORMED), learned)

        a = factor(*left, problem.active[None], learned[0])
        b = factor(*right, problem.active[:, None], learned[1])
        z = problem.entries.product(a.mean, b.mean)
        return State(a, b, z, 0 * z, 0 * z.real, learned[2], 0 * problem.count, Pace.start(z))

    def step(self, problem: Bilinear, old: State) -> State:
        entries, (A, B), pace = problem.entries, old[:2], old.pace
        if self.damping is not None:
            pace = pace._replace(damping=jnp.asarray(self.damping, pace.damping.dtype))
        damping, likelihood = pace.damping, problem.likelihood.at(old.learned)

        onsager = entries.product(
            jnp.hstack([abs2(A.mean), A.var]), jnp.vstack([B.var, abs2(B.mean)])
        )
        p = old.z - times(onsager, old.s)
        p_var = onsager + entries.product(A.var, B.var) + _heat(problem, pace.steps)
        p_var = jnp.maximum(p_var, resolution(p_var.dtype))
        s, s_var = problem.observe(likelihood, p, p_var)
        s = blend(old.s, s, damping)
        s_var = blend(old.s_var, s_var, jnp.where(pace.steps == 0, 1, damping))

        a, b = blend(A.anchor, A.mean, damping), blend(B.anchor, B.mean, damping)
        a = reseeded(a, problem.active) if problem.is_free else a
        tuning = jnp.where(pace.steps >= _STEPS_BEFORE_EM, damping, 0)
        left = _denoised(
            problem.left.at(A.learned),
            A._replace(anchor=a),
            entries.times(s, b.conj()),
            jnp.split(entries.times(s_var, jnp.vstack([abs2(b), B.var])), 2, axis=1),
            problem.active[None],
            tuning,
        )
        right = _denoised(
            problem.right.at(B.learned),
            B._replace(anchor=b),
            entries.transposed_times(s, a.conj()),
            jnp.split(entries.transposed_times(s_var, jnp.hstack([abs2(a), A.var])), 2, axis=0),
            problem.active[:, None],
            tuning,
        )
        is_annealing = problem.anneals & (pace.steps < _ANNEALING_STEPS)
        learned = problem.refitted(likelihood, old.learned, p, p_var)
        learned = blend(old.learned, learned, jnp.where(is_annealing, 0, tuning))

        z, evidence = entries.product(left.mean, right.mean), problem.evidence(likelihood, p, p_var)
        left, right = _curbed(problem, left, right, z, damping)
        new = State(left, right, z, s, s_var, learned, evidence, pace)
        return self._paced(problem, old, new, constant(problem.mean(p_var)))

    def _paced(self, problem: Bilinear, old: State, new: State, error: Array) -> State:
        """`new` with its next step size and perhaps aligned; or `old`, to try a shorter step."""
        pace, count = constant(new.pace), problem.count
        move = constant(times(1 / pace.damping, jnp.where(problem.entries.seen, new.z - old.z, 0)))
        before, now = (jnp.sum(abs2(v.right.mean), 1) for v in (old, new))
        is_busy = jnp.any(now > (1 + 0.05 * pace.damping) * before)  # a component is emerging
        is_busy |= pace.steps < _STEPS_BEFORE_EM + 10 + problem.anneals * (_ANNEALING_STEPS + 100)
        misfit = constant(problem.mean(abs2(ratio(new.s, problem.mean(new.s_var)))))
        after = pace.after(move, error, misfit, count, is_busy)
        is_enough = error + misfit < problem.enough * problem.contrast
        new = new._replace(pace=after._replace(residual=jnp.where(is_enough, 0, after.residual)))
        if problem.is_free:
            # Aligning disturbs the run, so it happens only while that has far to go.
            is_due = (pace.steps < 4 * ALIGN_EVERY) | (error < 0.8 * pace.aligned_error)
            is_due &= (pace.steps + 1) % ALIGN_EVERY == 0
            left, right = aligned(new.left, new.right, problem.active)
            turned = new._replace(
                left=left, right=right, pace=new.pace._replace(aligned_error=error)
            )
            new = select(is_due, turned, new)
        if self.damping is not None:
            return new
        return select(pace.is_jump(move, error, count), old._replace(pace=pace.retry()), new)

    def residual(self, problem: Bilinear, state: State) -> Array:
        return state.pace.residual

    def is_sound(self, problem: Bilinear, state: State) -> Array:
        return problem.mean(abs2(state.z)) < 1e8


def _heat(problem: Bilinear, steps: Array) -> Array | float:
    """Noise that is added for a while. Where the priors must find a basis, EM alone would stop at
    a poor one, and call the rest noise."""
    if not problem.anneals:
        return 0.0
    done = steps.astype(problem.active.dtype) / _ANNEALING_STEPS
    share = _HOT * (_COOL / _HOT) ** jnp.minimum(done, 1) * 1e-6 ** (10 * jnp.maximum(done - 1, 0))
    return share * problem.contrast


def _curbed(
    problem: Bilinear, left: Factor, right: Factor, z: Array, damping: Array
) -> tuple[Factor, Factor]:
    """Labels that a product separates would drive a learned scale to infinity."""
    excess = jnp.maximum(constant(problem.mean(abs2(z))) / _MOST_POWER, 1)
    curb = excess ** (-damping / 2)
    return (
        left._replace(learned=rescale_values(problem.left.law, left.learned, curb)),
        right._replace(learned=rescale_values(problem.right.law, right.learned, curb)),
    )


def _denoised(
    prior: Model, old: Factor, pull: Array, sums: list[Array], active: Array, tuning: Array
) -> Factor:
    precision, doubt = sums
    r_var = 1 / jnp.maximum(precision, 1 / UNINFORMED)
    r = times(jnp.clip(1 - r_var * doubt, 0, 1), old.anchor) + times(r_var, pull)
    mean, var = prior.denoised(r, r_var)
    fitted = old.learned and prior.law.em_update(*prior.seen(r, r_var), tuple(old.learned))
    # The data say nothing of a component that has faded, so its fitted variance is wild.
    variances = [name for name in fitted if prior.law.spec(name).units == 2]
    fitted = fitted | {name: jnp.minimum(fitted[name], 2 * old.learned[name]) for name in variances}
    learned = blend(old.learned, fitted, tuning)
    return Factor(times(active, mean), active * var, old.anchor, r_var, learned)
