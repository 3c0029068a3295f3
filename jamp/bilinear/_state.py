"""The state of BiG-AMP."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float, Inexact

from jamp._numerics.types import Count, Flag, LikeZ, RealLikeZ, Scalar
from jamp._parameters import Values

ALIGN_EVERY = 10  # steps


class Factor(NamedTuple):
    """The state of one factor. `mean` and `var` are g_in of r = factor + N(0, r_var)."""

    mean: Inexact[Array, "rows columns"]
    var: Float[Array, "rows columns"]
    mean_bar: Inexact[Array, "rows columns"]  # the mean, damped as s is
    r_var: Float[Array, "rows columns"]
    learned: Values  # of its prior


class Offsets(NamedTuple):
    rows: Factor  # one column
    columns: Factor  # one row
    is_settled: Flag  # whether they are needed beside the factors


class Noise(NamedTuple):
    learned: Values  # of the likelihood
    levels: Float[Array, "1 columns"] | None  # of each column's variance, over the likelihood's


class BiGAMPState(NamedTuple):
    """Arrays like z have a value for each entry of Y that is stored."""

    left: Factor
    right: Factor
    offsets: Offsets | None
    z: LikeZ  # the product of the means, offsets included
    s: LikeZ  # g_out
    s_var: RealLikeZ  # -dg_out/dp
    noise: Noise
    error: Scalar  # the mean of p_var
    aligned_error: Scalar  # that, when the factors were last aligned
    in_transit: Flag  # the run must go on, even if z stands still
    t: Count
