"""The state evolution recursion, as an iteration over scalars that the engine runs."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._engine import Iteration
from jamp._numerics.arrays import ratio
from jamp._numerics.messages import damp
from jamp._numerics.types import Flag, Scalar
from jamp._parameters import Values
from jamp._parameters.models import filled, starting_values
from jamp.denoisers import Denoiser
from jamp.evolution._channel import OutputChannel
from jamp.evolution._linear_step import LinearStep
from jamp.evolution._moments import ErrorMoments, LayerVariances, ScalarChannel
from jamp.evolution._signals import Signal, mean_of_nonzero
from jamp.likelihoods import Likelihood
from jamp.priors import Prior

_BLOW_UP = 1e12
_LEAST_OVERLAP = 1e-4  # from which a run without phases leaves x = 0
_REVERSALS = 3
_NOISELESS_LOG_SNR = 1e4  # half the logarithm of the signal-to-noise ratio that no noise counts as
_AT_FLOOR = 5e-5  # a variance this far under the floor, relative to r_var, would go to 0


class Model(eqx.Module):
    """A normalised problem without data. `prior` and `likelihood` are the solver's; both are None
    if they are the true ones."""

    signal: Signal
    channel: OutputChannel
    linear_step: LinearStep
    column_energies: Array  # of each column, or of equal groups of those that are not zero
    nonzero_share: Scalar  # the part of all columns that those stand for
    prior: Denoiser | None
    likelihood: Likelihood | None
    init: Scalar | None  # the error to start from
    holds_scale: Flag | None  # whether labels leave the scale of x open, so that EM holds it
    uses_residual: bool = eqx.field(static=True)  # the solver takes r_var from its residual
    starts_spectrally: bool = eqx.field(static=True, default=True)  # if y has no phases

    @property
    def power(self) -> Scalar:
        """The mean square of x times the column norms."""
        return self.signal.power * mean_of_nonzero(self.column_energies)

    @property
    def floor(self) -> Scalar:
        """The least error that the precision can tell from none."""
        eps = jnp.finfo(self.nonzero_share.dtype).eps
        return (16 * eps) ** 2 * jax.lax.stop_gradient(self.power)


class State(NamedTuple):
    x: ErrorMoments  # the linear step's input: GAMP's x, or VAMP's r2; times the column norms
    p: ErrorMoments
    prior: Values  # as learned so far
    likelihood: Values
    estimate: ErrorMoments  # the denoiser's output, over all entries
    free_energy: Scalar  # the replica value per column, under the true model
    r_noise: Scalar  # the true variance of the noise in r
    change: Scalar  # the relative one, in the last step
    reversals: Scalar  # of a change so small that rounding may have made it
    layers: LayerVariances | None

    @property
    def mse(self) -> Scalar:
        return self.estimate.error


class Recursion(Iteration[Model, State]):
    """State evolution: r = x + Gaussian noise at every step, so a few moments describe the run.

    The fields are where the solver starts, before any `init` or spectral start.
    Bayati and Montanari, The dynamics of message passing on dense graphs, 2011. Kamilov, Rangan,
    Fletcher and Unser, Approximate message passing with consistent parameter estimation, 2014.
    """

    uninformed: ErrorMoments  # of the prior's mean; an entry under a zero column stays there
    first_prior: Values
    first_likelihood: Values

    @classmethod
    def of(cls, model: Model) -> Self:
        """Like a solver, it starts what is learned from the size of y."""
        signal, linear_step, channel = model.signal, model.linear_step, model.channel
        if model.prior is None or model.likelihood is None:
            return cls(signal.error_of_constant(signal.mean, signal.var), {}, {})
        gain = linear_step.forward_var(mean_of_nonzero(model.column_energies))
        z_power = gain * signal.power
        if model.holds_scale is None:
            z_power = channel.measured_power(model.likelihood, z_power)
        dtype, rate = signal.mean.dtype, jnp.clip(linear_step.ratio, 1e-3, 1) / 2
        values = starting_values(model.prior, dtype, z_power / gain, rate)
        prior = filled(model.prior, values)
        moments = prior.moments(dtype) if isinstance(prior, Prior) else None
        uninformed = signal.error_of_constant(*moments or (jnp.zeros((), dtype), z_power / gain))
        return cls(uninformed, values, starting_values(model.likelihood, channel.dtype, z_power))

    def init(self, model: Model) -> State:
        signal, linear_step, power, x = (
            model.signal,
            model.linear_step,
            model.power,
            self.uninformed,
        )
        if model.init is not None:
            x = ErrorMoments.bayes_optimal(model.init, signal.power)
        elif model.channel.truth.loses_phase:
            overlap = jnp.full_like(power, _LEAST_OVERLAP)
            if model.starts_spectrally:
                z_power = linear_step.forward_var(power)
                overlap += model.channel.spectral_overlap(z_power, linear_step.ratio)
            known = overlap * jnp.minimum(x.error, x.var)
            x = ErrorMoments(x.error - known, x.bias, x.power + known, x.var - known)
        x = _floored(x.in_units(mean_of_nonzero(model.column_energies)), model.floor)
        zero = jnp.zeros_like(power)
        return State(
            x=x,
            p=linear_step.forward(x),
            prior=self.first_prior,
            likelihood=self.first_likelihood,
            estimate=self.uninformed,
            free_energy=zero,
            r_noise=zero,
            change=zero + 1,
            reversals=zero,
            layers=signal.first_layers(model.init),
        )

    def step(self, model: Model, state: State) -> State:
        channel, linear_step, columns = model.channel, model.linear_step, model.column_energies
        signal, power, floor = model.signal.with_layers(state.layers), model.power, model.floor
        prior = filled(model.prior, state.prior)
        likelihood = filled(model.likelihood, state.likelihood)

        # Output step.
        p = linear_step.cavity(state.x, state.p)
        s = channel.g_out(likelihood, p)

        # Linear step. Under the true model, each error is the variance that the solver believes in.
        noise_var = channel.truth.value("noise_var", channel.dtype) if channel.is_white else None
        r, r_var_from_residual, p, linear_term = linear_step(state.x, p, s, power, noise_var)
        if prior is None:
            r, p = r._replace(noise=r.var), _nishimori(p)
        elif model.uses_residual:
            r = r._replace(var=r_var_from_residual)
        r = ScalarChannel(r.gain, *(jnp.clip(v, floor / 16, _BLOW_UP**1.5 * power) for v in r[1:]))

        # Input step.
        x, estimate, information, layers = signal.g_in(prior, r, columns)
        if model.holds_scale is not None:
            factor = jnp.where(model.holds_scale, jnp.sqrt(power / (x.power + x.var)), 1)
            x, estimate, p = (v.with_estimate_scaled(factor) for v in (x, estimate, p))
            r = ScalarChannel(factor * r.gain, factor**2 * r.noise, factor**2 * r.var)
        x = linear_step.extrinsic(x, r, power)
        x = _nishimori(x) if prior is None else x
        p = _floored(p, linear_step.forward_var(floor / 16))

        # EM.
        of_prior, of_likelihood = state.prior, state.likelihood
        if of_prior and isinstance(prior, Prior):
            of_prior = signal.em_update(prior, r, columns, tuple(of_prior))
        if of_likelihood and likelihood is not None:
            of_likelihood = channel.em_update(likelihood, p, tuple(of_likelihood))

        free_energy = state.free_energy
        if information is not None:
            half = 1.0 if jnp.iscomplexobj(signal.mean) else 0.5
            free_energy = information + linear_step.ratio * s.entropy + half * linear_term
            # Where only the floor holds the error up, it falls without bound as the noise does.
            depth = (floor - x.var) / r.var
            free_energy -= _NOISELESS_LOG_SNR * jnp.where(depth > _AT_FLOOR, depth, 0)
            free_energy = model.nonzero_share * free_energy

        x = _floored(x, floor)
        change, reversals = _progress(state, x, r)
        return State(
            x=x,
            p=p,
            prior=of_prior,
            likelihood=of_likelihood,
            estimate=damp(self.uninformed, estimate, model.nonzero_share),  # a weighted mean
            free_energy=free_energy,
            r_noise=r.noise,
            change=change,
            reversals=reversals,
            layers=layers,
        )

    def residual(self, model: Model, state: State) -> Scalar:
        return jnp.where(state.reversals < _REVERSALS, jnp.abs(state.change), 0)

    def is_sound(self, model: Model, state: State) -> Flag:
        return state.mse + state.x.var < _BLOW_UP * (model.signal.power + model.power)


def _nishimori(u: ErrorMoments) -> ErrorMoments:
    """With the true model's identities imposed, so that rounding cannot lead away from them."""
    return u._replace(error=u.var, bias=0 * u.bias)


def _floored(u: ErrorMoments, floor: Scalar) -> ErrorMoments:
    return u._replace(error=jnp.maximum(u.error, floor), var=jnp.maximum(u.var, floor))


def _progress(old: State, x: ErrorMoments, r: ScalarChannel) -> tuple[Scalar, Scalar]:
    """The next state's `change` and `reversals`."""
    changes = jnp.stack([ratio(r.noise, old.r_noise, 2.0), x.var / old.x.var]) - 1
    change = jnp.sign(changes[0]) * jnp.max(jnp.abs(changes))
    is_small = jnp.abs(change) < 2 * jnp.finfo(change.dtype).eps ** 0.4
    reversals = old.reversals + jnp.where(change * old.change < 0, 1, 0.0)
    return change, jnp.where(is_small, reversals, 0)
