"""Losses that train a denoiser `model(r, var)`, with clean examples or without.

Each is a mean square over the noise variance, so that one learning rate suits any units.
"""

import abc
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jamp._numerics.arrays import Shape, abs2, ratio, real_dtype
from jamp._numerics.convert import as_floating, as_shape
from jamp._numerics.types import Scalar
from jamp._parameters import POSITIVE
from jamp.denoisers import Denoiser, as_denoiser
from jamp.denoisers._base import DenoiserLike
from jamp.denoisers._image import window_sums
from jamp.learn._stein import training_risk
from jamp.likelihoods._base import with_noise

_GAP = 2  # entries that stay visible between two blind spots


def _batch_form(names: Sequence[str]) -> str:
    return f"({', '.join(names)})" if len(names) > 1 else f"one array, {names[0]}"


def unpack_batch(batch: PyTree, names: Sequence[str], loss_name: str) -> list[Array]:
    """A floating array for each of `names`. A single one need not come in a tuple."""
    given = batch if isinstance(batch, tuple | list) else (batch,)
    if len(given) != len(names):
        raise TypeError(f"each batch of {loss_name} must be {_batch_form(names)}")
    return [as_floating(part, name) for part, name in zip(given, names, strict=True)]


class DenoisingLoss(eqx.Module):
    """The mean over a batch, whose examples lie along the first axis, of `each`."""

    takes: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def each(self, model: Denoiser, example: tuple[Array, ...], key: Array) -> Array: ...

    def __call__(self, model: DenoiserLike, batch: PyTree, key: Array) -> Scalar:
        parts = unpack_batch(batch, self.takes, type(self).__name__)
        if len({part.shape for part in parts}) > 1 or parts[0].ndim < 2:
            raise ValueError(
                f"a batch {_batch_form(self.takes)} must hold examples of one shape along a first "
                f"axis, but has shapes {[part.shape for part in parts]}"
            )
        dtype = np.result_type(*(part.dtype for part in parts))
        examples, model = tuple(part.astype(dtype) for part in parts), as_denoiser(model)
        loss = jax.tree.map(lambda v: v.astype(real_dtype(dtype)), self)
        keys = jax.random.split(key, len(parts[0]))
        return jnp.mean(jax.vmap(lambda *own: loss.each(model, *own))(examples, keys))


class _Paired(DenoisingLoss):
    var: Array | None

    def __init__(self, var: ArrayLike | None = None) -> None:
        self.var = None if var is None else POSITIVE.one(var, "var")

    def _error(self, model: Denoiser, r: Array, target: Array, noises: int) -> Array:
        """`noises` counts the draws of noise that lie between r and the target."""
        var = jnp.mean(abs2(r - target)) / noises if self.var is None else self.var
        return ratio(jnp.mean(abs2(model(r, jnp.where(var > 0, var, 1)) - target)), var)


class Supervised(_Paired):
    """|model(noisy, var) - clean|^2. Left out, `var` is measured on each pair.

    >>> float(Supervised()(lambda r, var: r / 2, ([[2.0]], [[0.0]]), jax.random.key(0)))
    0.25
    """

    takes: ClassVar[tuple[str, ...]] = ("noisy", "clean")

    def each(self, model: Denoiser, example: tuple[Array, ...], key: Array) -> Array:
        noisy, clean = example
        return self._error(model, noisy, clean, 1)


class Noise2Noise(_Paired):
    """|model(first, var) - second|^2, or the other way round, for two looks at one scene.

    Their noises must be independent and of mean 0, but may have any law or correlation of their
    own. Left out, `var` is measured on each pair.
    Lehtinen and others, Noise2Noise: learning image restoration without clean data, 2018.

    >>> float(Noise2Noise()(lambda r, var: 0 * r, ([[1.0]], [[-1.0]]), jax.random.key(0)))
    0.5
    """

    takes: ClassVar[tuple[str, ...]] = ("first", "second")

    def each(self, model: Denoiser, example: tuple[Array, ...], key: Array) -> Array:
        (first, second), swaps = example, jax.random.bernoulli(key)
        r, target = jnp.where(swaps, second, first), jnp.where(swaps, first, second)
        return self._error(model, r, target, 2)


class Noise2Void(DenoisingLoss):
    """|model(masked, var) - noisy|^2 at a grid of entries that the mask hid, from single looks.

    The noise must have mean 0, and `var` need only be about right. A spot of `blind` entries a
    side is hidden around each: an odd number or one for each axis, which must cover all entries
    that share its noise. A third axis holds channels, which are hidden together.
    Krull, Buchholz and Jug, Noise2Void: learning denoising from single noisy images, 2019.
    Broaddus and others, Removing structured noise with self-supervised blind-spot networks, 2020.

    >>> float(Noise2Void(1.0)(lambda r, var: 0 * r, jnp.ones((2, 9, 9)), jax.random.key(0)))
    1.0
    """

    takes: ClassVar[tuple[str, ...]] = ("noisy",)

    var: Array
    blind: Shape = eqx.field(static=True)

    def __init__(self, var: ArrayLike, *, blind: int | Shape = 1) -> None:
        self.var, self.blind = POSITIVE.one(var, "var"), as_shape(blind, "blind")
        if len(self.blind) not in (1, 2) or any(side % 2 == 0 for side in self.blind):
            raise ValueError(f"blind must be an odd number, or two of them; not {blind}")

    def masked(self, noisy: Array, key: Array) -> tuple[Array, Array]:
        """An example with its spots hidden, and the weight of each entry in the loss."""
        image = noisy.reshape(len(noisy), -1, 1) if noisy.ndim < 3 else noisy
        sides = (self.blind * 2)[:2] if noisy.ndim > 1 else (self.blind[0], 1)
        periods = np.add(sides, _GAP)
        if noisy.ndim > 3 or np.any(periods[: noisy.ndim] > noisy.shape[:2]):
            raise ValueError(
                f"Noise2Void needs examples of shape (N,), (H, W) or (H, W, channels), with sides "
                f"of at least blind + {_GAP}; not {noisy.shape}"
            )
        periods, (place, way, fresh) = (
            np.minimum(periods, image.shape[:2]),
            jax.random.split(key, 3),
        )
        shifts = jax.random.randint(place, (2,), 0, periods)
        rows, columns = ((jnp.arange(image.shape[k]) + shifts[k]) % periods[k] for k in (0, 1))
        visible = (rows >= sides[0])[:, None] | (columns >= sides[1])[None]
        centres = (rows == sides[0] // 2)[:, None] & (columns == sides[1] // 2)[None]
        # A neighbour moves to each centre, so the model learns to weigh that entry as well.
        steps = np.diag(np.array(sides) // 2 + 1)[: min(noisy.ndim, 2)]
        step = jax.random.choice(way, np.vstack([steps, -steps]))
        takes = centres & jnp.roll(visible, step, (0, 1))
        moved = jnp.roll(jnp.moveaxis(image, -1, 0), step, (1, 2))
        visible &= ~jnp.roll(takes, -step, (0, 1))

        def sums(planes: Array) -> Array:
            reach = min(sides) // 2 + 1 if noisy.ndim > 1 else sides[0]
            return window_sums(jnp.pad(planes, [(0, 0)] + [(reach, reach)] * 2), 2 * reach + 1)

        seen = jnp.where(visible[None], jnp.moveaxis(image, -1, 0), 0)
        around = ratio(sums(seen), sums(visible[None].astype(self.var.dtype)))
        # With noise of its own a hidden entry looks like any other, as it will after training.
        filled = jnp.where(visible[None], seen, with_noise(fresh, around, self.var))
        filled = jnp.where(takes[None], moved, filled)
        weights = jnp.broadcast_to(centres[..., None], image.shape).astype(self.var.dtype)
        return jnp.moveaxis(filled, 0, -1).reshape(noisy.shape), weights.reshape(noisy.shape)

    def each(self, model: Denoiser, example: tuple[Array, ...], key: Array) -> Array:
        masked, weights = self.masked(example[0], key)
        return jnp.average(abs2(model(masked, self.var) - example[0]), weights=weights) / self.var


class SURE(DenoisingLoss):
    """`sure` with one probe: the supervised loss on average, from single looks.

    The noise must be Gaussian and independent between entries, and `var` must be right. A step
    costs twice a supervised one.
    Soltanayev and Chun, Training deep learning based denoisers without ground truth data, 2018.

    >>> round(float(SURE(1.0)(lambda r, var: r, jnp.ones((2, 9)), jax.random.key(0))), 3)
    1.0
    """

    takes: ClassVar[tuple[str, ...]] = ("noisy",)

    var: Array = eqx.field(converter=lambda var: POSITIVE.one(var, "var"))

    def each(self, model: Denoiser, example: tuple[Array, ...], key: Array) -> Array:
        return training_risk(model, example[0], self.var, key) / self.var


class ScoreMatching(DenoisingLoss):
    """var |score(x + noise, var) + noise / var|^2, with fresh noise on each sample x.

    var is drawn evenly in its logarithm from `least_var` to `most_var`, by default the same. The
    score is (model(r, var) - r) / var, so this trains a denoiser, or a network inside `Score`.
    Vincent, A connection between score matching and denoising autoencoders, 2011.

    >>> float(ScoreMatching(0.1, 10)(lambda r, var: 0 * r, jnp.zeros((2, 9)), jax.random.key(0)))
    0.0
    """

    takes: ClassVar[tuple[str, ...]] = ("samples",)

    least_var: Array
    most_var: Array

    def __init__(self, least_var: ArrayLike, most_var: ArrayLike | None = None) -> None:
        self.least_var = POSITIVE.one(least_var, "least_var")
        self.most_var = self.least_var if most_var is None else POSITIVE.one(most_var, "most_var")

    def each(self, model: Denoiser, example: tuple[Array, ...], key: Array) -> Array:
        (x,), (level, noise) = example, jax.random.split(key)
        share = jax.random.uniform(level, dtype=self.least_var.dtype)
        var = self.least_var ** (1 - share) * self.most_var**share
        return jnp.mean(abs2(model(with_noise(noise, x, var), var) - x)) / var
