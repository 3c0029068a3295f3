"""Unfolded networks, losses, and training and saving any model."""

from jamp.learn._denoising import SURE, Noise2Noise, Noise2Void, ScoreMatching, Supervised
from jamp.learn._files import load, save
from jamp.learn._fit import TrainingError, fit
from jamp.learn._leaves import Fraction, Frozen, Positive, constrain, freeze, trainable, unwrap
from jamp.learn._losses import layer_sure, log_error
from jamp.learn._model_based import MatchedFilter, MoDL
from jamp.learn._stein import Choice, pick_strength, sure
from jamp.learn._unfolded import LAMP, LDAMP, LISTA, LVAMP

__all__ = [
    "LAMP",
    "LDAMP",
    "LISTA",
    "LVAMP",
    "SURE",
    "Choice",
    "Fraction",
    "Frozen",
    "MatchedFilter",
    "MoDL",
    "Noise2Noise",
    "Noise2Void",
    "Positive",
    "ScoreMatching",
    "Supervised",
    "TrainingError",
    "constrain",
    "fit",
    "freeze",
    "layer_sure",
    "load",
    "log_error",
    "pick_strength",
    "save",
    "sure",
    "trainable",
    "unwrap",
]
