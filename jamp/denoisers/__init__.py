"""Denoisers: estimates of x from r = x + noise of a known variance."""

from jamp.denoisers._base import Denoiser, Posterior, as_denoiser
from jamp.denoisers._curve import Shrinkage
from jamp.denoisers._threshold import SoftThreshold

__all__ = ["Denoiser", "Posterior", "Shrinkage", "SoftThreshold", "as_denoiser"]
