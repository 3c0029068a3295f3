"""`threshold`: the phase transition in M / N, found by bisection over state evolution."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jamp._engine import Status, schedule_length
from jamp._numerics.batching import constant, is_traced
from jamp._numerics.convert import replaced
from jamp._numerics.types import Flag, Scalar
from jamp.ensembles import IID
from jamp.evolution._linear_step import MatchedFilter
from jamp.evolution._normalize import normalize
from jamp.evolution._predict import both_branches, evolve, require_defined
from jamp.evolution._recursion import Model
from jamp.evolution._specification import Specification, make_specification
from jamp.priors import Generative
from jamp.solvers import GAMP

_GRID = np.log(np.geomspace(1e-4, 100, 24))  # of M / N
_REFINEMENTS = 26
_FINE = 2e-4  # the width to which the cell where the error vanishes is halved first
_STEPS = 8192
_NO_ERROR = 1e-6  # an error that counts as none, over the power of x
_STEEP = 30.0  # the least slope of log error in log M / N that is a transition


def threshold(
    prior: Any,
    likelihood: Any,
    *,
    truth: Any = None,
    dtype: DTypeLike = float,
    optimal: bool = False,
) -> Scalar:
    """The least M / N at which GAMP reaches the low-error fixed point, on `ensembles.IID`.

    That is the algorithmic threshold. With `optimal` it is the information-theoretic one, the least
    at which any method does. `truth` is as in `state_evolution`, and `dtype` says whether x and A
    are complex. Where the error only falls smoothly, as under strong noise, there is no threshold:
    that raises `ValueError`, or inside `jit` and `vmap` gives NaN.
    Barbier, Krzakala, Macris, Miolane and Zdeborova, Optimal errors and phase transitions in
    high-dimensional generalized linear models, 2019.

    >>> import jamp
    >>> sparse = jamp.priors.BernoulliGaussian(0.1, var=1.0)
    >>> round(float(threshold(sparse, jamp.likelihoods.Gaussian(0.0))), 3)
    0.208
    """
    if isinstance(prior, Generative):
        raise TypeError("a Generative has no threshold: run state_evolution at several M instead")
    spec = make_specification(IID(1, 1, dtype), prior, likelihood, truth, (), optimal)
    if spec.sampled_shape is not None or schedule_length(spec):
        raise ValueError(
            "threshold needs a true prior, and a denoiser that treats each entry alone, as a "
            "Denoiser subclass declares by is_separable = True; both the same for all entries "
            "and steps"
        )
    found, is_sound = _threshold(spec, bool(optimal))
    if not is_traced(found) and np.isnan(found):
        require_defined(np.where(is_sound, 0, found))
        raise ValueError(
            "there is no threshold: the error falls smoothly for M / N from 0.0001 to 100, or not "
            "at all. See it with state_evolution over a range of m"
        )
    return found


class _Cell(NamedTuple):
    """An interval of log M / N, and the log error at its two ends."""

    ends: Float[Array, "2"]
    errors: Float[Array, "2"]


@eqx.filter_jit
def _threshold(spec: Specification, optimal: bool) -> tuple[Scalar, Flag]:
    """The threshold or NaN, and whether state evolution was defined at every M / N."""
    model, _, valid, _ = normalize(IID(1, 1, spec.dtype), spec, GAMP(), None)
    cell, errors = _search(constant(model), valid, optimal)
    is_steep = cell.errors[0] - cell.errors[1] > _STEEP * (cell.ends[1] - cell.ends[0])
    found = jnp.where(is_steep, jnp.exp(_log_threshold(model, cell, optimal=optimal)), jnp.nan)
    found = jnp.where(_has_vanished(jnp.max(errors)), 0, found)
    is_sound = valid & ~jnp.any(jnp.isnan(errors))
    return jnp.where(is_sound, found, jnp.nan), is_sound


def _at_ratio(model: Model, log_ratio: Scalar) -> Model:
    return replaced(model, linear_step=MatchedFilter(jnp.exp(log_ratio)), starts_spectrally=False)


def _log_error(model: Model, mse: Scalar) -> Scalar:
    return jnp.log(jnp.clip(mse / model.signal.power, _NO_ERROR, 1))


def _has_vanished(log_error: Array) -> Array:
    return log_error < math.log(_NO_ERROR) + 1e-3


def _steepest(places: Array, errors: Array, is_final: bool = False) -> _Cell:
    """The cell between neighbouring `places` in which the error falls fastest.

    Dividing by the root of the width favours a jump, whose drop does not shrink with it.
    """
    order = jnp.argsort(places)
    places, errors = places[order], errors[order]
    widths = jnp.diff(places)
    scores = jnp.where(widths > 0, -jnp.diff(errors) / jnp.sqrt(widths), -jnp.inf)
    vanishes = (
        ~_has_vanished(errors[:-1]) & _has_vanished(errors[1:]) & (widths > _FINE) & (not is_final)
    )
    best = jnp.argmax(jnp.where(vanishes, jnp.inf, scores))
    return _Cell(*(jax.lax.dynamic_slice_in_dim(v, best, 2) for v in (places, errors)))


def _search(model: Model, valid: Flag, optimal: bool) -> tuple[_Cell, Array]:
    """Try a grid, and then halve the steepest cell, again and again."""

    def error(log_ratio: Scalar) -> Scalar:
        if optimal:
            states = both_branches(_at_ratio(model, log_ratio), _STEPS, valid).state
            return _log_error(model, states.mse[jnp.argmin(states.free_energy)])
        end = evolve(_at_ratio(model, log_ratio), _STEPS, valid)
        broke = (end.status == int(Status.DIVERGED)) & (end.steps == 1)
        return jnp.where(broke, jnp.nan, _log_error(model, end.state.mse))

    def attempt(index: Array, tried: tuple[Array, Array]) -> tuple[Array, Array]:
        places, errors = tried
        place = jnp.where(index < len(_GRID), places[index], jnp.mean(_steepest(*tried).ends))
        is_later = jnp.arange(len(places)) >= index  # these wait as copies of the last try
        errors = jnp.where(is_later, error(place), errors)
        return jnp.where(is_later & (index >= len(_GRID)), place, places), errors

    places = jnp.asarray(np.pad(_GRID, (0, _REFINEMENTS), "edge"), model.nonzero_share.dtype)
    places, errors = jax.lax.fori_loop(0, len(places), attempt, (places, 0 * places))
    return _steepest(places, errors, is_final=True), errors


@eqx.filter_custom_jvp
def _log_threshold(model: Model, cell: _Cell, *, optimal: bool) -> Scalar:
    """The middle of the cell, with the derivative of the threshold that lies in it."""
    return jnp.mean(cell.ends)


@_log_threshold.def_jvp
def _log_threshold_jvp(
    primals: tuple[Model, _Cell], tangents: tuple[Model, _Cell], *, optimal: bool
) -> tuple[Scalar, Scalar]:
    """By the implicit function theorem. The threshold moves so that the two branches keep one free
    energy, or so that the error keeps its value at the step where it drops."""
    (model, cell), yes = primals, jnp.array(True)

    def invariant(model: Model, log_ratio: Scalar) -> Scalar:
        if optimal:
            return jnp.diff(
                both_branches(_at_ratio(model, log_ratio), _STEPS, yes).state.free_energy
            )[0]
        errors = jnp.log(
            evolve(_at_ratio(model, log_ratio), _STEPS, yes).history[0] / model.signal.power
        )
        return errors[jnp.argmax(errors < jnp.mean(cell.errors))]

    slopes, slope_in_ratio = eqx.filter_grad(lambda both: invariant(*both))((model, cell.ends[1]))
    terms = jax.tree.map(
        lambda slope, change: 0 if change is None else jnp.sum(slope * change).real,
        slopes,
        eqx.filter(tangents[0], eqx.is_inexact_array),
        is_leaf=lambda leaf: leaf is None,
    )
    return _log_threshold(model, cell, optimal=optimal), -sum(
        jax.tree.leaves(terms)
    ) / slope_in_ratio
