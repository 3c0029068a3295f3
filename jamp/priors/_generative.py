"""A prior that is a network on a random code."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PyTree

from jamp._engine import Iteration, run
from jamp._numerics.arrays import Shape, broadcasts_to, energy, ratio, safe_sqrt, total
from jamp._numerics.convert import as_key, as_shape, replaced
from jamp._numerics.types import Flag, LikeX, Numbers, RealLikeX, Scalar, VarOfX
from jamp._parameters import Parameter, Parametric, Spec, Values, numbers_in
from jamp.denoisers import Denoiser, Posterior
from jamp.denoisers._base import compiled, observation
from jamp.layers import Belief, Layer, Linear, of_network
from jamp.priors._base import Prior
from jamp.priors._chain import Chain, Sweep
from jamp.priors._gaussians import Gaussian

_SWEEPS, _DAMPING, _SETTLED = 100, 0.7, 1e-3


class _SweepState(NamedTuple):
    sweep: Sweep
    change: Scalar  # of x in the last sweep, in posterior standard deviations


class _Denoising(Iteration[Belief, _SweepState]):
    """Sweeps along the chain, for one r and its variance."""

    chain: Chain
    latent: Prior

    def init(self, problem: Belief) -> _SweepState:
        sweep = self.chain.start(self.latent, problem.mean.dtype)
        return _SweepState(sweep, jnp.ones((), problem.var.dtype))

    def step(self, problem: Belief, state: _SweepState) -> _SweepState:
        new = self.chain.swept(self.latent, state.sweep, problem, _DAMPING)
        (before, _), (x, var) = state.sweep.beliefs[-1], new.beliefs[-1]
        return _SweepState(new, safe_sqrt(ratio(energy(x - before), total(var))))

    def residual(self, problem: Belief, state: _SweepState) -> Scalar:
        return state.change

    def is_sound(self, problem: Belief, state: _SweepState) -> Flag:
        return jnp.isfinite(state.change)


class Generative(Denoiser, Parametric):
    """x = layers[-1](... layers[0](code)), where each entry of the real code has the law `latent`.

    That is N(0, 1) by default, and its parameters that are left out are learned. `solve` runs
    `MLVAMP`, and x may have any shape of the last layer's size.
    Pandit, Sahraee-Ardakan, Rangan, Schniter and Fletcher, Inference with deep generative priors in
    high dimensions, 2020.

    >>> from jamp import layers
    >>> prior = Generative([layers.Linear(jnp.ones((5, 1))), layers.ReLU()])
    >>> prior(jnp.array([1.8, 2.2, 2.0, 1.9, 2.1]), 0.01).round(1).tolist()
    [2.0, 2.0, 2.0, 2.0, 2.0]
    """

    is_real: ClassVar[bool] = True
    is_bayesian: ClassVar[bool] = True

    layers: tuple[Layer, ...]
    latent: Prior

    def __init__(self, layers: Sequence[Layer], latent: Prior | None = None) -> None:
        if not isinstance(layers, list | tuple) or not all(isinstance(v, Layer) for v in layers):
            raise TypeError(
                "Generative takes a list such as [layers.Linear(weight, bias), layers.ReLU()]; for "
                "an equinox or flax network, use Generative.of_network"
            )
        latent = Gaussian(var=1.0) if latent is None else latent
        if not isinstance(latent, Prior) or latent.couples_columns:
            raise TypeError(
                f"latent must be a prior such as priors.Gaussian(var=1.0), not {latent!r}"
            )
        self.layers, self.latent = tuple(layers), latent
        shapes = [(k, v.weight.shape) for k, v in enumerate(layers) if isinstance(v, Linear)]
        for (first, (gives, _)), (second, (_, takes)) in itertools.pairwise(shapes):
            if gives != takes:
                raise ValueError(
                    f"layers[{first}] gives {gives} entries, but layers[{second}] takes {takes}. A "
                    "Linear's weight has the shape (outputs, inputs)"
                )

    @classmethod
    def of_network(
        cls,
        network: Any,
        params: PyTree = None,
        *,
        latent: Prior | None = None,
        noise_var: ArrayLike = 0.0,
    ) -> "Generative":
        """From a stack of dense layers and activations, as `layers.of_network` takes it.

        `noise_var` is added to its output, for signals that it makes only roughly.
        """
        return cls(of_network(network, params, noise_var=noise_var), latent)

    def sizes(self, shape: Shape) -> tuple[int, int]:
        """Of the code and of x, which the layers set or else leave to `shape`."""
        weights = [v.weight for v in self.layers if isinstance(v, Linear)]
        return (weights[0].shape[1], len(weights[-1])) if weights else (math.prod(shape),) * 2

    def chain(self, shape: Shape, dtype: DTypeLike) -> Chain:
        """The layers, ready for an x of this shape and type."""
        code, size = self.sizes(shape)
        if math.prod(shape) != size:
            raise ValueError(
                f"Generative's last layer gives {size} entries, but x has shape {shape}"
            )
        if jnp.issubdtype(dtype, jnp.complexfloating):
            raise TypeError("Generative is a law for real x: pass dtype=float")
        for name, spec in self.latent.specs().items():
            found = np.shape(numbers_in(getattr(self.latent, name)))
            if not broadcasts_to(found[: max(len(found) - spec.component_axes, 0)], (code,)):
                raise ValueError(
                    f"{self.latent.label(name)} has shape {found}, but the code has {code} entries"
                )
        return Chain(tuple(layer.prepared(dtype) for layer in self.layers), code)

    def decode(self, code: Array, key: Array | None = None) -> Array:
        """x for one code; with a key, with the layers' noise."""
        for index, layer in enumerate(self.layers):
            code = layer(jnp.asarray(code))
            if key is not None:
                noise = jax.random.normal(jax.random.fold_in(key, index), code.shape, code.dtype)
                code += safe_sqrt(layer.noise_var).astype(code.dtype) * noise
        return code

    def sample(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> LikeX:
        """Draws of x, which fill `shape` along its last axes."""
        shape, (first, second) = as_shape(shape, "shape"), jax.random.split(as_key(key))
        code, size = self.sizes(shape)
        if size not in itertools.accumulate(shape[::-1], lambda a, b: a * b):
            raise ValueError(
                f"Generative gives {size} entries, which do not fill the end of {shape}"
            )
        codes = self.latent.sample(first, (math.prod(shape) // size, code), dtype)
        return jax.vmap(self.decode)(codes, jax.random.split(second, len(codes))).reshape(shape)

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        return self.posterior(r, var).mean

    @compiled
    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        """By sweeps to a fixed point, so that other solvers can use it, if slowly."""
        r, var = observation(r, var)
        solver, seen = (
            _Denoising(self.chain(r.shape, r.dtype), self.latent),
            Belief(r.ravel(), var.ravel()),
        )
        end = run(solver, seen, solver.init(seen), steps=_SWEEPS, tol=_SETTLED)
        mean, left = (v.reshape(r.shape) for v in end.state.sweep.beliefs[-1])
        return Posterior(mean, left, (mean - r) / var, (1 - left / var) / var)

    # EM sees the latent prior's parameters, in units that are the code's and not those of x.

    @property
    def learned(self) -> dict[str, Numbers | None]:
        return self.latent.learned

    def spec(self, name: str) -> Spec:
        return self.latent.spec(name)._replace(units=0)

    def given(self, name: str) -> Numbers:
        return self.latent.given(name)

    def with_values(self, values: Mapping[str, Parameter]) -> Self:
        return replaced(self, latent=self.latent.with_values(values))

    def is_valid(self) -> Flag:
        finite = [jnp.isfinite(v).all() for v in jax.tree.leaves(self.layers) if eqx.is_array(v)]
        return jnp.all(jnp.stack([self.latent.is_valid(), *finite]))

    def sanitised(self) -> Self:
        layers = jax.tree.map(
            lambda v: jnp.nan_to_num(v, posinf=0, neginf=0) if eqx.is_array(v) else v, self.layers
        )
        return replaced(self, layers=layers, latent=self.latent.sanitised())

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        code, size = self.sizes((64,))
        x = self.decode(jax.random.normal(jax.random.key(0), (code,), power.dtype))
        return self.latent.em_start(
            ratio(power, energy(x) / size, 1.0), jnp.minimum(rate * size / code, 0.5)
        )

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        """r is the code in noise."""
        return self.latent.em_update(r, var, names)
