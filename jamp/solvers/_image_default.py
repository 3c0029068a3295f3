"""Which solver an image denoiser gets."""

import jax
import jax.numpy as jnp
import numpy as np

from jamp._numerics.batching import is_traced
from jamp.operators import Operator
from jamp.solvers._image_start import is_blur
from jamp.solvers._messages import MessagePassing
from jamp.solvers._models import unscheduled
from jamp.solvers._request import Request
from jamp.solvers.splitting import ADMM, HQS, DiffPIR


def for_images(request: Request) -> MessagePassing | None:
    """The solver for a denoiser that message passing would not serve; else None."""
    A, prior = request.A, unscheduled(request.prior)
    if prior.is_diffusion:
        return DiffPIR()
    if not A.is_linear:
        return ADMM()
    if not (prior.is_for_images or (A.is_local and not prior.is_bayesian)):
        return None
    if prior.is_proximal:
        return ADMM()
    return None if _mixes(A) else HQS() if is_blur(A) and request.mask is None else ADMM()


def _mixes(A: Operator) -> bool:
    """Whether A spreads both a flat image and a point as it does noise. A matrix that is traced
    is taken to."""
    noise = np.random.default_rng(0).standard_normal(A.input_shape)
    with jax.ensure_compile_time_eval():
        images = [
            A.forward(jnp.asarray(x, float))
            for x in (noise, np.ones_like(noise), noise == noise.max())
        ]
    if is_traced(images):
        return A.is_explicit
    usual, flat, point = (np.abs(np.asarray(v, complex)) ** 2 for v in images)
    is_even = usual.sum() / 2 < flat.sum() < 2 * usual.sum()
    is_spread = point.sum() ** 2 > 0.1 * point.size * np.sum(point**2)
    return bool((is_even or A.is_explicit) and is_spread and not A.is_local)
