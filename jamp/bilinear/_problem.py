"""The problem that BiG-AMP is given, scaled so that the product's entries are of order one."""

from typing import Generic, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from jamp import likelihoods, priors
from jamp._numerics.arrays import energy, magnitude, ratio, safe_sqrt, times, total
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import replaced
from jamp._numerics.messages import Belief
from jamp._numerics.types import Flag, LikeZ, RealLikeZ, Scalar
from jamp._parameters import Parametric, Values, rescale_values
from jamp._parameters.models import declares_units, filled, is_valid, model_unit, starting_values
from jamp.bilinear._columns import Columns
from jamp.bilinear._entries import Entries
from jamp.likelihoods import Likelihood
from jamp.likelihoods._additive import Additive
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
    has_offsets: bool
    has_column_units: bool  # each column has a scale and a noise level of its own
    target_error: ArrayLike = 0.0  # at which a run may stop, over the centred power of the data


def _is_sparse(prior: Prior) -> bool:
    return type(prior).inclusion is not Prior.inclusion and getattr(prior, "spike", 0) is not None


def _is_additive(likelihood: Likelihood) -> bool:
    return isinstance(likelihood, likelihoods.Gaussian | Additive)


def _is_all_learned(likelihood: Likelihood) -> bool:
    """A value or a start that is given would be in the user's units."""
    sized = [name for name in likelihood.specs() if likelihood.spec(name).units and name != "means"]
    return all(likelihood.learned.get(name, 0) is None for name in sized)


def make_request(
    entries: Entries, left: Prior | None, right: Prior | None, likelihood: Likelihood, offsets: bool
) -> Request:
    """Fill in the default priors. Each learns its scale only if the other prior does not."""
    has_default_priors = left is None and right is None
    has_free_atoms = left is None and right is not None and _is_sparse(right)
    if right is None:
        right = priors.Gaussian(var=1.0 if left is not None and left.learns_scale else None)
    left = priors.Gaussian(var=1.0 if right.learns_scale else None) if left is None else left
    if isinstance(likelihood, Labelled) and (left.learns_scale or right.learns_scale):
        is_open = likelihood.learned.get(likelihood.level, 0) is None
        if is_open and not is_traced(fixes := likelihood.fixes_scale()) and not fixes:
            likelihood = likelihood.with_values({likelihood.level: np.ones(())})  # the unit of z
    is_dictionary = _is_sparse(left) or _is_sparse(right)
    has_offsets = offsets and has_default_priors and not likelihood.loses_phase
    has_units = has_offsets and _is_additive(likelihood) and _is_all_learned(likelihood)
    has_offsets |= offsets and has_free_atoms and _is_additive(likelihood)
    return Request(
        entries, left, right, likelihood, has_default_priors, is_dictionary, has_offsets, has_units
    )


def with_default_priors(request: Request) -> Request:
    return make_request(
        request.entries,
        None,
        None,
        request.likelihood,
        request.has_offsets and request.has_default_priors,
    )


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
    columns: Columns
    z_proxy: LikeZ  # numbers about as large as the product, with a mean square of 1
    centred_power: Scalar  # their mean square without the means of the rows and columns
    left: ScaledModel[Prior]
    right: ScaledModel[Prior]
    likelihood: ScaledModel[Likelihood]
    active: Float[Array, " components"]  # 1 or 0
    has_default_priors: bool = eqx.field(static=True)
    has_offsets: bool = eqx.field(static=True)
    has_column_units: bool = eqx.field(static=True)
    target_error: Scalar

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


def _centred_power(entries: Entries, values: LikeZ) -> Scalar:
    mask = entries.mask.astype(values.real.dtype)
    values -= times(mask, entries.of_rows(ratio(entries.row_sums(values), entries.row_sums(mask))))
    means = ratio(entries.column_sums(values), entries.column_sums(mask))
    return jax.lax.stop_gradient(
        ratio(energy(values - times(mask, entries.of_columns(means))), total(mask))
    )


def normalize(request: Request, active: Array) -> tuple[BilinearProblem, Flag]:
    """The problem, and whether its input was valid. An invalid one becomes harmless."""
    entries, left, right, likelihood = request[:4]
    values, mask = entries.values, entries.mask
    valid = jnp.all(jnp.isfinite(values)) & jnp.any(mask) & is_valid(left) & is_valid(right)
    valid &= is_valid(likelihood) & ~jnp.any(
        likelihood.out_of_range(jnp.where(mask, values, jnp.nan))
    )
    entries = replaced(entries, values=jnp.where(valid, values, 0))
    is_centred = request.has_offsets and _is_additive(likelihood)
    columns = (
        Columns.of_dictionary(entries)
        if is_centred and request.is_dictionary
        else Columns.of(entries, is_centred, request.has_column_units)
    )
    values = columns.standardised(entries).values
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
    size = jnp.where(size > 0, size, jax.lax.stop_gradient(magnitude(columns.centres)))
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
        columns._replace(centres=times(1 / size, columns.centres)),
        z_proxy,
        _centred_power(entries, z_proxy),
        *models,
        active.astype(size.dtype),
        request.has_default_priors,
        request.has_offsets,
        request.has_column_units,
        jnp.asarray(request.target_error, size.dtype),
    ), valid
