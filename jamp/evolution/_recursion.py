"""State evolution as a solver over scalars."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Iteration
from jamp._numerics.arrays import ratio
from jamp._numerics.messages import damp
from jamp._parameters import Values
from jamp._parameters.models import filled, starting_values
from jamp.evolution._channel import Channel
from jamp.evolution._mixing import Mixing
from jamp.evolution._moments import Guess, Noisy
from jamp.evolution._signals import Signal, mean_of_live
from jamp.priors import Prior

_BLOW_UP = 1e12
_SEED = 1e-4  # the overlap from which a run without phases leaves x = 0
_REVERSALS = 3
_EXACT = 1e4  # half the logarithm of the signal-to-noise ratio that "no noise" counts as
_HELD = 5e-5


class Model(eqx.Module):
    """A problem without data. `prior` and `likelihood` are the solver's; None if they are true."""

    signal: Signal
    channel: Channel
    mixing: Mixing
    columns: Array  # the energies of those that are not zero
    live: Array  # their share of all columns
    prior: Any
    likelihood: Any
    init: Array | None
    holds_scale: Array | None  # whether labels leave the scale of x open
    follows_residual: bool = eqx.field(static=True)  # the solver takes r_var from its residual
    starts_spectrally: bool = eqx.field(static=True, default=True)  # if y has no phases

    @property
    def power(self) -> Array:
        """Of x times the column norms."""
        return self.signal.power * mean_of_live(self.columns)

    @property
    def floor(self) -> Array:
        """The least error that the precision can tell from none."""
        return (16 * jnp.finfo(self.live.dtype).eps) ** 2 * jax.lax.stop_gradient(self.power)


class State(NamedTuple):
    x: Guess  # what the linear half starts from
    z: Guess
    prior: Values
    likelihood: Values
    unseen: Guess  # of an entry under a zero column
    whole: Guess  # of all entries
    free_energy: Array
    level: Array  # of the noise in r
    change: Array
    reversals: Array  # of a change so small that rounding may have made it
    memory: Any  # the denoiser's

    @property
    def mse(self) -> Array:
        return self.whole.error


class Recursion(Iteration):
    """r = x + Gaussian noise at every step, so a few moments describe the run.

    Bayati and Montanari, The dynamics of message passing on dense graphs, 2011. Kamilov, Rangan,
    Fletcher and Unser, Approximate message passing with consistent parameter estimation, 2014.
    """

    def init(self, problem: Model) -> State:
        signal, mixing, power = problem.signal, problem.mixing, problem.power
        prior, likelihood = {}, {}
        first = signal.guessed_by(signal.mean, signal.var)
        if problem.prior is not None:
            # Like a solver, start from the size of y.
            gain = mixing.spread_var(mean_of_live(problem.columns))
            measured = problem.channel.measured_power(problem.likelihood, gain * signal.power)
            if problem.holds_scale is not None:
                measured = gain * signal.power
            dtype, rate = signal.mean.dtype, jnp.clip(mixing.ratio, 1e-3, 1) / 2
            prior = starting_values(problem.prior, dtype, measured / gain, rate)
            likelihood = starting_values(problem.likelihood, problem.channel.dtype, measured)
            model = filled(problem.prior, prior)
            belief = model.moments(dtype) if isinstance(model, Prior) else None
            first = signal.guessed_by(*belief or (jnp.zeros((), dtype), measured / gain))
        unseen = first
        if problem.init is not None:
            first = Guess.calibrated(problem.init, signal.power)
        elif problem.channel.truth.loses_phase:
            share = jnp.full_like(power, _SEED)
            if problem.starts_spectrally:
                z_power = mixing.spread_var(power)
                share += problem.channel.spectral_overlap(z_power, mixing.ratio)
            lost = share * jnp.minimum(first.error, first.var)
            first = Guess(first.error - lost, first.bias, first.power + lost, first.var - lost)
        x = _floored(first.in_units(mean_of_live(problem.columns)), problem.floor)
        zero = jnp.zeros_like(power)
        z, memory = mixing.spread(x), signal.first_memory(problem.init)
        return State(x, z, prior, likelihood, unseen, unseen, zero, zero, zero + 1, zero, memory)

    def step(self, problem: Model, state: State) -> State:
        signal, channel, mixing = problem.signal, problem.channel, problem.mixing
        prior, likelihood = filled(problem.prior, state.prior), state.likelihood
        model, power, floor = filled(problem.likelihood, likelihood), problem.power, problem.floor

        z = mixing.seen(state.x, state.z)
        scores = channel.observe(model, z)
        noise = channel.truth.value("noise_var", channel.dtype) if channel.is_white else None
        r, from_residual, z, coupling = mixing.mix(state.x, z, scores, power, noise)
        if prior is None:
            r, z = r._replace(noise=r.var), z._replace(error=z.var, bias=0 * z.bias)
        elif problem.follows_residual:
            r = r._replace(var=from_residual)
        r = Noisy(r.gain, *(jnp.clip(v, floor / 16, _BLOW_UP**1.5 * power) for v in r[1:]))
        signal = signal.remembering(state.memory)
        passed, plain, information, memory = signal.denoise(prior, r, problem.columns)

        if problem.holds_scale is not None:
            factor = jnp.where(
                problem.holds_scale, jnp.sqrt(power / (passed.power + passed.var)), 1
            )
            passed, plain, z = (guess.stretched(factor) for guess in (passed, plain, z))
            r = Noisy(factor * r.gain, factor**2 * r.noise, factor**2 * r.var)
        x = mixing.passed_on(passed, r, power)
        if prior is None:
            x = x._replace(error=x.var, bias=0 * x.bias)

        values = state.prior and signal.refit(prior, r, problem.columns, tuple(state.prior))
        z = _floored(z, mixing.spread_var(floor / 16))
        likelihood = likelihood and channel.refit(model, z, tuple(likelihood))

        free_energy = state.free_energy
        if information is not None:
            half = 1.0 if jnp.iscomplexobj(signal.mean) else 0.5
            free_energy = information + mixing.ratio * scores.entropy + half * coupling
            # Where only the floor holds the error up, it falls without bound as the noise does.
            held = (floor - x.var) / r.var
            free_energy = problem.live * (free_energy - _EXACT * jnp.where(held > _HELD, held, 0))

        x = _floored(x, floor)
        changes = jnp.stack([ratio(r.noise, state.level, 2.0), x.var / state.x.var]) - 1
        change = jnp.sign(changes[0]) * jnp.max(jnp.abs(changes))
        is_small = jnp.abs(change) < 2 * jnp.finfo(change.dtype).eps ** 0.4
        reversals = jnp.where(
            is_small, state.reversals + jnp.where(change * state.change < 0, 1, 0.0), 0
        )
        whole = damp(state.unseen, plain, problem.live)  # a mean, weighted by the columns
        return State(
            x,
            z,
            values,
            likelihood,
            state.unseen,
            whole,
            free_energy,
            r.noise,
            change,
            reversals,
            memory,
        )

    def residual(self, problem: Model, state: State) -> Array:
        return jnp.where(state.reversals < _REVERSALS, jnp.abs(state.change), 0)

    def is_sound(self, problem: Model, state: State) -> Array:
        return state.mse + state.x.var < _BLOW_UP * (problem.signal.power + problem.power)


def _floored(guess: Guess, floor: Array) -> Guess:
    return guess._replace(error=jnp.maximum(guess.error, floor), var=jnp.maximum(guess.var, floor))
