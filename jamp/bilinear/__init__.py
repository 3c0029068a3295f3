"""Bilinear problems: matrix factorisation by BiG-AMP, and blind calibration by VAMP."""

from jamp.bilinear._bigamp import BiGAMP
from jamp.bilinear._calibrate import Calibration, calibrate
from jamp.bilinear._factorize import factorize
from jamp.bilinear._result import Factorization

__all__ = ["BiGAMP", "Calibration", "Factorization", "calibrate", "factorize"]
