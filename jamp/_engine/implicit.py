"""Derivatives of a fixed point, from the point alone: du = (I - dstep/du)^-1 dstep."""

import functools
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jamp._engine.scan import Iteration, Problem, State, run
from jamp._engine.status import Run, Status
from jamp._numerics.arrays import energy, from_real_parts, inner, ratio, real_parts, total
from jamp._numerics.batching import constant, select
from jamp._numerics.krylov import Product
from jamp._numerics.types import Count, Flag, Scalar

_Flat: TypeAlias = Float[Array, " size"]  # all variables of a state

_MAX_STEPS = 1600
_LOOSEST = 3e-5
_FAR = 1e-2  # a residual at which a run has no fixed point to speak of
_FAILED = 2e-3
_GROWTH = 4.0
_SWING = 0.6
_SETTLING = 4  # steps in which a change may still be on its way through the state


def differentiated(
    iteration: Iteration[Problem, State],
    problem: Problem,
    start: State,
    end: Run[State],
    tol: Scalar,
) -> Run[State]:
    """`end`, a run from `start` that carries no derivatives, with those of its fixed point."""
    # A run that failed or never began has none, and a step from its end could poison a batch's.
    failed = (end.status >= int(Status.DIVERGED)) | (end.steps == 0)
    state = select(failed, constant(start), end.state)
    is_near_fixed_point = iteration.residual(problem, state) < _FAR
    iteration, varies = iteration.fixed_point_map(state)
    point, rest = eqx.partition(state, varies)
    flat, unflatten = ravel_pytree(jax.tree.map(real_parts, point))
    scale = ravel_pytree(jax.tree.map(lambda v: _scale(real_parts(v)), point))[0]

    def moved(offset: Array) -> State:
        """The offset is in units of each value, so that one norm suits them all."""
        parts = unflatten(flat + scale * offset)
        values = jax.tree.map(from_real_parts, parts)
        return eqx.combine(values, rest)

    def displacement(offset: Array) -> Array:
        stepped = eqx.filter(iteration.step(problem, moved(offset)), varies)
        return offset + (flat - ravel_pytree(jax.tree.map(real_parts, stepped))[0]) / scale

    eps = jnp.finfo(tol.dtype).eps
    solve = functools.partial(
        _solve, failed, constant(is_near_fixed_point), jnp.clip(tol, 100 * eps, _LOOSEST)
    )
    offset = jax.lax.custom_root(
        displacement,
        jnp.zeros_like(flat),
        # The root is known. Under vmap it must still have a lane for each of the step's.
        lambda step, zeros: jnp.where(False, step(zeros), zeros),
        lambda product, rhs: jax.lax.custom_linear_solve(product, rhs, solve, solve),
    )
    return end._replace(state=select(failed, end.state, moved(offset)))


def _scale(value: Array) -> Array:
    """Its size, but at least a typical one that a few huge entries do not sway."""
    size = jnp.abs(value)
    logs = jnp.log(jnp.where(size > 0, size, 1))
    typical = jnp.exp(ratio(total(logs), total(jnp.sign(size))))
    return size + jnp.maximum(typical, jnp.finfo(size.dtype).eps ** 2)


class _Iterate(NamedTuple):
    solution: _Flat
    residual: _Flat
    relaxation: Scalar
    least: Scalar  # norm of a residual
    age: Count  # of the relaxation, in steps
    stalls: Count  # steps that set no record, at a residual that rounding may explain


class _Relaxation(Iteration[_Flat, _Iterate]):
    """Solves product(v) = rhs by the linearised steps, which contract as the solver's did. They
    are shortened if they swing or grow."""

    product: Product

    def init(self, problem: _Flat) -> _Iterate:
        size, zero = jnp.linalg.norm(problem), jnp.int32(0)
        return _Iterate(problem, problem, jnp.ones_like(size), size, zero, zero)

    def step(self, problem: _Flat, state: _Iterate) -> _Iterate:
        residual = problem - self.product(state.solution)
        size, is_young = jnp.linalg.norm(residual), state.age < _SETTLING
        swings = inner(residual, state.residual) < -_SWING * energy(state.residual)
        shortens = ~is_young & (swings | (size > _GROWTH * state.least))
        relaxation = jnp.where(shortens, 0.6 * state.relaxation, state.relaxation)
        solution = state.solution + relaxation * residual

        least = jnp.where(is_young | shortens, size, jnp.minimum(size, state.least))
        is_small = size < jnp.finfo(size.dtype).eps ** 0.35 * jnp.linalg.norm(solution)
        stalls = jnp.where(is_small & (size >= state.least), state.stalls + 1, state.stalls)
        age = jnp.where(shortens, 0, state.age + 1)
        return _Iterate(solution, residual, relaxation, least, age, stalls)

    def residual(self, problem: _Flat, state: _Iterate) -> Scalar:
        relative = ratio(jnp.linalg.norm(state.residual), jnp.linalg.norm(state.solution))
        return jnp.where(state.stalls < _SETTLING, relative / state.relaxation, 0)

    def is_sound(self, problem: _Flat, state: _Iterate) -> Flag:
        return jnp.isfinite(energy(state.solution))


def _solve(
    run_failed: Flag, is_near_fixed_point: Flag, tol: Scalar, product: Product, rhs: _Flat
) -> _Flat:
    """NaN if it fails, as it does at a point that no damping would make stable."""
    rhs = jnp.where(run_failed, 0, rhs)
    unit = jnp.max(jnp.abs(rhs))  # cotangents come in any units
    rhs, iteration = ratio(rhs, unit), _Relaxation(product)
    end = run(iteration, rhs, iteration.init(rhs), steps=_MAX_STEPS, tol=tol)
    is_solved = (end.status != int(Status.DIVERGED)) & (
        iteration.residual(rhs, end.state) < _FAILED
    )
    return (
        jnp.where((is_solved & is_near_fixed_point) | (unit == 0), unit, jnp.nan)
        * end.state.solution
    )
