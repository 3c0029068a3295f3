"""Denoisers: estimates of x from r = x + noise of a known variance."""

from jamp.denoisers._adapters import Flax, NumPy
from jamp.denoisers._base import Denoiser, Posterior, as_denoiser
from jamp.denoisers._bm3d import BM3D
from jamp.denoisers._curve import Shrinkage
from jamp.denoisers._diffusion import Diffusion
from jamp.denoisers._kernels import Bilateral, NonLocalMeans
from jamp.denoisers._lipschitz import Lipschitz, lipschitz_constant
from jamp.denoisers._pretrained import pretrained
from jamp.denoisers._published import DnCNN, DRUNet
from jamp.denoisers._score import Score
from jamp.denoisers._threshold import SoftThreshold
from jamp.denoisers._tweedie import Tweedie
from jamp.denoisers._unet import UNet
from jamp.denoisers._variation import TotalVariation
from jamp.denoisers._wavelets import Wavelet, Wiener

__all__ = [
    "BM3D",
    "Bilateral",
    "DRUNet",
    "Denoiser",
    "Diffusion",
    "DnCNN",
    "Flax",
    "Lipschitz",
    "NonLocalMeans",
    "NumPy",
    "Posterior",
    "Score",
    "Shrinkage",
    "SoftThreshold",
    "TotalVariation",
    "Tweedie",
    "UNet",
    "Wavelet",
    "Wiener",
    "as_denoiser",
    "lipschitz_constant",
    "pretrained",
]
