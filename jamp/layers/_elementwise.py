"""Layers that act on each entry alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jamp._numerics.adaptive import adaptive_rule
from jamp._numerics.arrays import along_first_axis
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_pytree_function
from jamp._numerics.tails import half_line
from jamp._parameters import NON_NEGATIVE, REAL
from jamp.layers._base import Belief, Layer

_EDGES = np.r_[
    -12, -7, -4.5, np.linspace(-3, 3, 11), 4.5, 7, 12
]  # in standard deviations of the input
_SPLITS = 12


def _mixed(shares: Array, means: Array, vars_: Array | float = 0.0) -> Belief:
    mean = jnp.sum(shares * means, 0)
    return Belief(mean, jnp.sum(shares * (vars_ + (means - mean[None]) ** 2), 0))


class LeakyReLU(Layer):
    """x where it is positive, and `slope` times x elsewhere; plus N(0, noise_var).

    >>> LeakyReLU(0.5)(jnp.array([-2.0, 3.0])).tolist()
    [-1.0, 3.0]
    """

    slope: Array
    noise_var: Array

    def __init__(self, slope: ArrayLike = 0.01, *, noise_var: ArrayLike = 0.0) -> None:
        self.slope = REAL.one(slope, "LeakyReLU's slope")
        self.noise_var = NON_NEGATIVE.one(noise_var, f"{type(self).__name__}'s noise_var")

    def __call__(self, x: Array) -> Array:
        return jnp.where(x > 0, x, self.slope.astype(x.dtype) * x)

    def _noiseless(self, before: Belief, after: Belief) -> tuple[Belief, Belief]:
        # On each side of 0 the layer is linear, so the posterior is a truncated Gaussian.
        mean, var, seen, noise = (v[None] for v in (*before, *after))
        sides = along_first_axis([1, -1], before.mean)
        slopes = jnp.where(sides > 0, 1, self.slope.astype(mean.dtype))
        total, misfit = noise + slopes**2 * var, seen - slopes * mean
        narrowed = var * (noise / total)
        part = half_line(mean + slopes * var / total * misfit, narrowed, sides)
        shares = jax.nn.softmax(part.log_mass - (misfit**2 / total + jnp.log(total)) / 2, axis=0)
        left = narrowed * part.var_kept
        return _mixed(shares, part.mean, left), _mixed(shares, slopes * part.mean, slopes**2 * left)


class ReLU(LeakyReLU):
    """max(x, 0) + N(0, noise_var).

    >>> ReLU()(jnp.array([2.0, 3.0])).tolist()
    [2.0, 3.0]
    """

    def __init__(self, *, noise_var: ArrayLike = 0.0) -> None:
        super().__init__(0.0, noise_var=noise_var)


class Elementwise(Layer):
    """fn(x) + N(0, noise_var), for any JAX function of each entry, by adaptive quadrature.

    >>> Elementwise(jnp.square)(jnp.array([-2.0, 3.0])).tolist()
    [4.0, 9.0]
    """

    fn: Callable[[Array], Array]
    noise_var: Array

    def __init__(self, fn: Callable[[Array], Array], *, noise_var: ArrayLike = 0.0) -> None:
        if isinstance(fn, type) or not callable(fn):
            raise TypeError(f"Elementwise takes a function such as jnp.tanh, not {fn!r}")
        with jax.ensure_compile_time_eval():
            points = jnp.array([-0.7, 0.4, 1.3])
            together, apart = fn(points), jnp.hstack([fn(points[k : k + 1]) for k in range(3)])
        is_same = is_traced(together) or np.allclose(together, apart, 1e-4, equal_nan=True)
        if not (np.shape(together) == (3,) and is_same):
            raise ValueError(f"Elementwise needs a function of each entry alone, unlike {fn!r}")
        self.fn, self.noise_var = as_pytree_function(fn), NON_NEGATIVE.one(noise_var, "noise_var")

    def __call__(self, x: Array) -> Array:
        return jnp.asarray(self.fn(x), x.dtype)

    def _noiseless(self, before: Belief, after: Belief) -> tuple[Belief, Belief]:
        deviation = jnp.sqrt(before.var)

        def log_density(t: Array) -> Array:
            misfit = self(before.mean + deviation * t) - after.mean
            return jnp.nan_to_num(
                -(t**2 + misfit**2 / after.var) / 2, nan=-jnp.inf, neginf=-jnp.inf
            )

        edges = along_first_axis(_EDGES, deviation) + 0 * deviation[None]
        nodes, log_weights, _ = adaptive_rule(log_density, edges, _SPLITS)
        shares = jax.nn.softmax(log_weights + jax.vmap(log_density)(nodes), axis=0)
        outputs = jax.vmap(lambda t: self(before.mean + deviation * t))(nodes)
        t = _mixed(shares, nodes)
        given = Belief(before.mean + deviation * t.mean, before.var * t.var)
        return given, _mixed(shares, jnp.where(shares > 0, outputs, 0))
