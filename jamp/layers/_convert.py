"""The layers of a network in equinox or flax."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jamp._numerics.batching import is_traced
from jamp._numerics.convert import replaced
from jamp._parameters import NON_NEGATIVE
from jamp.layers._base import Layer
from jamp.layers._elementwise import Elementwise, LeakyReLU, ReLU
from jamp.layers._linear import Linear

_POINTS = np.array([-300, -4, -1, -0.01, 0.01, 1, 4, 300], np.float32)
_USUAL = ("identity", "relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "elu", "softplus")


def _activation(fn: Callable[[Array], Array]) -> list[Layer]:
    """In closed form, if `fn` has one."""
    layer = Elementwise(fn)
    with jax.ensure_compile_time_eval():
        if is_traced(values := layer(jnp.asarray(_POINTS))):
            return [layer]
    slope = float(np.asarray(values)[0] / _POINTS[0])
    if not np.allclose(values, np.where(_POINTS > 0, 1, slope) * _POINTS, rtol=1e-5, atol=0):
        return [layer]
    return [] if slope == 1 else [ReLU() if slope == 0 else LeakyReLU(slope)]


def _dense_layers(node: object) -> Iterator[Linear]:
    """Those in a module or its parameters, in the order of their attributes or names."""
    if isinstance(node, eqx.nn.Linear):
        yield Linear(node.weight, node.bias)
        return
    fields = node if isinstance(node, Mapping) else getattr(node, "__dict__", {})
    if "kernel" in fields:
        bias = fields.get("bias")
        yield Linear(fields["kernel"][...].T, None if bias is None else bias[...])
        return
    names = [name for name in fields if not str(name).startswith("_")]
    if isinstance(node, Mapping):
        names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(name)))
    for child in node if isinstance(node, list | tuple) else (fields[name] for name in names):
        yield from _dense_layers(child)


def _listed(part: Any, params: PyTree) -> list[Layer | None]:
    """Of a part that shows all its steps; None for one such as dropout, a reshape or a norm."""
    if isinstance(part, eqx.nn.MLP):
        hidden = [step for layer in part.layers[:-1] for step in (layer, part.activation)]
        part = [*hidden, part.layers[-1], part.final_activation]
    if type(part).__name__ == "Sequential" or isinstance(part, list | tuple):
        steps = enumerate(getattr(part, "layers", part))
        return [v for k, step in steps for v in _listed(step, params and params.get(f"layers_{k}"))]
    dense: list[Layer | None] = list(_dense_layers(params or part))
    if dense or hasattr(part, "init"):
        return dense or [None]
    with contextlib.suppress(TypeError, ValueError):
        return [*_activation(part.fn if isinstance(part, eqx.nn.Lambda) else part)]
    return [None]


def _shows_steps(network: object) -> bool:
    return isinstance(network, eqx.nn.MLP) or type(network).__name__ == "Sequential"


def _guesses(network: object, params: PyTree) -> Iterator[Sequence[Layer | None]]:
    if _shows_steps(network):
        yield _listed(network, params)
        return
    dense = list(_dense_layers(params or network))
    usual = [_activation(getattr(jax.nn, name)) for name in _USUAL]
    inner: list[list[Layer]] = [*usual, [LeakyReLU(0.2)]]
    # Names need not show the order of the calls.
    orders = itertools.permutations(dense) if len(dense) < 7 else [tuple(dense)]
    for order in (order for order in orders if all(_chains(list(order)))):
        for hidden, last in itertools.product(inner, usual):
            yield [*(v for layer in order[:-1] for v in (layer, *hidden)), *order[-1:], *last]


def of_network(network: Any, params: PyTree = None, *, noise_var: ArrayLike = 0.0) -> list[Layer]:
    """The layers of an equinox or flax.nnx network; or with its `params`, of a flax.linen one.

    An `MLP` or a `Sequential` may have any activations. Any other module must be dense layers
    with one usual activation between them, and one at the end. The result is checked against the
    network. `noise_var` goes to the last layer.

    >>> mlp = eqx.nn.MLP(2, 5, 3, depth=1, key=jax.random.key(0))
    >>> [type(layer).__name__ for layer in of_network(mlp)]
    ['Linear', 'ReLU', 'Linear']
    """
    params = params and params.get("params", params)
    if params is None and hasattr(network, "init"):
        raise TypeError("a flax.linen module needs its params as well")
    call = network if params is None else lambda x: network.apply({"params": params}, x)
    for steps in _guesses(network, params):
        layers = [step for step in steps if step is not None]
        first = next((layer for layer in layers if isinstance(layer, Linear)), None)
        if first is None or not all(_chains(layers)):
            break
        codes = np.random.default_rng(0).standard_normal((4, first.weight.shape[1]))
        found = expected = jnp.asarray(codes, first.weight.dtype)
        for layer in layers:
            found = jax.vmap(lambda x, layer=layer: layer(x))(found)
        expected = jax.vmap(lambda x: jnp.ravel(call(x)))(expected)
        if is_traced(expected) and not (_shows_steps(network) and len(layers) == len(steps)):
            raise TypeError("convert the network outside jit, and pass the result in")
        if is_traced(expected) or (
            found.shape == expected.shape
            and jnp.abs(found - expected).max() <= 1e-4 * jnp.abs(expected).max()
        ):
            return [
                *layers[:-1],
                replaced(layers[-1], noise_var=NON_NEGATIVE.one(noise_var, "noise_var")),
            ]
    raise ValueError(
        f"this {type(network).__name__} is not a plain stack of dense layers and activations: list "
        "its layers yourself, as in [layers.Linear(weight, bias), layers.Elementwise(fn)]"
    )


def _chains(layers: list[Layer]) -> Iterator[bool]:
    weights = (layer.weight for layer in layers if isinstance(layer, Linear))
    return (len(first) == second.shape[1] for first, second in itertools.pairwise(weights))
