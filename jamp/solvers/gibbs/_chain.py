"""One Markov chain: a sweep over the slots of the support, and what each state says of x."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Inexact, Int

from jamp._numerics.arrays import abs2, matmul, times
from jamp._numerics.batching import constant
from jamp._numerics.types import Count, Flag, Scalar
from jamp.solvers.gibbs._design import Design, forward_of_each
from jamp.solvers.gibbs._floor import Data
from jamp.solvers.gibbs._slab import Levels, Slab
from jamp.solvers.gibbs._sparsity import ByRuns, Independent
from jamp.solvers.gibbs._support import EMPTY, Fit, Whitened

_TRIED_LEVELS = 3
_LEAST_SPARSITY = 10  # roundings of a column's energy


class Model(NamedTuple):
    design: Design
    data: Data
    slab: Slab | Levels  # the second if the variances are learned
    sparsity: Independent | ByRuns  # the second if the rate is learned

    @property
    def has_floor(self) -> bool:
        return isinstance(self.slab, Levels) and isinstance(self.sparsity, ByRuns)


class Chain(NamedTuple):
    atoms: Int[Array, " K"]  # the column in each slot, or `EMPTY`
    levels: Int[Array, " K"]
    floor_snr: Scalar
    noise_var: Scalar


class Sample(NamedTuple):
    """The posterior given one state of a chain."""

    x: Inexact[Array, "L N"]
    x_var: Float[Array, "L N"]
    draw: Inexact[Array, "L N"]  # x, with the amplitudes drawn and the floor at its mean
    support: Float[Array, " N"]
    noise_var: Scalar
    floor_z_var: Scalar  # the mean that the floor adds to the variance of A x
    non_zeros: Scalar
    emptiness: Scalar  # the share of the following sweep in which none was


class Scores(NamedTuple):
    log_likelihood: Scalar
    log_joint: Scalar


def first_chain(model: Model, slots: int, x: Inexact[Array, "L N"], x_var: Array) -> Chain:
    """With the largest entries of x that stand clear of their error."""
    design, data, slab, _ = model
    power = jnp.mean(abs2(x), axis=0)
    sizes = jnp.where(power > 9 * jnp.mean(x_var, axis=0), power * design.energies, 0)
    x = jnp.where(sizes[None] > 0, x, 0)
    sizes, atoms = jax.lax.top_k(sizes, slots)
    misses = jnp.abs(jnp.log(slab.variances[:, atoms] / power[None, atoms]))
    levels = jnp.where(sizes > 0, jnp.argmin(misses, axis=0), 0).astype(jnp.int32)
    misfit = jnp.sum(abs2(data.y.T - forward_of_each(design.A, x))) + data.outside
    free = jnp.maximum(data.measurements - jnp.sum(sizes > 0, dtype=sizes.dtype), 1)
    noise_var = misfit / (free * len(x)) + data.least_noise
    return Chain(jnp.where(sizes > 0, atoms, EMPTY), levels, 0 * noise_var, noise_var)


def sweep(model: Model, chain: Chain, key: Array, is_hot: Flag) -> tuple[Chain, Sample, Scores]:
    """The next state, and what this one says. While `is_hot`, a given noise is raised to what the
    residual shows, so that the large entries are found first."""
    design, data, slab, _ = model
    slab_key, move_key, draw_key, next_key, noise_key = jax.random.split(key, 5)
    atoms, levels, snr, noise_var = chain
    if data.noise_var is not None:  # so that derivatives reach it
        noise_var = jnp.where(noise_var > data.noise_var, noise_var, data.noise_var)
    if isinstance(slab, Levels):
        noise_share = constant(noise_var * data.y.shape[1] / data.energy)
        slab, log_prior = slab.drawn(slab_key, atoms, levels, noise_share)
    else:
        log_prior = jnp.sum(jnp.where(atoms != EMPTY, slab.log_weights[levels, atoms], 0))

    whitened = Whitened.of(design, data.y, noise_var * (1 + snr * design.eigenvalues))
    means, variances = slab.means[levels, atoms], slab.variances[levels, atoms]
    fit, misfit, log_det = whitened.fit(atoms, means.astype(data.y.dtype), variances)
    sample, leak = _sample(model, chain._replace(noise_var=noise_var), fit, variances, draw_key)
    snapshots = data.y.shape[1]
    log_det = snapshots * (log_det + data.measurements * jnp.log(noise_var)) + data.log_det(
        design, snr
    )
    log_likelihood = -data.half * (misfit + (data.outside - 2 * leak) / noise_var + log_det)
    log_prior += model.sparsity.log_probability(_is_on(atoms, len(fit.s)))
    scores = Scores(log_likelihood, log_likelihood + log_prior)

    model, whitened, slab, fit = constant((model, whitened, slab, fit))
    fit, atoms, levels, emptiness = _moves(model, whitened, slab, fit, chain, move_key)

    # Given amplitudes, the noise and the floor are cheap to draw.
    columns = jax.vmap(whitened.column)(atoms)
    residual = whitened.y - matmul(columns.T, _amplitudes(fit, next_key))
    residual = times(1 / whitened.weights[:, None], residual)
    snr, noise_var, shown = model.data.drawn_noise(
        noise_key, model.design, residual, model.has_floor
    )
    noise_var = jnp.where(is_hot, jnp.maximum(noise_var, shown), noise_var)
    return Chain(atoms, levels, snr, noise_var), sample._replace(emptiness=emptiness), scores


def _moves(
    model: Model, whitened: Whitened, slab: Slab, fit: Fit, chain: Chain, key: Array
) -> tuple[Fit, Array, Array, Scalar]:
    """Empty each slot in turn, and draw what it holds from all columns at once. That adds, removes
    and swaps. The amplitudes are integrated out."""
    slots, size, dtype = len(chain.atoms), len(fit.s), fit.s.dtype
    half, snapshots = model.data.half, len(fit.q)
    least_s = _LEAST_SPARSITY * jnp.finfo(dtype).eps * whitened.energies
    # A move tries the slot's own level and a few from a proposal, which importance weights undo.
    proposal = jnp.log(jnp.mean(jnp.exp(slab.log_weights), axis=1))
    level_key, uniform_key = jax.random.split(key)
    proposed = jax.random.categorical(level_key, proposal, shape=(slots, _TRIED_LEVELS)).astype(
        jnp.int32
    )
    uniforms = jax.random.uniform(uniform_key, (slots, 2), dtype)

    def move(state: tuple[Fit, Array, Array], slot: Count) -> tuple[tuple[Fit, Array, Array], Flag]:
        fit, atoms, levels = state
        own = jnp.where(atoms[slot] == EMPTY, proposed[slot, 0], levels[slot])
        tried = proposed[slot].at[0].set(own)
        fit, atoms = whitened.without(fit, slot), atoms.at[slot].set(EMPTY)
        others, is_on = jnp.sum(atoms != EMPTY), _is_on(atoms, size)

        s, q2, q = jnp.maximum(fit.s, least_s), jnp.sum(abs2(fit.q), 0), jnp.sum(fit.q, 0)
        means, variances = slab.means[tried], slab.variances[tried]
        growth = 1 + s[None] * variances
        log_bayes = half * (
            q2[None] * (variances / growth)
            + _mean_term(means, s[None], q[None], snapshots) / growth
            - snapshots * jnp.log(growth)
        )
        log_odds = model.sparsity.log_odds_of_adding(is_on)[None]
        log_odds -= jnp.log((slots - others).astype(dtype) * _TRIED_LEVELS)
        logits = log_bayes + slab.log_weights[tried] - proposal[tried, None] + log_odds
        is_free = (whitened.energies > 0) & ~is_on
        logits = jnp.where(is_free[None], logits, -jnp.inf)
        top = jnp.maximum(jnp.max(logits), 0)
        atom = _drawn(
            jnp.append(jnp.sum(jnp.exp(logits - top), 0), jnp.exp(-top)), uniforms[slot, 0]
        )
        atom = jnp.where(atom == size, EMPTY, atom)

        # Its level, from all of them. The part that is the same for all would round the rest away.
        s, means, variances = (
            jnp.maximum(s[atom], 1e-30),
            slab.means[:, atom],
            slab.variances[:, atom],
        )
        growth, unexplained = (
            1 + s * variances,
            q2[atom] / s - _mean_term(means, s, q[atom], snapshots),
        )
        logits = slab.log_weights[:, atom] - half * (
            unexplained / growth + snapshots * jnp.log(growth)
        )
        level = _drawn(jnp.exp(logits - jnp.max(logits)), uniforms[slot, 1])

        fit = whitened.with_atom(fit, slot, atom, means[level].astype(q.dtype), variances[level])
        state = fit, atoms.at[slot].set(atom), levels.at[slot].set(level)
        return state, (others == 0) & (atom == EMPTY)

    state, were_empty = jax.lax.scan(move, (fit, chain.atoms, chain.levels), jnp.arange(slots))
    return *state, jnp.mean(were_empty, dtype=dtype)


def _mean_term(means: Array, s: Array, q: Array, snapshots: int) -> Array:
    return 2 * (means.conj().astype(q.dtype) * q).real - snapshots * s * abs2(means)


def _drawn(weights: Array, uniform: Scalar) -> Count:
    sums = jnp.cumsum(weights)
    return jnp.argmax((sums > uniform * sums[-1]) & (weights > 0)).astype(jnp.int32)


def _amplitudes(fit: Fit, key: Array) -> Inexact[Array, "K L"]:
    means = fit.means
    return means + matmul(fit.inverse, jax.random.normal(key, means.shape, means.dtype))


def _is_on(atoms: Int[Array, " K"], size: int) -> Bool[Array, " N"]:
    return jnp.zeros(size, bool).at[jnp.where(atoms == EMPTY, size, atoms)].set(True, mode="drop")


def _sample(
    model: Model, chain: Chain, fit: Fit, variances: Array, key: Array
) -> tuple[Sample, Scalar]:
    """And the overlap of A x with y outside the design's rows: 0, but not its derivative in A."""
    design, data, (atoms, _, snr, noise_var) = model.design, model.data, chain
    is_full, size = atoms != EMPTY, len(fit.s)
    places, leaks = jnp.where(is_full, atoms, size), data.leaks[:, atoms].T
    pull = times(1 / noise_var, matmul(fit.inverse, matmul(fit.inverse.conj().T, leaks)))
    means = fit.means + pull

    floor_var = snr * noise_var * design.floor_shape
    x = times(floor_var[None], fit.q)
    x_var = floor_var * jnp.maximum(1 - floor_var * fit.s, 0)
    own_floor = floor_var[atoms]
    widening = 1 + own_floor / variances  # an entry of the support has its part of the floor too
    own_var = widening * jnp.maximum(widening * fit.variances - own_floor, 0)
    x = x.at[:, places].set(times(widening[None], means.T), mode="drop")
    x_var = jnp.broadcast_to(x_var.at[places].set(own_var, mode="drop"), x.shape)

    draw = x.at[:, places].add((_amplitudes(fit, key) - fit.means).T, mode="drop")
    support = jnp.zeros_like(fit.s).at[places].set(1, mode="drop")
    floor_z_var = noise_var * jnp.sum(1 - 1 / (1 + snr * design.eigenvalues)) / data.measurements
    count = jnp.sum(support)
    sample = Sample(x, x_var, draw, support, noise_var, floor_z_var, count, 0 * count)
    return sample, jnp.sum((means.conj() * leaks).real)
