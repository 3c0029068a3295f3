"""What `solve` returns."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from jamp._engine import Status
from jamp._numerics.devices import on_host
from jamp._numerics.messages import Belief
from jamp._numerics.types import Count, Flag, LikeX, LikeZ, RealLikeX, RealLikeZ, Scalar
from jamp._parameters.models import Units
from jamp.solvers._progress import Control


class History(NamedTuple):
    """One value a step: the distance from a fixed point, mean(var), and the damping."""

    residual: Float[Array, " steps"]
    mse: Float[Array, " steps"]
    damping: Float[Array, " steps"]


class Checkpoint(NamedTuple):
    """What resuming needs."""

    states: dict[str, PyTree]  # by the name of their class
    control: Control
    units: Units
    crosstalk: Scalar  # between entries of x, if the default measured it


class Solution(eqx.Module):
    """The estimate, how wrong it is, what was learned, and how the run went.

    With several columns in y, every array has one more, last axis.
    """

    x: LikeX
    """The posterior mean; NaN if the run failed."""
    var: RealLikeX | None
    """The posterior variance of each entry. Its sum estimates |x - truth|^2. The splitting solvers
    have none."""
    z: LikeZ
    """A x, also for measurements that a mask left out."""
    z_var: RealLikeZ | None
    """The posterior variance of each entry of z, if there is one of x."""
    r: LikeX
    """The denoiser's last input, which is the truth plus noise of variance `r_var`."""
    r_var: RealLikeX
    support: RealLikeX | None
    """The probability that each entry is not zero, under a sparse prior."""
    latent: Array | None
    """The posterior mean of a generative prior's code."""
    latent_var: Array | None
    layers: tuple[Belief, ...] | None
    """The posterior `mean` and `var` of the output of each of its layers."""
    prior: Any
    """The prior, of the class that was given, with learned parameters now fixed."""
    likelihood: Any
    status: Count
    """A value of `jamp.Status`."""
    steps: Count
    """The steps that this call's final solver took."""
    history: PyTree
    """A `History`, or what `save` returned; one entry up to the cap, repeating after the end."""
    used_vamp: Flag
    """Whether VAMP made the estimate."""
    solver_index: Count = eqx.field(repr=False)
    solver_names: tuple[str, ...] = eqx.field(static=True, repr=False)
    checkpoint: Checkpoint = eqx.field(repr=False)

    @property
    def solver(self) -> Any:
        """The name of the solver that made the estimate; for several problems, an array."""
        names = np.array(self.solver_names)[on_host(self.solver_index)]
        return str(names) if names.ndim == 0 else names

    @property
    def converged(self) -> Flag:
        return self.status == int(Status.CONVERGED)

    @property
    def message(self) -> str:
        """The status in words, with advice; the worst one if there are several."""
        return Status(int(np.max(on_host(self.status)))).message
