"""The Gaussian, Bernoulli-Gaussian and Gaussian-mixture priors."""

from collections.abc import Collection
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jamp._numerics.arrays import fold, ratio, total
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_count
from jamp._numerics.types import Flag, LikeX, Numbers, RealLikeX, Scalar, VarOfX
from jamp._parameters import (
    FINITE,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    SHARES,
    Parameter,
    Values,
    check_sums_to_one,
    numbers_in,
    parameter,
    shape_per_step,
)
from jamp.priors._mixture import Components, Mixture, Responsibilities, kept_positive


def _refit_slab(parts: Components, shares: Responsibilities, names: Collection[str]) -> Values:
    """New parameters for the last component."""
    weights, means, vars = (v[-1:] for v in parts)
    slab = shares.of(slice(-1, None))
    new = {
        "rate": slab.fitted_weights(weights),
        "mean": slab.fitted_means(means),
        "var": kept_positive(slab.fitted_vars(vars)[0], vars),
    }
    return {name: new[name][0] for name in names}


class Gaussian(Mixture):
    """x ~ N(mean, var). With Gaussian noise the estimate is ridge regression.

    >>> float(Gaussian(0.0, 3.0)(2.0, 1.0))
    1.5
    """

    mean: Parameter = parameter(FINITE, units=1)
    var: Parameter = parameter(POSITIVE, units=2)

    def __init__(self, mean: Any = None, var: Any = None) -> None:
        self._declare(mean=0.0 if mean is None else mean, var=var)

    def parts(self, dtype: DTypeLike) -> Components:
        var = self.value("var", dtype)
        return Components(jnp.ones(1, var.dtype), self.value("mean", dtype)[None], var[None])

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        return {"mean": 0 * power, "var": power}

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        return _refit_slab(self.parts(r.dtype), self.shares(r, var), names)


class BernoulliGaussian(Mixture):
    """x ~ (1 - rate) delta(x) + rate N(mean, var): sparse, with Gaussian non-zeros.

    Vila and Schniter, Expectation-maximization Bernoulli-Gaussian approximate message passing,
    2011.

    >>> bool(BernoulliGaussian(rate=0.1, var=1.0).inclusion(1.0, 0.01) > 0.99)
    True
    """

    rate: Parameter = parameter(FRACTION)
    mean: Parameter = parameter(FINITE, units=1)
    var: Parameter = parameter(POSITIVE, units=2)

    def __init__(self, rate: Any = None, mean: Any = None, var: Any = None) -> None:
        self._declare(rate=rate, mean=0.0 if mean is None else mean, var=var)

    def parts(self, dtype: DTypeLike) -> Components:
        rate, mean, var = (self.value(name, dtype) for name in ("rate", "mean", "var"))
        return Components(
            jnp.stack([1 - rate, rate]),
            jnp.stack([jnp.zeros_like(mean), mean]),
            jnp.stack([jnp.zeros_like(var), var]),
        )

    def inclusion(self, r: LikeX, var: VarOfX) -> RealLikeX:
        return self.shares(r, var).probability[1]

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        if (given := numbers_in(self.rate)) is not None:
            rate = jnp.mean(given)
        return {"rate": rate, "mean": 0 * power, "var": power / rate}

    def em_update(self, r: LikeX, var: RealLikeX, names: Collection[str]) -> Values:
        return _refit_slab(self.parts(r.dtype), self.shares(r, var), names)


_DEFAULT_SLABS = 3
_START_SPREAD = 10.0
_SLAB_MARGIN = 3.0
_SIGNIFICANCE = 3.0


class GaussianMixture(Mixture):
    """x ~ sum_k weights[k] N(means[k], vars[k]), with k along the last axis of each parameter.

    A component of variance 0 is a point mass, and stays one under EM. `spike=True` puts one at
    zero, first, when the variances are left out; `GaussianMixture(spike=True)` is the default
    prior. `components` counts them all, and is needed only if no parameter shows it.

    Vila and Schniter, Expectation-maximization Gaussian-mixture approximate message passing, 2013.

    >>> two_levels = GaussianMixture([0.5, 0.5], [-1.0, 1.0], [0.0, 0.0])
    >>> round(float(two_levels(0.5, 0.25)), 3)
    0.964
    """

    weights: Parameter = parameter(SHARES, per_component=True)
    means: Parameter = parameter(FINITE, units=1, per_component=True)
    vars: Parameter = parameter(NON_NEGATIVE, units=2, per_component=True)
    components: int = eqx.field(static=True, kw_only=True)
    spike: int | None = eqx.field(static=True, kw_only=True)  # the index of that component

    def __init__(
        self,
        weights: Any = None,
        means: Any = None,
        vars: Any = None,
        *,
        components: int | None = None,
        spike: bool = False,
    ) -> None:
        self._declare(weights=weights, means=0.0 if means is None else means, vars=vars)
        self.components = self._count_components(components, default=_DEFAULT_SLABS + spike)
        weights, means, vars = map(numbers_in, (self.weights, self.means, self.vars))
        check_sums_to_one(weights, self.components, self.label("weights"))
        if spike and self.components < 2:
            raise ValueError("a GaussianMixture with a spike needs components of at least 2")
        self.spike = 0 if spike else None
        if not spike and vars is not None and not is_traced((means, vars)):
            at_zero = (np.asarray(0 if means is None else means) == 0) & (np.asarray(vars) == 0)
            at_zero = np.atleast_1d(at_zero).all(axis=tuple(range(at_zero.ndim - 1)))
            self.spike = int(np.argmax(at_zero)) if at_zero.any() and self.components > 1 else None

    def _count_components(self, asked: int | None, default: int) -> int:
        counts = set() if asked is None else {as_count(asked, "components")}
        for value in (self.weights, self.means, self.vars):
            counts.update(shape_per_step(value)[-1:])
        if len(counts) > 1:
            raise ValueError(
                "GaussianMixture's weights, means, vars and components disagree on the number of "
                f"components: {sorted(counts)}"
            )
        return counts.pop() if counts else default

    def is_valid(self) -> Flag:
        weights = numbers_in(self.weights)
        some_weight = True if weights is None else jnp.all(jnp.sum(jnp.atleast_1d(weights), -1) > 0)
        return super().is_valid() & some_weight

    def parts(self, dtype: DTypeLike) -> Components:
        values = (self.value(name, dtype) for name in ("weights", "means", "vars"))
        weights, means, vars = (
            jnp.moveaxis(jnp.broadcast_to(v, (*v.shape[:-1], self.components)), -1, 0)
            for v in values
        )
        weights = ratio(weights, fold(jnp.add, weights)[None], 1 / self.components)
        return Components(weights, means, vars)

    def _is_slab(self, like: Numbers) -> np.ndarray:
        return (np.arange(self.components) != self.spike).reshape(-1, *[1] * (like.ndim - 1))

    def inclusion(self, r: LikeX, var: VarOfX) -> RealLikeX | None:
        if self.spike is None:
            return None
        probability = self.shares(r, var).probability
        return jnp.minimum(fold(jnp.add, jnp.where(self._is_slab(probability), probability, 0)), 1)

    def em_start(self, power: Scalar, rate: Scalar) -> Values:
        is_slab = self._is_slab(np.zeros(self.components))
        slabs, rank = is_slab.sum(), np.cumsum(is_slab) - 1
        if "means" in self.learned and slabs > 1:  # equal means would never part
            places, widths = np.linspace(-1, 1, slabs)[rank], is_slab / slabs
        else:
            places, widths = 0, is_slab * _START_SPREAD**rank
            widths *= slabs / widths.sum()
        rate = jnp.ones_like(rate) if self.spike is None else rate
        return {
            "weights": jnp.where(is_slab, rate / int(slabs), 1 - rate),
            "means": jnp.sqrt(power / rate) * jnp.asarray(is_slab * places, power.dtype),
            "vars": power / rate * jnp.asarray(widths, power.dtype),
        }

    def em_update(
        self, r: LikeX, var: RealLikeX, names: Collection[str], counted: Array | None = None
    ) -> Values:
        (weights, means, vars), shares = self.parts(r.dtype), self.shares(r, var)
        if counted is not None:
            shares = shares._replace(
                probability=shares.probability * ratio(counted, jnp.mean(counted))[None]
            )
        fitted, doubt = shares.fitted_vars(vars)
        new = {
            "weights": shares.fitted_weights(weights),
            "means": jnp.where(self._is_slab(means), shares.fitted_means(means), means),
            "vars": jnp.where(vars > 0, kept_positive(fitted, vars), 0),
        }
        if self.spike is not None and "means" not in names:
            # The spike widens only by what its entries show beyond doubt, or noise would do it.
            fitted, doubt = fitted[self.spike], doubt[self.spike]
            width = jnp.maximum(fitted - ratio(_SIGNIFICANCE**2 * doubt, fitted), 0)
            # A slab that the noise blurs into the spike would take its entries, ever more slowly.
            margin = width + _SLAB_MARGIN * (width + var.size / total(1 / var))
            widest = fold(jnp.maximum, jnp.where(self._is_slab(vars), new["vars"], 0))
            floor = jnp.where(jnp.all(means == 0), jnp.clip(widest, width, margin), 0)
            slabs = jnp.maximum(new["vars"], floor[None])
            new["vars"] = jnp.where(self._is_slab(vars), slabs, width[None])
        return {name: jnp.moveaxis(new[name], 0, -1) for name in names}
