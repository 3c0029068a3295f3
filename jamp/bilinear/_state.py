"""What BiG-AMP carries from step to step."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float, Inexact

from jamp._numerics.types import Count, Flag, LikeZ, RealLikeZ, Scalar
from jamp._parameters import Values

ALIGN_EVERY = 10  # steps


class Factor(NamedTuple):
    """Its prior sees r = factor + N(0, r_var), and gives `mean` and `var`."""

    mean: Inexact[Array, "rows columns"]
    var: Float[Array, "rows columns"]
    mean_bar: Inexact[Array, "rows columns"]  # the mean, damped as s is
    r_var: Float[Array, "rows columns"]
    learned: Values


class BiGAMPState(NamedTuple):
    """Arrays like z have a value for each entry of Y that is stored."""

    left: Factor
    right: Factor
    z: LikeZ  # the product of the means
    s: LikeZ  # the likelihood's score
    s_var: RealLikeZ  # and its curvature
    learned: Values  # of the likelihood
    error: Scalar  # the mean of p_var
    aligned_error: Scalar  # that, when the factors were last aligned
    in_transit: Flag  # the run must go on, even if z stands still
    t: Count
