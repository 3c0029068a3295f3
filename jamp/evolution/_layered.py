"""The denoiser's half of a step under a generative prior: one sweep, on variances alone.

Fletcher, Rangan and Schniter, Inference in deep networks in high dimensions, 2018.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri
from scipy.stats import qmc

from jamp._numerics.arrays import energy, resolution, safe_sqrt
from jamp._numerics.convert import replaced
from jamp._numerics.messages import UNINFORMED, extrinsic
from jamp.evolution._moments import Guess, Noisy
from jamp.evolution._signals import Denoised, Integrated, Signal
from jamp.layers import Belief, Layer, Linear
from jamp.priors import Generative

_POINTS = 4096


class Memory(NamedTuple):
    """For the code and each layer's output."""

    forward: Array  # the variances of the forward messages
    errors: Array


class _Stage(eqx.Module):
    """A layer. Unless it is linear, its input is `centres` plus Gaussians of variance `spread`."""

    layer: Layer
    centres: Array | None
    spread: Array | None

    def _draws(self, before: Array) -> tuple[Array, Array, Array]:
        """Forward messages of this variance, true outputs without noise, and a unit noise."""
        assert self.centres is not None
        assert self.spread is not None
        cube = qmc.Sobol(4, seed=0).random(_POINTS).T
        known, unknown, noise = jnp.asarray(ndtri(cube[1:]), before.dtype)
        mean = jnp.sort(self.centres)[(cube[0] * len(self.centres)).astype(np.int32)]
        mean += safe_sqrt(self.spread - before) * known
        return mean, self.layer(mean + jnp.sqrt(before) * unknown), noise

    def errors(self, before: Array, after: Array) -> tuple[Array, Array]:
        """Of the input and the output, between messages of these variances."""
        noise_var = self.layer.noise_var.astype(after.dtype)
        total = after + noise_var
        if isinstance(self.layer, Linear):
            given, made = self.layer.variances(before, total)
            return given, after / total * (after / total * made + noise_var)
        mean, output, noise = self._draws(before)
        seen = Belief(output + jnp.sqrt(total) * noise, jnp.full_like(mean, after))
        of_input, of_output = self.layer.posterior(Belief(mean, jnp.full_like(mean, before)), seen)
        return jnp.mean(of_input.var), jnp.mean(of_output.var)


def _extrinsic_var(error: Array, incoming_var: Array, power: Array) -> Array:
    zero = jnp.zeros_like(error)
    var = extrinsic(Belief(zero, error), Belief(zero, incoming_var)).var
    return jnp.maximum(var, resolution(error.dtype) * power)


class Layered(Signal):
    """Layers whose weights are large random matrices with the given singular values."""

    code: Integrated
    stages: list[_Stage]
    powers: Array
    memory: Memory

    @classmethod
    def of(cls, law: Generative, dtype: Any, folded: bool) -> "Layered":
        code = Integrated.of(law.latent, dtype, folded, False)
        stages, powers, forward = [], [code.power], [code.var]
        centres = spread = None
        for index, layer in enumerate(law.layers):
            stage = _Stage(layer.prepared(dtype), centres, spread)
            noise_var = layer.noise_var.astype(dtype)
            if isinstance(layer, Linear):
                gain = energy(layer.weight.astype(dtype)) / len(layer.weight)
                centres, spread = layer.bias.astype(dtype), gain * powers[-1] + noise_var
                powers.append(jnp.mean(centres**2) + spread)
            elif spread is None:
                raise TypeError(f"state evolution needs a Linear just before layers[{index}]")
            else:
                powers.append(jnp.mean(stage._draws(spread)[1] ** 2) + noise_var)
                centres = spread = None
            stages.append(stage)
            forward.append(stage.errors(forward[-1], UNINFORMED * powers[-1])[1])
        mean, memory = safe_sqrt(powers[-1] - forward[-1]), Memory(*[jnp.stack(forward)] * 2)
        return cls(mean, forward[-1], code, stages, jnp.stack(powers), memory)

    def first_memory(self, error: Array | None) -> Memory:
        share = 1 if error is None else jnp.clip(error / self.var, resolution(self.var.dtype), 1)
        return Memory(*(share * v for v in self.memory))

    def remembering(self, memory: Memory) -> "Layered":
        return replaced(self, memory=memory)

    def examples(self) -> tuple[Array, Array]:
        raise TypeError("state evolution cannot learn the parameters of a Generative")

    def denoise(self, denoiser: Any, r: Noisy, columns: Array) -> Denoised:
        forward, backward = list(self.memory.forward), [r.var / columns[0]]
        for k, stage in reversed(list(enumerate(self.stages))):
            given, _ = stage.errors(forward[k], backward[0])
            backward.insert(0, _extrinsic_var(given, forward[k], self.powers[k]))

        one = jnp.ones_like(r.var)
        errors = [
            self.code.denoise(None, Noisy(one, backward[0], backward[0]), one[None]).plain.var
        ]
        for k, stage in enumerate(self.stages):
            forward[k] = _extrinsic_var(errors[k], backward[k], self.powers[k])
            errors.append(stage.errors(forward[k], backward[k + 1])[1])
        plain = Guess.calibrated(errors[-1], self.powers[-1])
        return Denoised(
            plain.in_units(columns[0]), plain, None, Memory(*map(jnp.stack, (forward, errors)))
        )
