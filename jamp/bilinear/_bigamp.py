"""Bilinear generalised approximate message passing."""

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, resolution, times
from jamp._numerics.batching import constant, replace_if
from jamp._numerics.messages import UNINFORMED, damp, variance_of
from jamp._numerics.types import Count, LikeZ, RealLikeZ, Scalar
from jamp._parameters import FRACTION, Option, Values, rescale_values
from jamp.bilinear._align import aligned, reseeded
from jamp.bilinear._problem import BilinearProblem, ScaledModel
from jamp.bilinear._start import Start
from jamp.bilinear._state import ALIGN_EVERY, BiGAMPState, Factor
from jamp.priors import Prior
from jamp.solvers._base import Solver

_STEPS_BEFORE_EM = 20
_ANNEALING_STEPS = 1000
_MAX_Z_POWER = 300.0
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.3, 0.01  # variances, over the centred power of the data


class BiGAMP(Solver[None, BiGAMPState]):
    """Bilinear GAMP: Y ~ likelihood(A B), with both factors unknown. `factorize` runs it.

        onsager = |A|^2 B_var + A_var |B|^2,    p_var = onsager + A_var B_var
        p = A B - onsager s,                    s = g_out(p, p_var)
        r_var = 1 / (|A|^2^T s_var),            r = B (1 - r_var A_var^T s_var) + r_var A^H s

    B = g_in(r, r_var), and likewise A. EM refits what is learned after each step. `damping` in
    (0, 1] is the weight of each new message; None adapts it and takes back bad steps.
    Parker, Schniter and Cevher, BilinearProblem generalized approximate message passing, 2014.

    >>> import jamp
    >>> Y = jnp.outer(jnp.arange(1.0, 31), jnp.arange(1.0, 21)).at[1, 2].set(jnp.nan)
    >>> round(float(jamp.factorize(Y, 1, solver=BiGAMP(0.3)).product[1, 2]), 1)
    6.0
    """

    damping: Option = FRACTION.option("damping")

    def prepare(self, problem: object) -> None:
        raise TypeError("solver must be one such as jamp.GAMP(); BiGAMP is for jamp.factorize")

    def init(self, problem: BilinearProblem, cache: None, start: Start) -> BiGAMPState:  # type: ignore[override]
        def factor(mean: Array, var: Array, active: Array, learned: Values) -> Factor:
            mean = times(active, mean)
            return Factor(mean, active * var, mean, jnp.full_like(var, UNINFORMED), learned)

        A = factor(*start.left, problem.active[None], start.learned[0])
        B = factor(*start.right, problem.active[:, None], start.learned[1])
        z, one = problem.entries.product(A.mean, B.mean), jnp.ones_like(problem.count)
        return BiGAMPState(
            A, B, z, 0 * z, 0 * z.real, start.learned[2], one, one, jnp.array(True), jnp.int32(0)
        )

    def step(  # type: ignore[override]
        self, problem: BilinearProblem, cache: None, state: BiGAMPState, damping: Scalar
    ) -> BiGAMPState:
        entries, A, B, t = problem.entries, state.left, state.right, state.t
        likelihood = problem.likelihood.at(state.learned)

        # Output steps, and damping.
        p, p_var = output_linear_step(problem, state)
        s, s_var = problem.g_out(likelihood, p, p_var)
        s, s_var = (
            damp(state.s, s, damping),
            damp(state.s_var, s_var, jnp.where(t == 0, 1, damping)),
        )
        A_bar, B_bar = damp((A.mean_bar, B.mean_bar), (A.mean, B.mean), damping)
        A_bar = reseeded(A_bar, problem.active) if problem.has_default_priors else A_bar

        # Input steps, each with the EM update of its prior.
        em_damping = jnp.where(t >= _STEPS_BEFORE_EM, damping, 0)
        left = _input_steps(
            problem.left.at(A.learned),
            A._replace(mean_bar=A_bar),
            entries.times(s, B_bar.conj()),
            jnp.split(entries.times(s_var, jnp.vstack([abs2(B_bar), B.var])), 2, axis=1),
            problem.active[None],
            em_damping,
        )
        right = _input_steps(
            problem.right.at(B.learned),
            B._replace(mean_bar=B_bar),
            entries.transposed_times(s, A_bar.conj()),
            jnp.split(entries.transposed_times(s_var, jnp.hstack([abs2(A_bar), A.var])), 2, axis=0),
            problem.active[:, None],
            em_damping,
        )
        learned = problem.update_likelihood(likelihood, state.learned, p, p_var)
        is_annealing = problem.anneals & (t < _ANNEALING_STEPS)
        learned = damp(state.learned, learned, jnp.where(is_annealing, 0, em_damping))
        z, error = entries.product(left.mean, right.mean), constant(problem.mean(p_var))
        left, right = _with_scale_limited(problem, left, right, z, damping)

        before, now = (jnp.sum(abs2(factor.mean), 1) for factor in (B, right))
        in_transit = jnp.any(now > (1 + 0.05 * damping) * before)  # a component is emerging
        in_transit |= t < _STEPS_BEFORE_EM + 10 + problem.anneals * (_ANNEALING_STEPS + 100)
        aligned_error = state.aligned_error
        if problem.has_default_priors:
            # Aligning disturbs the run, so it happens only while that has far to go.
            is_due = (t < 4 * ALIGN_EVERY) | (error < 0.8 * aligned_error)
            is_due &= (t + 1) % ALIGN_EVERY == 0
            factors = left, right
            left, right = replace_if(is_due, lambda: aligned(*factors, problem.active), factors)
            aligned_error = jnp.where(is_due, error, aligned_error)
        return BiGAMPState(
            left, right, z, s, s_var, learned, error, aligned_error, in_transit, t + 1
        )

    def estimate(self, state: BiGAMPState) -> BiGAMPState:  # type: ignore[override]
        """Its controller reads the whole state."""
        return state


def output_linear_step(problem: BilinearProblem, state: BiGAMPState) -> tuple[LikeZ, RealLikeZ]:
    """p and p_var: the cavity belief about each entry of the product, from the other entries."""
    A, B, product = state.left, state.right, problem.entries.product
    onsager = product(jnp.hstack([abs2(A.mean), A.var]), jnp.vstack([B.var, abs2(B.mean)]))
    p_var = onsager + product(A.var, B.var) + _annealing_var(problem, state.t)
    return state.z - times(onsager, state.s), jnp.maximum(p_var, resolution(p_var.dtype))


def _annealing_var(problem: BilinearProblem, steps: Count) -> Scalar | float:
    """A variance that is added to p_var, and falls to 0 as the run goes on.

    Where the priors must find a basis, EM alone would stop at a poor one, and call the rest noise.
    """
    if not problem.anneals:
        return 0.0
    done = steps.astype(problem.active.dtype) / _ANNEALING_STEPS
    cooling = (_LAST_TEMPERATURE / _FIRST_TEMPERATURE) ** jnp.minimum(done, 1)
    quench = 1e-6 ** (10 * jnp.maximum(done - 1, 0))
    return _FIRST_TEMPERATURE * cooling * quench * problem.centred_power


def _with_scale_limited(
    problem: BilinearProblem, left: Factor, right: Factor, z: LikeZ, damping: Scalar
) -> tuple[Factor, Factor]:
    """With both priors' learned scales shrunk, if z has grown too large.

    Labels that a product separates would drive them to infinity.
    """
    excess = jnp.maximum(constant(problem.mean(abs2(z))) / _MAX_Z_POWER, 1)
    shrink = excess ** (-damping / 2)
    return (
        left._replace(learned=rescale_values(problem.left.law, left.learned, shrink)),
        right._replace(learned=rescale_values(problem.right.law, right.learned, shrink)),
    )


def _input_steps(
    prior: ScaledModel[Prior],
    old: Factor,
    AHs: Array,
    sums: list[Array],
    active: Array,
    damping: Scalar,
) -> Factor:
    """The input linear step, g_in and the EM update for one factor.

    For B, `AHs` is A^H s, and `sums` are |A|^2^T s_var and A_var^T s_var. For A, swap the two.
    """
    precision, onsager = sums
    r_var = variance_of(precision)
    r = times(jnp.clip(1 - r_var * onsager, 0, 1), old.mean_bar) + times(r_var, AHs)
    mean, var = prior.g_in(r, r_var)
    fitted = old.learned and prior.law.em_update(*prior.for_law(r, r_var), tuple(old.learned))
    # The data say nothing of a component that has faded, so its fitted variance is wild.
    variances = [name for name in fitted if prior.law.spec(name).units == 2]
    fitted = fitted | {name: jnp.minimum(fitted[name], 2 * old.learned[name]) for name in variances}
    learned = damp(old.learned, fitted, damping)
    return Factor(times(active, mean), active * var, old.mean_bar, r_var, learned)
