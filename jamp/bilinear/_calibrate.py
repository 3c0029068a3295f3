"""Blind calibration: Y = diag(gains) A X + noise."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import priors
from jamp._engine import Status
from jamp._numerics.arrays import Shape, abs2, broadcasts_to, times
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_floating, replaced
from jamp._numerics.types import Flag
from jamp._parameters import Learn, rescale_values
from jamp._parameters.models import filled
from jamp._solve import Solution, solve
from jamp.bilinear._gains import Calibrating, CalibrationState
from jamp.likelihoods import Likelihood
from jamp.operators import Diagonal, as_operator

_FIRST_GAINS_VAR = 0.25


class Calibration(eqx.Module):
    """The result of `calibrate`: the gains' posterior and prior, and the `Solution` for X."""

    gains: Array
    gains_var: Array
    gains_prior: priors.Prior
    solution: Solution

    x = property(lambda self: self.solution.x)
    var = property(lambda self: self.solution.var)
    prior = property(lambda self: self.solution.prior)
    likelihood = property(lambda self: self.solution.likelihood)
    status = property(lambda self: self.solution.status)
    converged = property(lambda self: self.solution.converged)
    steps = property(lambda self: self.solution.steps)
    message = property(lambda self: self.solution.message)


def calibrate(
    A: Any,
    Y: Any,
    prior: Any = None,
    *,
    gains: Any = None,
    likelihood: Likelihood | None = None,
    key: Array | None = None,
    **options: Any,
) -> Calibration:
    """Estimate X and each sensor's gain from Y ~ likelihood(diag(gains) A X).

    Args:
        A: The nominal array, as in `solve`.
        Y: One column for each snapshot. The gains show only in what snapshots share.
        prior: Of X, as in `solve`. It must be sparse or otherwise narrow, unless A is tall.
        gains: Their prior, or an array of rough values. By default they lie around 1, with a
            learned variance. That mean also settles the factor that gains and X can trade.
        likelihood: As in `solve`, as are `key` and `options` such as `mask` and `steps`.

    >>> import jamp
    >>> A = jamp.ensembles.IID(40, 10).sample(jax.random.key(0))
    >>> true = jnp.linspace(0.7, 1.3, 40)
    >>> Y = true[:, None] * (A @ jax.random.normal(jax.random.key(1), (10, 8)))
    >>> bool(jamp.ambiguity.error_up_to_scale(calibrate(A, Y).gains, true) < 1e-4)
    True
    """
    A = as_operator(A)
    if np.ndim(Y) != len(A.output_shape) + 1 or np.shape(Y)[-1] < 2:
        raise ValueError(
            f"Y has shape {np.shape(Y)}, but needs {A.output_shape} and a last axis of at least 2 "
            "snapshots: any one is explained by the gains alone"
        )
    unit, law = _in_units(gains, A.output_shape)
    nominal = A if gains is None else Diagonal(jnp.broadcast_to(unit, A.output_shape)) @ A
    solution = solve(nominal, Y, prior, likelihood, Calibrating(law), key=key, **options)
    is_one_scene = _shows_one_scene(solution)
    if not is_traced(is_one_scene) and is_one_scene:
        raise ValueError("the snapshots in Y all show one scene, which the gains alone can explain")
    status = jnp.where(
        is_one_scene, jnp.maximum(solution.status, int(Status.UNRELIABLE)), solution.status
    )

    state = solution.checkpoint.states[CalibrationState.__name__]
    belief, learned = jax.tree.map(lambda v: v[..., 0], (state.gains, state.learned))
    found, var = (jnp.where(jnp.isnan(solution.x).any(), jnp.nan, v) for v in belief)
    if isinstance(gains, priors.Prior):
        law = filled(gains, rescale_values(law, learned, unit.astype(var.dtype)))
    else:
        law = priors.Gaussian().with_values(
            {"mean": unit, "var": times(abs2(unit), learned["var"])}
        )
    return Calibration(
        times(unit, found), times(abs2(unit), var), law, replaced(solution, status=status)
    )


def _in_units(gains: Any, shape: Shape) -> tuple[Array, priors.Prior]:
    """The gains' typical values, and the prior of their ratio to those."""
    if not isinstance(gains, priors.Prior):
        rough = as_floating(1.0 if gains is None else gains, "gains, unless it is a prior,")
        if not broadcasts_to(rough.shape, shape):
            raise ValueError(f"gains has shape {rough.shape}, but A gives {shape}")
        return rough, priors.Gaussian(1.0, Learn(_FIRST_GAINS_VAR))
    size = jax.lax.stop_gradient(gains.typical_size(*gains.specs()))
    unit = jnp.where(size > 0, size, 1)
    return unit, gains.rescaled(1 / unit)


def _shows_one_scene(solution: Solution) -> Flag:
    """Whether X has rank one, up to its own error: then the gains alone can explain it."""
    assert solution.var is not None
    x = jax.lax.stop_gradient(jnp.nan_to_num(solution.x)).reshape(-1, solution.x.shape[-1])
    powers = jnp.linalg.svd(x, compute_uv=False) ** 2
    rest, error = jnp.sum(powers[1:]), jnp.sum(solution.var)
    return (rest < 3 * error + 1e-10 * powers[0]) & (rest < 0.1 * powers[0])
