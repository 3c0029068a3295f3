"""A factorisation in units where the entries of both factors' product are of order one."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import priors
from jamp._numerics.arrays import energy, ratio, safe_sqrt, times, total
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import replaced
from jamp._parameters import Values, rescale_values
from jamp._parameters.models import declares_units, filled, is_valid, model_unit, starting_values
from jamp.bilinear._entries import Entries
from jamp.layers import Belief
from jamp.likelihoods._labels import Labelled


class Task(NamedTuple):
    """As the user posed it, with the defaults filled in."""

    entries: Entries
    left: Any
    right: Any
    likelihood: Any
    is_free: bool  # both priors are the default, so any matrix may move between the factors
    is_dictionary: bool  # one factor is sparse
    enough: float = 0.0  # an error, over the contrast, at which a run may stop


def _learns_scale(prior: Any) -> bool:
    return any(prior.spec(name).units for name in prior.learned)


def _is_sparse(prior: Any) -> bool:
    return (
        type(prior).inclusion is not priors.Prior.inclusion
        and getattr(prior, "spike", 0) is not None
    )


def make_task(entries: Entries, left: Any, right: Any, likelihood: Any) -> Task:
    """Of the factors' two scales, a default prior learns one only if the other prior does not."""
    is_free = left is None and right is None
    if right is None:
        right = priors.Gaussian(var=1.0 if left is not None and _learns_scale(left) else None)
    left = priors.Gaussian(var=1.0 if _learns_scale(right) else None) if left is None else left
    if isinstance(likelihood, Labelled) and (_learns_scale(left) or _learns_scale(right)):
        is_open = likelihood.learned.get(likelihood.level, 0) is None
        if is_open and not is_traced(fixes := likelihood.fixes_scale()) and not fixes:
            likelihood = likelihood.with_values({likelihood.level: np.ones(())})  # the unit of z
    return Task(entries, left, right, likelihood, is_free, _is_sparse(left) or _is_sparse(right))


def with_default_priors(task: Task) -> Task:
    return make_task(task.entries, None, None, task.likelihood)


class Model(eqx.Module):
    """A prior or a likelihood of a variable that is `whole_unit` times the solver's."""

    law: Any
    whole_unit: Array

    @classmethod
    def of(cls, law: Any, unit: Array) -> "Model":
        return cls(law.sanitised().rescaled(1 / unit), unit)

    @property
    def unit(self) -> Array:
        return model_unit(self.law, self.whole_unit)

    @property
    def has_scale(self) -> bool:
        """Whether it learns one."""
        return _learns_scale(self.law)

    def for_law(self, mean: Array, var: Array) -> Belief:
        return Belief(mean, var).scaled(self.unit)

    def start(self, dtype: Any, power: Array, *rest: Array) -> Values:
        return starting_values(self.law, dtype, power * self.unit * self.unit, *rest)

    def at(self, values: Values) -> "Model":
        return replaced(self, law=filled(self.law, values))

    def g_in(self, r: Array, r_var: Array) -> Belief:
        return Belief(*self.law.posterior(*self.for_law(r, r_var))[:2]).scaled(1 / self.unit)

    def for_user(self, law: Any, values: Values) -> Any:
        """The user's `law`, with the learned `values` fixed."""
        return filled(law, rescale_values(self.law, values, self.whole_unit))


class Bilinear(eqx.Module):
    """entries ~ likelihood(left @ right), of which only the `active` components count."""

    entries: Entries  # as the likelihood takes them
    z_proxy: Array  # numbers about as large as the product, with a mean square of 1
    contrast: Array  # what is left of that without the means of the rows and columns
    left: Model
    right: Model
    likelihood: Model
    active: Array
    is_free: bool = eqx.field(static=True)
    enough: float = eqx.field(static=True)

    @property
    def anneals(self) -> bool:
        """Whether a prior tells one basis of the factors from another."""
        return not all(isinstance(v.law, priors.Gaussian) for v in (self.left, self.right))

    @property
    def count(self) -> Array:
        return total(self.entries.seen.astype(self.active.dtype))

    def mean(self, values: Array) -> Array:
        return ratio(total(jnp.where(self.entries.seen, values, 0)), self.count)

    def update_likelihood(self, likelihood: Model, old: Values, p: Array, var: Array) -> Values:
        arguments = self.entries.values, *likelihood.for_law(p, var), self.entries.seen, tuple(old)
        return old and likelihood.law.em_update(*arguments)

    def evidence(self, likelihood: Model, p: Array, var: Array) -> Array:
        return self.mean(
            likelihood.law.log_evidence(self.entries.values, *likelihood.for_law(p, var))
        )

    def g_out(self, likelihood: Model, p: Array, var: Array) -> tuple[Array, Array]:
        """The score and the curvature, which are 0 where nothing is seen."""
        seen, unit = self.entries.seen, likelihood.unit
        found = likelihood.law.message(self.entries.values, *likelihood.for_law(p, var))
        curvature = jnp.where(seen, found.curvature, 0) * unit * unit
        # Outliers curve the wrong way, and could outweigh the rest of a row. So all share that.
        kept = jnp.maximum(curvature, 0)
        curvature = kept * jnp.maximum(ratio(total(curvature), total(kept)), 0.1)
        return times(unit, jnp.where(seen, found.score, 0)), curvature


def _contrast(entries: Entries, values: Array) -> Array:
    seen, (rows, columns) = entries.seen.astype(values.dtype), entries.shape
    down, across = jnp.ones((rows, 1), values.dtype), jnp.ones((1, columns), values.dtype)
    means = ratio(entries.times(values, across), entries.times(seen, across).real)
    values -= seen * entries.product(means, across)
    means = ratio(entries.transposed_times(values, down), entries.transposed_times(seen, down).real)
    values -= seen * entries.product(down, means)
    return jax.lax.stop_gradient(ratio(energy(values), total(seen.real)))


def normalize(task: Task, active: Array) -> tuple[Bilinear, Array]:
    """The problem, and whether its input was valid. An invalid one becomes harmless."""
    entries, left, right, likelihood = task[:4]
    values, seen = entries.values, entries.seen
    valid = jnp.all(jnp.isfinite(values)) & jnp.any(seen) & is_valid(left) & is_valid(right)
    valid &= is_valid(likelihood) & ~jnp.any(
        likelihood.out_of_range(jnp.where(seen, values, jnp.nan))
    )
    values = jnp.where(valid, values, 0)
    z_proxy = jnp.where(seen, likelihood.sanitised().z_proxy(values), 0)
    largest = jnp.max(jnp.abs(z_proxy))
    size = largest * safe_sqrt(
        ratio(energy(ratio(z_proxy, largest)), jnp.sum(seen, dtype=largest.dtype))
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
    models = Model.of(left, unit), Model.of(right, size / unit), Model.of(likelihood, size)
    return Bilinear(
        replaced(entries, values=values),
        z_proxy,
        _contrast(entries, z_proxy),
        *models,
        active.astype(size.dtype),
        task.is_free,
        task.enough,
    ), valid
