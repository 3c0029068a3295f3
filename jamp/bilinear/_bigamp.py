"""Bilinear generalised approximate message passing."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._numerics.arrays import abs2, resolution, times
from jamp._numerics.batching import constant, replace_if, select
from jamp._numerics.messages import UNINFORMED, Belief, damp, variance_of
from jamp._numerics.types import Count, LikeZ, RealLikeZ, Scalar
from jamp._parameters import FRACTION, Option, Values, rescale_values
from jamp.bilinear._align import aligned, reseeded
from jamp.bilinear._balance import centred, settled
from jamp.bilinear._offsets import offsets_input_step, with_offsets
from jamp.bilinear._output import Output
from jamp.bilinear._problem import BilinearProblem, ScaledModel
from jamp.bilinear._start import Start
from jamp.bilinear._state import ALIGN_EVERY, BiGAMPState, Factor, Noise, Offsets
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
    Parker, Schniter and Cevher, Bilinear generalized approximate message passing, 2014.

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
        z, one = _product(problem, A, B, start.offsets), jnp.ones_like(problem.count)
        progress = one, one, jnp.array(True), jnp.int32(0)
        return BiGAMPState(A, B, start.offsets, z, 0 * z, 0 * z.real, start.noise, *progress)

    def step(  # type: ignore[override]
        self, problem: BilinearProblem, cache: None, state: BiGAMPState, damping: Scalar
    ) -> BiGAMPState:
        entries, active, t = problem.entries, problem.active, state.t
        output = Output(problem, state.noise)

        # Output steps, and damping.
        p, p_var = output_linear_step(problem, state)
        found = output.g_out(p, p_var)
        s = damp(state.s, found[0], damping)
        s_var = damp(state.s_var, found[1], jnp.where(t == 0, 1, damping))
        left, right = (_with_bar_damped(v, damping) for v in (state.left, state.right))
        if (offsets := state.offsets) is not None:
            rows, columns = (_with_bar_damped(v, damping) for v in offsets[:2])
            offsets = offsets._replace(rows=rows, columns=columns)
        if problem.has_default_priors:
            left = left._replace(mean_bar=reseeded(left.mean_bar, active))

        # Input linear steps.
        A, B = with_offsets(problem.columns, left, right, offsets)
        q = _input_linear_step(
            A.mean_bar,
            entries.times(s, B.mean_bar.conj()),
            *jnp.split(entries.times(s_var, jnp.vstack([abs2(B.mean_bar), B.var])), 2, 1),
        )
        r = _input_linear_step(
            B.mean_bar,
            entries.transposed_times(s, A.mean_bar.conj()),
            *jnp.split(entries.transposed_times(s_var, jnp.hstack([abs2(A.mean_bar), A.var])), 2),
        )

        # Input nonlinear steps, each with the EM update of its prior.
        em_damping = jnp.where(t >= _STEPS_BEFORE_EM, damping, 0)
        rank = len(active)
        left = _g_in(problem.left, left, _part(q, np.s_[:, :rank]), active[None], em_damping)
        right = _g_in(problem.right, right, _part(r, np.s_[:rank]), active[:, None], em_damping)
        if offsets is not None:
            seen = _part(q, np.s_[:, -2:-1]), _part(r, np.s_[-1:])
            offsets = offsets_input_step(problem.columns, offsets, *seen, em_damping)
        z, error = _product(problem, left, right, offsets), constant(problem.mean(p_var))

        # The EM update of the noise.
        learned, levels = output.em_update(p, p_var, *found)
        is_annealing = problem.anneals & (t < _ANNEALING_STEPS)
        # While the error falls fast, a column that lags would be taken for noisy, and left behind.
        is_falling = error < (1 - 0.05 * damping) * state.error
        noise = Noise(
            damp(state.noise.learned, learned, jnp.where(is_annealing, 0, em_damping)),
            damp(state.noise.levels, levels, jnp.where(is_falling, 0, em_damping)),
        )
        left, right = _with_scale_limited(problem, left, right, z, damping)

        before, now = (jnp.sum(abs2(factor.mean), 1) for factor in (state.right, right))
        in_transit = jnp.any(now > (1 + 0.05 * damping) * before)  # a component is emerging
        in_transit |= t < _STEPS_BEFORE_EM + 10 + problem.anneals * (_ANNEALING_STEPS + 100)
        new = BiGAMPState(
            left, right, offsets, z, s, s_var, noise, error, state.aligned_error, in_transit, t + 1
        )
        return _aligned_if_due(problem, new) if problem.has_default_priors else new

    def estimate(self, state: BiGAMPState) -> BiGAMPState:  # type: ignore[override]
        """Its controller reads the whole state."""
        return state


def output_linear_step(problem: BilinearProblem, state: BiGAMPState) -> tuple[LikeZ, RealLikeZ]:
    """p and p_var: the cavity belief about each entry of the product, from the other entries."""
    A, B = with_offsets(problem.columns, state.left, state.right, state.offsets)
    product = problem.entries.product
    onsager = product(jnp.hstack([abs2(A.mean), A.var]), jnp.vstack([B.var, abs2(B.mean)]))
    p_var = onsager + product(A.var, B.var) + _annealing_var(problem, state.t)
    return state.z - times(onsager, state.s), jnp.maximum(p_var, resolution(p_var.dtype))


def _product(
    problem: BilinearProblem, left: Factor, right: Factor, offsets: Offsets | None
) -> LikeZ:
    A, B = with_offsets(problem.columns, left, right, offsets)
    return problem.entries.product(A.mean, B.mean)


def _with_bar_damped(factor: Factor, damping: Scalar) -> Factor:
    return factor._replace(mean_bar=damp(factor.mean_bar, factor.mean, damping))


def _part(belief: Belief, index: slice | tuple[slice, slice]) -> Belief:
    return Belief(belief.mean[index], belief.var[index])


def _aligned_if_due(problem: BilinearProblem, state: BiGAMPState) -> BiGAMPState:
    """Aligning disturbs the run, so it happens only while that has far to go; and once more, to
    settle whether the offsets are needed."""
    is_turn, has_far_to_go = state.t % ALIGN_EVERY == 0, state.error < 0.8 * state.aligned_error
    is_due = is_turn & (has_far_to_go | (state.t <= 4 * ALIGN_EVERY))
    settles = is_turn & ~has_far_to_go & (state.t > _STEPS_BEFORE_EM)
    if state.offsets is not None:
        is_due |= settles & ~state.offsets.is_settled
        state = state._replace(in_transit=state.in_transit | ~state.offsets.is_settled)

    def moved() -> tuple[Factor, Factor, Offsets | None, Scalar]:
        left, right, offsets = state[:3]
        if offsets is not None:
            new = centred(problem.columns, left, right, offsets)
            new = select(settles, settled(problem.columns, *new), new)
            left, right, offsets = select(offsets.is_settled, (left, right, offsets), new)
        return *aligned(left, right, problem.active), offsets, state.error

    left, right, offsets, error = replace_if(is_due, moved, (*state[:3], state.aligned_error))
    return state._replace(left=left, right=right, offsets=offsets, aligned_error=error)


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


def _input_linear_step(mean_bar: Array, AHs: Array, precision: Array, onsager: Array) -> Belief:
    """For B, the last two are |A|^2^T s_var and A_var^T s_var. For A, swap the factors."""
    r_var = variance_of(precision)
    return Belief(times(jnp.clip(1 - r_var * onsager, 0, 1), mean_bar) + times(r_var, AHs), r_var)


def _g_in(
    prior: ScaledModel[Prior], old: Factor, seen: Belief, active: Array, damping: Scalar
) -> Factor:
    """The posterior of one factor, and the EM update of its prior."""
    prior, (r, r_var) = prior.at(old.learned), seen
    mean, var = prior.g_in(r, r_var)
    fitted = old.learned and prior.law.em_update(*prior.for_law(r, r_var), tuple(old.learned))
    # The data say nothing of a component that has faded, so its fitted variance is wild.
    variances = [name for name in fitted if prior.law.spec(name).units == 2]
    fitted = fitted | {name: jnp.minimum(fitted[name], 2 * old.learned[name]) for name in variances}
    learned = damp(old.learned, fitted, damping)
    return Factor(times(active, mean), active * var, old.mean_bar, r_var, learned)
