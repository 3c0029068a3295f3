"""Gaussian messages along a chain of layers."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import resolution
from jamp._numerics.convert import replaced
from jamp._numerics.messages import UNINFORMED, Belief, extrinsic
from jamp.layers import Layer, Linear
from jamp.priors._base import Prior


class Sweep(NamedTuple):
    """For the latent code and then each layer's output: what the layers before it say, what those
    after it say, and its posterior. A message has one variance for all its entries."""

    forward: tuple[Belief, ...]
    backward: tuple[Belief, ...]
    beliefs: tuple[Belief, ...]


def _pooled_extrinsic(posterior: Belief, incoming: Belief) -> Belief:
    """With one divergence, and so one variance, for all entries."""
    dtype, incoming_var = incoming.var.dtype, 1 / jnp.mean(1 / incoming.var)
    alpha = jnp.mean(posterior.var / incoming.var)
    mean, var = extrinsic(
        Belief(posterior.mean, alpha * incoming_var), Belief(incoming.mean, incoming_var)
    )
    floor = resolution(dtype) * jnp.mean(posterior.mean**2) + jnp.finfo(dtype).tiny ** 0.5
    return Belief(mean, jnp.full_like(mean, jnp.maximum(var, floor)))


def _damped(old: Belief, new: Belief, damping: Array | float) -> Belief:
    """By precision, so that a message that said nothing leaves no trace."""
    share = damping * old.var / (damping * old.var + (1 - damping) * new.var)
    return Belief(new.mean + (1 - share) * (old.mean - new.mean), share / damping * new.var)


class Chain(eqx.Module):
    """Prepared layers, and the size of their code."""

    layers: tuple[Layer, ...]
    size: int = eqx.field(static=True)

    @property
    def _last_linear(self) -> int | None:
        linear = [k for k, layer in enumerate(self.layers) if isinstance(layer, Linear)]
        return linear[-1] if linear else None

    def start(self, latent: Prior, dtype: DTypeLike) -> Sweep:
        """From the prior alone."""
        moments = latent.moments(dtype)
        if moments is None:
            draws = latent.sample(jax.random.key(0), (256, self.size), dtype)
            moments = jnp.mean(draws, 0), jnp.var(draws, 0)
        mean, var = (jnp.broadcast_to(v, (self.size,)) for v in moments)
        forward, beliefs = [Belief(mean, jnp.full_like(var, jnp.mean(var)))], [Belief(mean, var)]

        def vague(mean: Array, var: Array) -> Belief:
            return Belief(mean, jnp.full_like(mean, UNINFORMED * jnp.mean(var + mean**2)))

        for layer in self.layers:
            mean, var = forward[-1]
            typical = layer(mean + jnp.sqrt(var) * (-1) ** jnp.arange(len(var)).astype(dtype))
            after = vague(typical, layer.noise_var.astype(dtype) + 1e-6 * jnp.mean(var))
            beliefs.append(layer.posterior(forward[-1], after)[1])
            forward.append(_pooled_extrinsic(beliefs[-1], after))
        return Sweep(tuple(forward), tuple(vague(*v) for v in forward), tuple(beliefs))

    def swept(
        self,
        latent: Prior,
        old: Sweep,
        seen: Belief,
        damping: Array | float,
        slack: Array | None = None,
    ) -> Sweep:
        """From `seen`, which is x in noise, back to the latent code and forward again. `slack` is
        further noise on the last linear layer."""
        forward, backward = list(old.forward), [*old.backward[:-1], seen]
        layers, last = list(self.layers), self._last_linear
        if last is not None and slack is not None:
            noise_var = layers[last].noise_var.astype(slack.dtype) + slack
            layers[last] = replaced(layers[last], noise_var=noise_var)
        for k, layer in reversed(list(enumerate(layers))):
            given, _ = layer.posterior(forward[k], backward[k + 1])
            backward[k] = _damped(backward[k], _pooled_extrinsic(given, forward[k]), damping)

        beliefs = [Belief(*latent.posterior(*backward[0])[:2])]
        for k, layer in enumerate(layers):
            forward[k] = _damped(forward[k], _pooled_extrinsic(beliefs[k], backward[k]), damping)
            beliefs.append(layer.posterior(forward[k], backward[k + 1])[1])
        return Sweep(tuple(forward), tuple(backward), tuple(beliefs))

    def missing_slack(self, sweep: Sweep, slack: Array) -> Array:
        """A Fisher-scoring step on the slack, less a standard error."""
        if (last := self._last_linear) is None:
            return jnp.zeros_like(slack)
        posterior, seen = sweep.beliefs[last + 1], sweep.backward[last + 1]
        var, most = 1 / jnp.mean(1 / seen.var), slack + jnp.mean(posterior.var)
        misfits = (posterior.mean - seen.mean) ** 2 * (var / seen.var) / seen.var
        expected = jnp.maximum(1 - jnp.mean(posterior.var) / var, 0.01)
        chance = jnp.std(misfits) / len(misfits) ** 0.5
        return jnp.clip(var * (jnp.mean(misfits) - expected - chance) / expected**2, -most, most)
