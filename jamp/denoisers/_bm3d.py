"""Block matching and three-dimensional filtering."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pywt
import scipy.fft
from jax import Array

from jamp._numerics.arrays import matmul
from jamp._numerics.convert import as_count
from jamp.denoisers._image import ImageDenoiser, spread

_PATCH = 8
_CUT = 2.7
_WINDOW = np.outer(*[np.kaiser(_PATCH, 2.0)] * 2).ravel()

Filter = Callable[..., tuple[Array, Array]]


def _wavelet_matrix(size: int, name: str) -> np.ndarray:
    """The full periodic transform, with rows of unit norm."""
    coarse = np.eye(size)
    rows: list[np.ndarray] = []
    while len(coarse) > 1:
        coarse, details = pywt.dwt(coarse, name, "periodization", axis=0)
        rows.insert(0, details)
    matrix = np.concatenate([coarse, *rows])
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def _group_transforms(size: int) -> np.ndarray:
    """Haar matrices for groups of 1, 2, 4 and so on, padded to `size`."""
    sizes = [2**k for k in range(size.bit_length())]
    return np.stack([np.pad(_wavelet_matrix(n, "haar"), (0, size - n)) for n in sizes])


def _patches(image: Array) -> Array:
    h, w = (size - _PATCH + 1 for size in image.shape)
    shifts = [image[i : i + h, j : j + w] for i, j in np.ndindex(_PATCH, _PATCH)]
    return jnp.stack(shifts, axis=-1)


class BM3D(ImageDenoiser):
    """Stacks of similar 8 by 8 patches are thresholded together, and then Wiener filtered.

    `stages=1` stops after the threshold. Patches start every `stride` pixels, and look for others
    within `radius`. Dabov, Foi, Katkovnik and Egiazarian, Image denoising by sparse 3-D
    transform-domain collaborative filtering, 2007.

    >>> round(float(BM3D(radius=3)(jnp.full((8, 8), 3.0), 1.0)[0, 0]), 3)
    3.0
    """

    stages: int = eqx.field(static=True)
    radius: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __init__(self, *, stages: int = 2, radius: int = 19, stride: int = 3) -> None:
        self.stages, self.radius = as_count(stages, "stages"), as_count(radius, "radius")
        self.stride = as_count(stride, "stride")
        if self.stages > 2 or self.radius < 3 or self.stride > _PATCH:
            raise ValueError("BM3D needs 1 or 2 stages, radius from 3, and stride up to 8")

    def _denoise(self, image: Array) -> Array:
        shape, contrast = image.shape, jnp.maximum(spread(image) - 1, 0)
        sides = [
            (0, max(_PATCH - size, 0) + -max(size - _PATCH, 0) % self.stride) for size in shape
        ]
        image = jnp.pad(image, sides, "symmetric")

        def threshold(noisy: Array) -> tuple[Array, Array]:
            kept = (jnp.abs(noisy) > _CUT).at[:, 0, 0].set(True).astype(noisy.dtype)
            return kept * noisy, jnp.sum(kept, axis=(1, 2))

        def wiener(noisy: Array, pilot: Array) -> tuple[Array, Array]:
            gains = (pilot**2 / (pilot**2 + 1)).at[:, 0, 0].set(1)
            return gains * noisy, jnp.sum(gains**2, axis=(1, 2))

        # The paper's limits on the distance of patches, in terms of the noise and the contrast.
        basis = _wavelet_matrix(_PATCH, "bior1.5")
        estimate = self._stage([image], basis, 16, 2.4 + 0.55 * contrast, threshold)
        if self.stages == 2:
            basis = scipy.fft.dct(np.eye(_PATCH), axis=0, norm="ortho")
            estimate = self._stage([image, estimate], basis, 32, 0.3 + 0.1 * contrast, wiener)
        return estimate[: shape[0], : shape[1]]

    def _stage(
        self, images: list[Array], basis: np.ndarray, size: int, limit: Array, shrink: Filter
    ) -> Array:
        """Filter groups of at most `size` patches of the first image, matched in the last."""
        dtype, basis = images[0].dtype, np.kron(basis, basis)
        spectra = [matmul(_patches(image), jnp.asarray(basis.T, dtype)) for image in images]
        h, w, _ = spectra[0].shape
        spectra = [v.reshape(h * w, -1) for v in spectra]
        along_group = jnp.asarray(_group_transforms(size), dtype)
        match = self._matcher(jax.lax.stop_gradient(images[-1]), size)

        def add_row(sums: tuple[Array, Array], top: Array) -> tuple[tuple[Array, Array], None]:
            distances, places = match(top)
            count = jnp.maximum(jnp.sum(distances <= limit, axis=1), 1)
            order = jnp.sum(count[:, None] >= 2 ** jnp.arange(1, size.bit_length())[None], axis=1)
            transforms = along_group[order]
            filtered, doubt = shrink(*(matmul(transforms, v[places]) for v in spectra))
            weights = jnp.where(jnp.arange(size)[None] < 2 ** order[:, None], 1 / doubt[:, None], 0)
            estimates = weights[..., None] * matmul(transforms.swapaxes(1, 2), filtered)
            return (sums[0].at[places].add(estimates), sums[1].at[places].add(weights)), None

        # Estimates add up as spectra, so each patch is transformed back only once.
        start = jnp.zeros_like(spectra[0]), jnp.zeros(h * w, dtype)
        (sums, weights), _ = jax.lax.scan(
            jax.checkpoint(add_row), start, jnp.arange(0, h, self.stride)
        )
        pixels = matmul(jnp.asarray(_WINDOW[:, None] * np.linalg.inv(basis), dtype), sums.T)
        return _overlapped(pixels.reshape(-1, h, w)) / _overlapped(
            jnp.outer(jnp.asarray(_WINDOW, dtype), weights).reshape(-1, h, w)
        )

    def _matcher(self, guide: Array, size: int) -> Callable[[Array], tuple[Array, Array]]:
        """For the patches in the row `top`: the mean squared distances to their nearest others,
        themselves first, and the flat indices of those."""
        radius, side, width = self.radius, 2 * self.radius + 1, guide.shape[1]
        h, w = (extent - _PATCH + 1 for extent in guide.shape)
        wide = jnp.pad(guide, radius)
        down, across = (jnp.asarray(v.reshape(1, -1) - radius) for v in np.indices((side, side)))
        columns = jnp.arange(0, w, self.stride)[:, None] + across

        def match(top: Array) -> tuple[Array, Array]:
            band = jax.lax.dynamic_slice_in_dim(wide, top, side + _PATCH - 1)
            shifted = jnp.stack([band[:, j : j + width] for j in range(side)], axis=1)
            here = band[radius : radius + _PATCH, radius : radius + width]
            squares = sum((shifted[i : i + side] - here[i][None, None]) ** 2 for i in range(_PATCH))
            by_column = jnp.reshape(squares, (side * side, width)).T
            distances = sum(by_column[j : j + w : self.stride] for j in range(_PATCH)) / _PATCH**2
            rows = top + down
            inside = (rows >= 0) & (rows < h) & (columns >= 0) & (columns < w)
            distances = jnp.where(
                (down == 0) & (across == 0), -1, jnp.where(inside, distances, jnp.inf)
            )
            nearness, chosen = jax.lax.top_k(-distances.astype(jnp.float32), size)
            places = jnp.where(inside, rows * w + columns, 0)
            return -nearness.astype(guide.dtype), jnp.take_along_axis(places, chosen, axis=1)

        return match


def _overlapped(pixels: Array) -> Array:
    """The image of patches added in place, from each pixel of theirs along a first axis."""
    last = _PATCH - 1
    corners = zip(pixels, np.ndindex(_PATCH, _PATCH), strict=True)
    return sum(
        (jnp.pad(v, ((i, last - i), (j, last - j))) for v, (i, j) in corners),
        jnp.zeros((), pixels.dtype),
    )
