"""The problem that BiG-AMP is given, scaled so that the product's entries are of order one."""

from typing import Generic, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jamp import priors
from jamp._numerics.arrays import energy, ratio, safe_sqrt, times, total
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import replaced
from jamp._numerics.messages import Belief
from jamp._numerics.types import Flag, LikeZ, RealLikeZ, Scalar
from jamp._parameters import Parametric, Values, rescale_values
from jamp._parameters.models import declares_units, filled, is_valid, model_unit, starting_values
from jamp.bilinear._entries import Entries
from jamp.likelihoods import Likelihood
from jamp.likelihoods._labels import Labelled
from jamp.priors import Prior

Law = TypeVar("Law", bound=Parametric)


class Request(NamedTuple):
    """The arguments of `factorize`, in the user's units, with the defaults filled in."""

    entries: Entries
    left: Prior
    right: Prior
    likelihood: Likelihood
    has_default_priors: bool  # both are Gaussian, so that the factors may be rotated
    is_dictionary: bool  # one factor is sparse
    target_error: float = 0.0  # at which a run may stop, over the centred power of the data


def _learns_scale(prior: Parametric) -> bool:
    return any(prior.spec(name).units for name in prior.learned)


def _is_sparse(prior: Prior) -> bool:
    return type(prior).inclusion is not Prior.inclusion and getattr(prior, "spike", 0) is not None


def make_request(
    entries: Entries, left: Prior | None, right: Prior | None, likelihood: Likelihood
) -> Request:
    """Fill in the default priors. Each learns its scale only if the other prior does not."""
    has_default_priors = left is None and right is None
    if right is None:
        right = priors.Gaussian(var=1.0 if left is not None and _learns_scale(left) else None)
    left = priors.Gaussian(var=1.0 if _learns_scale(right) else None) if left is None else left
    if isinstance(likelihood, Labelled) and (_learns_scale(left) or _learns_scale(right)):
        is_open = likelihood.learned.get(likelihood.level, 0) is None
        if is_open and not is_traced(fixes := likelihood.fixes_scale()) and not fixes:
            likelihood = likelihood.with_values({likelihood.level: np.ones(())})  # the unit of z
    return Request(
        entries, left, right, likelihood, has_default_priors, _is_sparse(left) or _is_sparse(right)
    )


def with_default_priors(request: Request) -> Request:
    return make_request(request.entries, None, None, request.likelihood)


class ScaledModel(eqx.Module, Generic[Law]):
    """A prior or a likelihood, rescaled. The user's variable is `user_unit` times the solver's."""

    law: Law
    user_unit: Scalar

    @classmethod
    def of(cls, law: Law, unit: Scalar) -> "ScaledModel[Law]":
        return cls(law.sanitised().rescaled(1 / unit), unit)

    @property
    def unit(self) -> Scalar:
        """The law's variable over the solver's: 1, unless the law could not be rescaled."""
        return model_unit(self.law, self.user_unit)

    @property
    def learns_scale(self) -> bool:
        return _learns_scale(self.law)

    def for_law(self, mean: Array, var: Array) -> Belief:
        """A belief as the law's methods take it."""
        return Belief(mean, var).scaled(self.unit)

    def start(self, dtype: DTypeLike, power: Scalar, *rest: Scalar) -> Values:
        """EM's first values, for a variable of mean square `power`."""
        return starting_values(self.law, dtype, power * self.unit * self.unit, *rest)

    def at(self, values: Values) -> Self:
        """With the learned parameters at `values`."""
        return replaced(self, law=filled(self.law, values))

    def g_in(self: "ScaledModel[Prior]", r: Array, r_var: Array) -> Belief:
        return Belief(*self.law.posterior(*self.for_law(r, r_var))[:2]).scaled(1 / self.unit)

    def for_user(self, law: Law, values: Values) -> Law:
        """The user's `law`, with the learned `values` fixed."""
        return filled(law, rescale_values(self.law, values, self.user_unit))


class BilinearProblem(eqx.Module):
    """entries ~ likelihood(left @ right), of which only the `active` components count."""

    entries: Entries  # as the likelihood takes them
    z_proxy: LikeZ  # numbers about as large as the product, with a mean square of 1
    centred_power: Scalar  # their mean square without the means of the rows and columns
    left: ScaledModel[Prior]
    right: ScaledModel[Prior]
    likelihood: ScaledModel[Likelihood]
    active: Float[Array, " components"]  # 1 or 0
    has_default_priors: bool = eqx.field(static=True)
    target_error: float = eqx.field(static=True)

    @property
    def anneals(self) -> bool:
        """Whether runs are annealed: if a prior tells one basis of the factors from another."""
        return not all(isinstance(v.law, priors.Gaussian) for v in (self.left, self.right))

    @property
    def count(self) -> Scalar:
        """The number of observed entries."""
        return total(self.entries.mask.astype(self.active.dtype))

    def mean(self, values: RealLikeZ) -> Scalar:
        """The mean over the observed entries."""
        return ratio(total(jnp.where(self.entries.mask, values, 0)), self.count)

    def update_likelihood(
        self, likelihood: ScaledModel[Likelihood], old: Values, p: LikeZ, p_var: RealLikeZ
    ) -> Values:
        """EM's new values for the parameters in `old`."""
        arguments = (
            self.entries.values,
            *likelihood.for_law(p, p_var),
            self.entries.mask,
            tuple(old),
        )
        return old and likelihood.law.em_update(*arguments)

    def evidence(self, likelihood: ScaledModel[Likelihood], p: LikeZ, p_var: RealLikeZ) -> Scalar:
        """The mean log evidence of an entry, given the others."""
        return self.mean(
            likelihood.law.log_evidence(self.entries.values, *likelihood.for_law(p, p_var))
        )

    def g_out(
        self, likelihood: ScaledModel[Likelihood], p: LikeZ, p_var: RealLikeZ
    ) -> tuple[LikeZ, RealLikeZ]:
        """s = g_out(p, p_var) and s_var = -dg_out/dp, which are 0 where nothing is observed."""
        mask, unit = self.entries.mask, likelihood.unit
        found = likelihood.law.message(self.entries.values, *likelihood.for_law(p, p_var))
        curvature = jnp.where(mask, found.curvature, 0) * unit * unit
        # Outliers curve the wrong way, and could outweigh the rest of a row. So all share that.
        positive = jnp.maximum(curvature, 0)
        curvature = positive * jnp.maximum(ratio(total(curvature), total(positive)), 0.1)
        return times(unit, jnp.where(mask, found.score, 0)), curvature


def _centred_power(entries: Entries, values: LikeZ) -> Scalar:
    mask, (rows, columns) = entries.mask.astype(values.dtype), entries.shape
    down, across = jnp.ones((rows, 1), values.dtype), jnp.ones((1, columns), values.dtype)
    means = ratio(entries.times(values, across), entries.times(mask, across).real)
    values -= mask * entries.product(means, across)
    means = ratio(entries.transposed_times(values, down), entries.transposed_times(mask, down).real)
    values -= mask * entries.product(down, means)
    return jax.lax.stop_gradient(ratio(energy(values), total(mask.real)))


def normalize(request: Request, active: Array) -> tuple[BilinearProblem, Flag]:
    """The problem, and whether its input was valid. An invalid one becomes harmless."""
    entries, left, right, likelihood = request[:4]
    values, mask = entries.values, entries.mask
    valid = jnp.all(jnp.isfinite(values)) & jnp.any(mask) & is_valid(left) & is_valid(right)
    valid &= is_valid(likelihood) & ~jnp.any(
        likelihood.out_of_range(jnp.where(mask, values, jnp.nan))
    )
    values = jnp.where(valid, values, 0)
    z_proxy = jnp.where(mask, likelihood.sanitised().stand_in(values), 0)
    largest = jnp.max(jnp.abs(z_proxy))
    size = largest * safe_sqrt(
        ratio(energy(ratio(z_proxy, largest)), jnp.sum(mask, dtype=largest.dtype))
    )
    size = jax.lax.stop_gradient(size)
    z_proxy = ratio(z_proxy, size)

    sizes = [jax.lax.stop_gradient(law.given_size()).astype(size.dtype) for law in (left, right)]
    if isinstance(likelihood, Labelled):  # which may have no scale but that of the priors or noise
        by_priors = sizes[0] * sizes[1] * len(active) ** 0.5
        by_noise = 3 * likelihood.given_size().astype(size.dtype)
        guess = jnp.where(by_priors > 0, by_priors, by_noise)
        size = jnp.where(likelihood.fixes_scale(), size, jax.lax.stop_gradient(guess))
    size = jnp.where(size > 0, size, 1)
    unit = jnp.where(sizes[0] > 0, sizes[0], ratio(size, sizes[1], 1.0))
    if likelihood.y_has_units and declares_units(likelihood):
        values = times(1 / size, values)
    models = (
        ScaledModel.of(left, unit),
        ScaledModel.of(right, size / unit),
        ScaledModel.of(likelihood, size),
    )
    return BilinearProblem(
        replaced(entries, values=values),
        z_proxy,
        _centred_power(entries, z_proxy),
        *models,
        active.astype(size.dtype),
        request.has_default_priors,
        request.target_error,
    ), valid
