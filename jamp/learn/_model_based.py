"""Networks for imaging that are a denoiser and what is known of A."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import PyTree

from jamp import denoisers, likelihoods
from jamp._engine import PerStep
from jamp._numerics.arrays import energy, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_count
from jamp._numerics.devices import compiled
from jamp._solve import make_request, solve
from jamp.denoisers import Denoiser
from jamp.denoisers._base import DenoiserLike
from jamp.learn._leaves import Frozen, Positive, unwrap
from jamp.operators import as_operator
from jamp.operators._spectrum import largest_eigenvalue
from jamp.solvers import RED

_START_LEVEL = 0.01  # over the power of the matched filter's image
_START_WEIGHT = 0.05  # over the largest eigenvalue of A^H A


class _ModelBased(eqx.Module):
    A: Frozen
    largest: Frozen  # eigenvalue of A^H A
    denoiser: Denoiser
    level: Positive
    dtype: DTypeLike | None = eqx.field(static=True)

    def _assemble(self, A: Any, denoiser: DenoiserLike | None, dtype: DTypeLike | None) -> None:
        A = as_operator(A)
        if not A.is_linear:
            raise TypeError(f"{type(self).__name__} needs a linear A")
        largest = compiled(largest_eigenvalue)(A, complex if A.is_complex else float)
        self.A, self.largest, self.dtype = Frozen(A), Frozen(largest), dtype
        self.denoiser = denoisers.as_denoiser(
            denoisers.UNet(jax.random.key(0)) if denoiser is None else denoiser
        )

    def matched(self, y: Any) -> Array:
        """A^H y / |A|^2: the matched filter's image, which is real if x is."""
        A, largest = unwrap(self.A), unwrap(self.largest)
        request = make_request(A, y, self.denoiser, dtype=self.dtype)
        if not (is_traced(request.y) or np.isfinite(np.asarray(request.y)).all()):
            raise ValueError("y is not finite: it holds NaN or infinity")
        image = times(1 / largest, request.A.H @ request.y)
        return image if request.x_dtype.kind == "c" else image.real


def _power(image: Array) -> Array:
    return jnp.maximum(energy(image) / image.size, jnp.finfo(image.dtype).tiny ** 0.5)


class MatchedFilter(_ModelBased):
    """x = denoiser(A^H y / |A|^2): a network that cleans the matched filter's image.

    `denoiser` is by default a new `denoisers.UNet`. It is told a learned share of that image's
    power, so any units do. `dtype` is as in `jamp.solve`. `net.matched(y)` is its input.
    Jin, McCann, Froustey and Unser, Deep convolutional neural network for inverse problems in
    imaging, 2017.

    >>> import jamp
    >>> A = jamp.operators.Mask([[True, False], [True, True]])
    >>> MatchedFilter(A)([1, 2, 3]).round().astype(int).tolist()
    [[1, 0], [2, 3]]
    """

    def __init__(
        self, A: Any, *, denoiser: DenoiserLike | None = None, dtype: DTypeLike | None = None
    ) -> None:
        self._assemble(A, denoiser, dtype)
        self.level = Positive(_START_LEVEL)

    def __call__(self, y: Any) -> Array:
        image = self.matched(y)
        return unwrap(self.denoiser)(image, times(unwrap(self.level), _power(image)))


class MoDL(_ModelBased):
    """x = argmin |y - A x|^2 + weight |x - denoiser(x)|^2, `layers` times with one denoiser.

    It is `jamp.RED` from a ridge solve. The denoiser, and each layer's weight and noise level,
    train. `denoiser` and `dtype` are as in `MatchedFilter`.
    Aggarwal, Mani and Jacob, MoDL: model-based deep learning architecture for inverse problems,
    2019.

    >>> import jamp
    >>> A = jamp.operators.Mask([True, False, True])
    >>> MoDL(A, 9, denoiser=lambda r, var: r.mean() + 0 * r)([2, 2]).round(1).tolist()
    [2.0, 2.0, 2.0]
    """

    weight: Positive
    layers: int = eqx.field(static=True)

    def __init__(
        self,
        A: Any,
        layers: int = 5,
        *,
        denoiser: DenoiserLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._assemble(A, denoiser, dtype)
        self.layers = as_count(layers, "layers")
        self.level = Positive(_START_LEVEL * jnp.geomspace(1, 0.2, self.layers + 1))
        self.weight = Positive(jnp.full(self.layers + 1, _START_WEIGHT))

    def __call__(self, y: Any) -> Array:
        net: PyTree = unwrap(self)
        power = _power(net.matched(y))
        levels = net.level.astype(power.dtype) * power
        noise = likelihoods.Gaussian(PerStep(times(net.weight * net.largest, levels)))
        solver = RED(1.0, level=PerStep(levels))
        return solve(net.A, y, net.denoiser, noise, solver, dtype=self.dtype).x
