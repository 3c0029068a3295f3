"""`threshold`: the number of measurements at which the error drops."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp._engine import Status, schedule_length
from jamp._numerics.batching import constant, is_traced
from jamp._numerics.convert import replaced
from jamp.ensembles import IID
from jamp.evolution._mixing import MatchedFilter
from jamp.evolution._pose import pose
from jamp.evolution._predict import both_branches, evolve, require_defined
from jamp.evolution._question import Question, make_question
from jamp.evolution._recursion import Model
from jamp.priors import Generative
from jamp.solvers import GAMP

_GRID = np.log(np.geomspace(1e-4, 100, 24))  # of M / N
_REFINEMENTS = 26
_FINE = 2e-4  # the width to which the cell where the error vanishes is halved first
_STEPS = 8192
_LOW = 1e-6  # an error that counts as none, over the power of x
_STEEP = 30.0  # the least slope of log error in log M / N that is a transition


def threshold(
    prior: Any, likelihood: Any, *, truth: Any = None, dtype: Any = float, optimal: bool = False
) -> Array:
    """The least M / N at which GAMP reaches the low-error fixed point, on `ensembles.IID`.

    With `optimal`, the least at which any method does. `truth` is as in `state_evolution`, and
    `dtype` says whether x and A are complex. Where the error only falls smoothly, as under strong
    noise, there is no threshold: that raises `ValueError`, or inside `jit` and `vmap` gives NaN.
    Barbier, Krzakala, Macris, Miolane and Zdeborova, Optimal errors and phase transitions in
    high-dimensional generalized linear models, 2019.

    >>> import jamp
    >>> sparse = jamp.priors.BernoulliGaussian(0.1, var=1.0)
    >>> round(float(threshold(sparse, jamp.likelihoods.Gaussian(0.0))), 3)
    0.208
    """
    if isinstance(prior, Generative):
        raise TypeError("a Generative has no threshold: run state_evolution at several M instead")
    question = make_question(IID(1, 1, dtype), prior, likelihood, truth, (), optimal)
    if question.sampled_shape is not None or schedule_length(question):
        raise ValueError(
            "threshold needs a true prior, and a denoiser that treats each entry alone, as a "
            "Denoiser subclass declares by is_separable = True; both the same for all entries "
            "and steps"
        )
    found, is_sound = _threshold(question, bool(optimal))
    if not is_traced(found) and np.isnan(found):
        require_defined(np.where(is_sound, 0, found))
        raise ValueError(
            "there is no threshold: the error falls smoothly for M / N from 0.0001 to 100, or not "
            "at all. See it with state_evolution over a range of m"
        )
    return found


class _Cell(NamedTuple):
    """A stretch of log M / N, and the log error at its two ends."""

    ends: Array
    errors: Array


@eqx.filter_jit
def _threshold(question: Question, optimal: bool) -> tuple[Array, Array]:
    model, _, valid, _ = pose(IID(1, 1, question.dtype), question, GAMP(), None)
    cell, errors = _search(constant(model), valid, optimal)
    is_steep = cell.errors[0] - cell.errors[1] > _STEEP * (cell.ends[1] - cell.ends[0])
    found = jnp.where(is_steep, jnp.exp(_located(model, cell, optimal=optimal)), jnp.nan)
    found = jnp.where(_is_none(jnp.max(errors)), 0, found)
    is_sound = valid & ~jnp.any(jnp.isnan(errors))
    return jnp.where(is_sound, found, jnp.nan), is_sound


def _at(model: Model, log_ratio: Array) -> Model:
    return replaced(model, mixing=MatchedFilter(jnp.exp(log_ratio)), starts_spectrally=False)


def _log_error(model: Model, mse: Array) -> Array:
    return jnp.log(jnp.clip(mse / model.signal.power, _LOW, 1))


def _is_none(log_error: Array) -> Array:
    return log_error < math.log(_LOW) + 1e-3


def _steepest(places: Array, errors: Array, is_final: bool = False) -> _Cell:
    """Dividing by the root of the width favours a jump, whose drop does not shrink with it."""
    order = jnp.argsort(places)
    places, errors = places[order], errors[order]
    widths = jnp.diff(places)
    scores = jnp.where(widths > 0, -jnp.diff(errors) / jnp.sqrt(widths), -jnp.inf)
    vanishes = ~_is_none(errors[:-1]) & _is_none(errors[1:]) & (widths > _FINE) & (not is_final)
    best = jnp.argmax(jnp.where(vanishes, jnp.inf, scores))
    return _Cell(*(jax.lax.dynamic_slice_in_dim(v, best, 2) for v in (places, errors)))


def _search(model: Model, valid: Array, optimal: bool) -> tuple[_Cell, Array]:
    """Try a grid, and then halve the steepest cell, again and again."""

    def error(log_ratio: Array) -> Array:
        if optimal:
            states = both_branches(_at(model, log_ratio), _STEPS, valid).state
            return _log_error(model, states.mse[jnp.argmin(states.free_energy)])
        end = evolve(_at(model, log_ratio), _STEPS, valid)
        broke = (end.status == int(Status.DIVERGED)) & (end.steps == 1)
        return jnp.where(broke, jnp.nan, _log_error(model, end.state.mse))

    def attempt(index: Array, tried: tuple[Array, Array]) -> tuple[Array, Array]:
        places, errors = tried
        place = jnp.where(index < len(_GRID), places[index], jnp.mean(_steepest(*tried).ends))
        is_later = jnp.arange(len(places)) >= index  # these wait as copies of the last try
        errors = jnp.where(is_later, error(place), errors)
        return jnp.where(is_later & (index >= len(_GRID)), place, places), errors

    places = jnp.asarray(np.pad(_GRID, (0, _REFINEMENTS), "edge"), model.live.dtype)
    places, errors = jax.lax.fori_loop(0, len(places), attempt, (places, 0 * places))
    return _steepest(places, errors, is_final=True), errors


@eqx.filter_custom_jvp
def _located(model: Model, cell: _Cell, *, optimal: bool) -> Array:
    return jnp.mean(cell.ends)


@_located.def_jvp
def _located_jvp(primals: Any, tangents: Any, *, optimal: bool) -> tuple[Array, Array]:
    """The threshold moves so that two branches keep one free energy, or so that the error keeps
    its value at the step where it drops."""
    (model, cell), yes = primals, jnp.array(True)

    def balance(model: Model, log_ratio: Array) -> Array:
        if optimal:
            return jnp.diff(both_branches(_at(model, log_ratio), _STEPS, yes).state.free_energy)[0]
        errors = jnp.log(evolve(_at(model, log_ratio), _STEPS, yes).history[0] / model.signal.power)
        return errors[jnp.argmax(errors < jnp.mean(cell.errors))]

    slopes, pace = eqx.filter_grad(lambda both: balance(*both))((model, cell.ends[1]))
    terms = jax.tree.map(
        lambda slope, change: 0 if change is None else jnp.sum(slope * change).real,
        slopes,
        eqx.filter(tangents[0], eqx.is_inexact_array),
        is_leaf=lambda leaf: leaf is None,
    )
    return _located(model, cell, optimal=optimal), -sum(jax.tree.leaves(terms)) / pace
