"""What `solve` returns."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jax import Array

from jamp._engine import Status
from jamp._numerics.devices import on_host
from jamp.layers import Belief
from jamp.solvers._messages import Messages
from jamp.solvers._problem import Units


class History(NamedTuple):
    """One value a step: the distance from a fixed point, mean(var), and the next step size."""

    residual: Array
    mse: Array
    damping: Array


class DenoiserInput(NamedTuple):
    """Given as `save`, it makes the history one of these."""

    r: Array
    r_var: Array


class Checkpoint(NamedTuple):
    """What resuming needs."""

    messages: Messages
    units: Units


class Solution(eqx.Module):
    """The estimate, how wrong it is, what was learned, and how the run went.

    With several columns in y, every array has one more, last axis.
    """

    x: Array
    """The posterior mean; NaN if the run failed."""
    var: Array | None
    """The posterior variance of each entry. Its sum estimates |x - truth|^2. The splitting solvers
    have none."""
    z: Array
    """A x, also for measurements that a mask left out."""
    r: Array
    """The denoiser's last input, which is the truth plus noise of variance `r_var`."""
    r_var: Array
    support: Array | None
    """The probability that each entry is not zero, under a sparse prior."""
    latent: Array | None
    """The posterior mean of a generative prior's code."""
    latent_var: Array | None
    layers: tuple[Belief, ...] | None
    """The posterior `mean` and `var` of the output of each of its layers."""
    prior: Any
    """The prior, with learned parameters now fixed."""
    likelihood: Any
    status: Array
    """A value of `jamp.Status`."""
    steps: Array
    """The steps that this call's final solver took."""
    history: Any
    """A `History`, or what `save` returned; one entry up to the cap, repeating after the end."""
    used_vamp: Array
    """Whether VAMP made the estimate, which shows what the default chose."""
    checkpoint: Checkpoint = eqx.field(repr=False)

    @property
    def converged(self) -> Array:
        return self.status == int(Status.CONVERGED)

    @property
    def message(self) -> str:
        """The status in words, with advice; the worst one if there are several."""
        return Status(int(np.max(on_host(self.status)))).message
