"""The input step of ML-VAMP's state evolution: the sweep of `priors._chain`, on variances alone.

Fletcher, Rangan and Schniter, Inference in deep networks in high dimensions, 2018.
"""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from scipy.special import ndtri
from scipy.stats import qmc

from jamp._numerics.arrays import energy, resolution, safe_sqrt
from jamp._numerics.convert import replaced
from jamp._numerics.messages import UNINFORMED, Belief, extrinsic
from jamp._numerics.types import Scalar
from jamp.denoisers import Denoiser
from jamp.evolution._moments import ErrorMoments, LayerVariances, ScalarChannel
from jamp.evolution._signals import InputMoments, IntegratedSignal, Signal
from jamp.layers import Layer, Linear
from jamp.priors import Generative

_POINTS = 4096


class _LayerWithInput(eqx.Module):
    """A layer, and the law of its input if a `Linear` made that: a bias plus N(0, input_var)."""

    layer: Layer
    biases: Array | None
    input_var: Scalar | None

    def draws(self, forward_var: Scalar) -> tuple[Array, Array, Array]:
        """Quasi-random means of forward messages, true outputs without noise, and a unit noise."""
        assert self.biases is not None
        assert self.input_var is not None
        cube = qmc.Sobol(4, seed=0).random(_POINTS).T
        known, unknown, noise = jnp.asarray(ndtri(cube[1:]), forward_var.dtype)
        mean = jnp.sort(self.biases)[(cube[0] * len(self.biases)).astype(np.int32)]
        mean += safe_sqrt(self.input_var - forward_var) * known
        return mean, self.layer(mean + jnp.sqrt(forward_var) * unknown), noise

    def errors(self, forward_var: Scalar, backward_var: Scalar) -> tuple[Scalar, Scalar]:
        """The posterior variances of the input and the output, between two such messages."""
        noise_var = self.layer.noise_var.astype(backward_var.dtype)
        total = backward_var + noise_var
        if isinstance(self.layer, Linear):
            input_error, noiseless_error = self.layer.variances(forward_var, total)
            share = backward_var / total
            return input_error, share * (share * noiseless_error + noise_var)
        mean, output, noise = self.draws(forward_var)
        forward = Belief(mean, jnp.full_like(mean, forward_var))
        backward = Belief(output + jnp.sqrt(total) * noise, jnp.full_like(mean, backward_var))
        of_input, of_output = self.layer.posterior(forward, backward)
        return jnp.mean(of_input.var), jnp.mean(of_output.var)


def _extrinsic_var(error: Scalar, incoming_var: Scalar, power: Scalar) -> Scalar:
    zero = jnp.zeros_like(error)
    var = extrinsic(Belief(zero, error), Belief(zero, incoming_var)).var
    return jnp.maximum(var, resolution(error.dtype) * power)


class LayeredSignal(Signal):
    """The output of layers whose weights are large random matrices with given singular values."""

    code: IntegratedSignal
    layers: list[_LayerWithInput]
    powers: Array  # of the code and of each layer's output
    variances: LayerVariances

    @classmethod
    def of(cls, law: Generative, dtype: DTypeLike, symmetric: bool) -> Self:
        code = IntegratedSignal.of(law.latent, dtype, symmetric, learns=False)
        layers, powers, forward = [], [code.power], [code.var]
        biases = var = None
        for index, layer in enumerate(law.layers):
            layers.append(_LayerWithInput(layer.prepared(dtype), biases, var))
            noise_var = layer.noise_var.astype(dtype)
            if isinstance(layer, Linear):
                gain = energy(layer.weight.astype(dtype)) / len(layer.weight)
                biases, var = layer.bias.astype(dtype), gain * powers[-1] + noise_var
                powers.append(jnp.mean(biases**2) + var)
            elif var is None:
                raise TypeError(f"state evolution needs a Linear just before layers[{index}]")
            else:
                powers.append(jnp.mean(layers[-1].draws(var)[1] ** 2) + noise_var)
                biases = var = None
            forward.append(layers[-1].errors(forward[-1], UNINFORMED * powers[-1])[1])
        mean, from_prior = safe_sqrt(powers[-1] - forward[-1]), jnp.stack(forward)
        variances = LayerVariances(from_prior, from_prior)
        return cls(mean, forward[-1], code, layers, jnp.stack(powers), variances)

    def first_layers(self, error: Scalar | None) -> LayerVariances:
        share = 1 if error is None else jnp.clip(error / self.var, resolution(self.var.dtype), 1)
        return LayerVariances(*(share * v for v in self.variances))

    def with_layers(self, layers: LayerVariances | None) -> Self:
        return replaced(self, variances=layers)

    def examples(self) -> tuple[Array, Array]:
        raise TypeError("state evolution cannot learn the parameters of a Generative")

    def g_in(self, denoiser: Denoiser | None, r: ScalarChannel, columns: Array) -> InputMoments:
        # The backward pass, from r to the code.
        forward, backward = list(self.variances.forward), [r.var / columns[0]]
        for k, layer in reversed(list(enumerate(self.layers))):
            error, _ = layer.errors(forward[k], backward[0])
            backward.insert(0, _extrinsic_var(error, forward[k], self.powers[k]))

        # The forward pass.
        one = jnp.ones_like(r.var)
        code = self.code.g_in(None, ScalarChannel(one, backward[0], backward[0]), one[None])
        errors = [code.unweighted.var]
        for k, layer in enumerate(self.layers):
            forward[k] = _extrinsic_var(errors[k], backward[k], self.powers[k])
            errors.append(layer.errors(forward[k], backward[k + 1])[1])
        x = ErrorMoments.bayes_optimal(errors[-1], self.powers[-1])
        variances = LayerVariances(jnp.stack(forward), jnp.stack(errors))
        return InputMoments(x.in_units(columns[0]), x, None, variances)
