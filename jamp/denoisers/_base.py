"""What every denoiser provides."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jamp._numerics.arrays import real_dtype, times
from jamp._numerics.convert import as_pytree_function
from jamp._numerics.messages import Belief
from jamp._numerics.types import Count, LikeX, RealLikeX, VarOfX

Result = TypeVar("Result")

_PROBE_STEP = 0.1


class Posterior(NamedTuple):
    """mean = r + var_in * score, and var = var_in - var_in**2 * curvature, entry by entry."""

    mean: LikeX
    var: RealLikeX
    score: LikeX
    curvature: RealLikeX

    def scaled(self, factor: Array) -> "Posterior":
        """The posterior of `factor` times the variable."""
        of_slopes = Belief(self.score, self.curvature).scaled(1 / factor)
        return Posterior(*Belief(self.mean, self.var).scaled(factor), *of_slopes)


def observation(r: ArrayLike, var: ArrayLike, *parameters: ArrayLike) -> tuple[Array, ...]:
    """r as a floating array, then var and any real parameters at its precision; of one shape."""
    r = jnp.asarray(r)
    r = r if jnp.issubdtype(r.dtype, jnp.inexact) else r.astype(float)
    reals = [jnp.asarray(v, real_dtype(r.dtype)) for v in (var, *parameters)]
    shape = jnp.broadcast_shapes(r.shape, *(v.shape for v in reals))
    return tuple(jnp.broadcast_to(v, shape) for v in (r, *reals))


class Denoiser(eqx.Module):
    """An estimate of x from r = x + N(0, var). A subclass defines `__call__`.

    >>> import jax.numpy as jnp
    >>> class Shrink(Denoiser):
    ...     def __call__(self, r, var):
    ...         return r / (1 + var)
    >>> round(float(Shrink().posterior(jnp.ones(8), 1.0).var[0]), 3)
    0.5
    """

    is_separable: ClassVar[bool] = False
    """Whether it treats each entry alone."""
    couples_columns: ClassVar[bool] = False
    """Whether a last axis of y holds one problem, which it sees whole, instead of several."""
    is_for_images: ClassVar[bool] = False
    """Whether `solve` runs it in a splitting solver by default, unless A mixes the pixels."""
    is_diffusion: ClassVar[bool] = False
    """Whether `solve` runs it in DiffPIR by default."""
    is_bayesian: ClassVar[bool] = False
    """Whether it is a posterior mean, whose slope then gives its error."""
    is_real: ClassVar[bool] = False
    """Whether x is real by default, although A or y is complex."""
    fits_itself: ClassVar[bool] = False
    """Whether it is refitted to each r, so that a run settles only within that fit's error."""
    advice: ClassVar[str] = ""
    """For the error of a run that diverged."""

    @property
    def takes_entry_variances(self) -> bool:
        """Whether `var` may differ from entry to entry; otherwise solvers give it one for all.
        Set it to True in a class that is not separable, and can use them."""
        return self.is_separable

    @property
    def is_proximal(self) -> bool:
        """Whether var weighs a fixed penalty, so that solvers must not fit it to the residual."""
        return False

    @abc.abstractmethod
    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        """The estimate, of r's shape."""

    def in_turn(self, r: LikeX, var: VarOfX, turn: Count) -> LikeX:
        """The estimate in step `turn` of a run that need not settle. A denoiser may vary its grid
        or orientation, so that its artefacts do not add up."""
        return self(r, var)

    def score(self, r: LikeX, var: VarOfX) -> LikeX:
        """(x - r) / var. By Tweedie's formula that is the gradient of log p(r), if x = E[x|r]."""
        return self.posterior(r, var).score

    def posterior(self, r: LikeX, var: VarOfX, *, key: Array | None = None) -> Posterior:
        """The estimate, and a variance from the mean slope dx/dr along one random probe."""
        r, level = observation(r, var)
        var = jnp.asarray(var, level.dtype)
        mean = self(r, var)
        slopes = probed_slopes(self, r, var, mean, jax.random.key(0) if key is None else key)
        slope = jnp.maximum(jnp.mean(slopes), 0)
        return Posterior(mean, slope * level, times(1 / level, mean - r), (1 - slope) / level)


DenoiserLike: TypeAlias = Denoiser | Callable[[Array, Array], Array]


class Adapter(Denoiser):
    """A denoiser around a user's function. With `channels` it gets all columns of y at once."""

    channels: bool = eqx.field(default=False, static=True, kw_only=True)

    @property
    def couples_columns(self) -> bool:  # type: ignore[override]
        return self.channels


def probed_slopes(
    denoise: Callable[[Array, Array], Array],
    r: Array,
    var: Array,
    mean: Array,
    key: Array,
    stride: float = _PROBE_STEP,
) -> Array:
    """A guess of each entry's dx/dr, where `mean` is the estimate at r.

    It is a finite difference of `stride` standard deviations, because a derivative misses the
    jumps of a hard threshold (Ramani, Blu and Unser, Monte-Carlo SURE, 2008).
    """
    probe = jax.random.normal(key, r.shape, r.dtype)
    probe = jnp.where(probe == 0, 1, jnp.sign(probe))  # signs, or circular phases
    visible = 100 * jnp.finfo(r.dtype).eps * jnp.abs(jax.lax.stop_gradient(r))
    step = jnp.maximum(stride * jnp.sqrt(observation(r, var)[1]), visible)
    return (probe.conj() * (denoise(r + times(step, probe), var) - mean)).real / step


def checked_estimate(x: ArrayLike, r: Array) -> Array:
    if jnp.shape(x) != r.shape:
        raise ValueError(f"the denoiser must return r's shape {r.shape}, not {jnp.shape(x)}")
    return jnp.asarray(x, r.dtype)


class _FunctionDenoiser(Denoiser):
    fn: Callable[[Array, Array], Array]

    def __call__(self, r: LikeX, var: VarOfX) -> LikeX:
        return checked_estimate(self.fn(r, var), r)


def as_denoiser(value: Any) -> Denoiser:
    """`value` itself, or a denoiser made of a function `(r, var) -> x`."""
    if isinstance(value, Denoiser):
        return value
    if isinstance(value, type) or not callable(value):
        raise TypeError(
            "prior must be an instance such as jamp.priors.BernoulliGaussian(), a denoiser, or a "
            f"function (r, var) -> x; not {value!r}"
        )
    return _FunctionDenoiser(as_pytree_function(value))


def compiled(method: Callable[..., Result]) -> Callable[..., Result]:
    """For a model's method of arrays that has a loop in it, which outside `jit` would be compiled
    again at every call."""
    jitted = eqx.filter_jit(method)

    @functools.wraps(method)
    def call(self: eqx.Module, *arrays: ArrayLike, **named: ArrayLike | None) -> Result:
        return jitted(self, *map(jnp.asarray, arrays), **jax.tree.map(jnp.asarray, named))

    return call
