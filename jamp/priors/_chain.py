"""Gaussian messages along a chain of layers."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import resolution
from jamp._numerics.convert import replaced
from jamp.layers import Belief, Layer, Linear
from jamp.priors._base import Prior

MAX_SLOPE = 0.99
VAGUE = 1e10  # a variance that says nothing, over the power of its variable


class Sweep(NamedTuple):
    """For the latent code and then each layer's output: what the layers before it say, what those
    after it say, and its posterior. A message has one variance for all its entries."""

    forward: tuple[Belief, ...]
    backward: tuple[Belief, ...]
    beliefs: tuple[Belief, ...]
    slack: Array  # noise that the last linear layer has been found to have, beyond its own


def _added(posterior: Belief, message: Belief) -> Belief:
    """What `posterior` holds beyond `message`."""
    dtype, slope = message.var.dtype, jnp.minimum(jnp.mean(posterior.var / message.var), MAX_SLOPE)
    floor = resolution(dtype) * jnp.mean(posterior.mean**2) + jnp.finfo(dtype).tiny ** 0.5
    odds = slope / (1 - slope)
    var = jnp.maximum(odds / jnp.mean(1 / message.var), floor)
    mean = posterior.mean + odds * (posterior.mean - message.mean)
    return Belief(mean, jnp.full_like(mean, var))


def _blended(old: Belief, new: Belief, damping: Array | float) -> Belief:
    """By precision, so that a message that said nothing leaves no trace."""
    share = damping * old.var / (damping * old.var + (1 - damping) * new.var)
    return Belief(new.mean + (1 - share) * (old.mean - new.mean), share / damping * new.var)


class Chain(eqx.Module):
    """Prepared layers, and the size of their code."""

    layers: tuple[Layer, ...]
    size: int = eqx.field(static=True)
    has_slack: bool = eqx.field(default=False, static=True)

    @property
    def _last_linear(self) -> int | None:
        linear = [k for k, layer in enumerate(self.layers) if isinstance(layer, Linear)]
        return linear[-1] if linear and self.has_slack else None

    def start(self, latent: Prior, dtype: Any) -> Sweep:
        """From the prior alone."""
        moments = latent.moments(dtype)
        if moments is None:
            draws = latent.sample(jax.random.key(0), (256, self.size), dtype)
            moments = jnp.mean(draws, 0), jnp.var(draws, 0)
        mean, var = (jnp.broadcast_to(v, (self.size,)) for v in moments)
        forward, beliefs = [Belief(mean, jnp.full_like(var, jnp.mean(var)))], [Belief(mean, var)]

        def vague(mean: Array, var: Array) -> Belief:
            return Belief(mean, jnp.full_like(mean, VAGUE * jnp.mean(var + mean**2)))

        for layer in self.layers:
            mean, var = forward[-1]
            typical = layer(mean + jnp.sqrt(var) * (-1) ** jnp.arange(len(var)).astype(dtype))
            after = vague(typical, layer.noise_var.astype(dtype) + 1e-6 * jnp.mean(var))
            beliefs.append(layer.posterior(forward[-1], after)[1])
            forward.append(_added(beliefs[-1], after))
        return Sweep(
            tuple(forward), tuple(vague(*v) for v in forward), tuple(beliefs), jnp.zeros((), dtype)
        )

    def swept(
        self,
        latent: Prior,
        old: Sweep,
        seen: Belief,
        damping: Array | float,
        tuning: Array | float = 0.0,
    ) -> Sweep:
        """From `seen`, which is x in noise, back to the latent code and forward again. The slack
        moves by `tuning` times what the data ask for."""
        forward, backward = list(old.forward), [*old.backward[:-1], seen]
        layers, last = list(self.layers), self._last_linear
        if last is not None:
            noise_var = layers[last].noise_var.astype(old.slack.dtype) + old.slack
            layers[last] = replaced(layers[last], noise_var=noise_var)
        for k, layer in reversed(list(enumerate(layers))):
            given, _ = layer.posterior(forward[k], backward[k + 1])
            backward[k] = _blended(backward[k], _added(given, forward[k]), damping)

        beliefs = [Belief(*latent.posterior(*backward[0])[:2])]
        for k, layer in enumerate(layers):
            forward[k] = _blended(forward[k], _added(beliefs[k], backward[k]), damping)
            beliefs.append(layer.posterior(forward[k], backward[k + 1])[1])
        slack = old.slack
        if last is not None:
            made = beliefs[last + 1]
            most = slack + jnp.mean(made.var)
            change = jnp.clip(_lacking(made, backward[last + 1]), -most, most)
            slack = jnp.maximum(slack + tuning * change, 0)
        return Sweep(tuple(forward), tuple(backward), tuple(beliefs), slack)


def _lacking(posterior: Belief, seen: Belief) -> Array:
    """A Fisher-scoring step on a layer's noise, less a standard error."""
    var = 1 / jnp.mean(1 / seen.var)
    misfits = (posterior.mean - seen.mean) ** 2 * (var / seen.var) / seen.var
    expected = jnp.maximum(1 - jnp.mean(posterior.var) / var, 0.01)
    chance = jnp.std(misfits) / len(misfits) ** 0.5
    return var * (jnp.mean(misfits) - expected - chance) / expected**2
