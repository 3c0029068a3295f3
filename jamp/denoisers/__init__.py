"""Denoisers: estimates of x from r = x + noise of a known variance."""

from jamp.denoisers._base import Denoiser, Posterior, as_denoiser

__all__ = ["Denoiser", "Posterior", "as_denoiser"]
