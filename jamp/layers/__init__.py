"""The stages of a generative prior."""

from jamp._numerics.messages import Belief
from jamp.layers._base import Layer
from jamp.layers._convert import of_network
from jamp.layers._elementwise import Elementwise, LeakyReLU, ReLU
from jamp.layers._linear import Linear

__all__ = ["Belief", "Elementwise", "Layer", "LeakyReLU", "Linear", "ReLU", "of_network"]
