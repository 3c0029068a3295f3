"""Unfolded networks, and training and saving any model."""

from jamp.learn._files import load, save
from jamp.learn._fit import TrainingError, fit
from jamp.learn._leaves import Fraction, Frozen, Positive, constrain, freeze, trainable, unwrap
from jamp.learn._losses import log_error
from jamp.learn._unfolded import LAMP, LISTA, LVAMP

__all__ = [
    "LAMP",
    "LISTA",
    "LVAMP",
    "Fraction",
    "Frozen",
    "Positive",
    "TrainingError",
    "constrain",
    "fit",
    "freeze",
    "load",
    "log_error",
    "save",
    "trainable",
    "unwrap",
]
