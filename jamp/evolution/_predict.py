"""`state_evolution`: from a user's description of a problem to its predicted errors."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import likelihoods
from jamp._engine import Status, run, schedule_length
from jamp._numerics.arrays import abs2
from jamp._numerics.batching import is_traced, replace_if
from jamp._numerics.convert import as_count, as_numbers
from jamp._parameters import rescale
from jamp.ensembles import IID, Spectrum
from jamp.evolution._describe import describe
from jamp.evolution._recursion import Model, Recursion
from jamp.operators import as_operator
from jamp.priors._mixture import Mixture
from jamp.solvers import AMP, GAMP, VAMP

_STEPS_TO_FIXED_POINT = 4096


class Evolution(NamedTuple):
    """Predicted errors, per entry of x."""

    mse: Array
    """E|x - estimate|^2 at each step, the first after one denoising."""
    overlap: Array
    """E[conj(x) estimate] at each step."""
    fixed_point: Array
    """The limit of `mse`, however many steps were asked for."""


def state_evolution(
    A: Any, prior: Any, likelihood: Any, solver: Any = None, *, steps: int = 30, init: Any = None
) -> Evolution:
    """Predict the error of an undamped solver whose prior and likelihood are the true ones.

    Args:
        A: A matrix or operator, `ensembles.IID` or `ensembles.Spectrum`. x is complex if A is.
        prior: A Gaussian, Bernoulli-Gaussian or Gaussian-mixture prior, with every parameter given.
        likelihood: `likelihoods.Gaussian`, with its `noise_var` given.
        solver: `AMP()`, `GAMP()` or `VAMP()`; by default GAMP if A passes for iid, else VAMP.
        steps: How many steps to list.
        init: The error to start from, instead of the prior's variance.

    AMP and GAMP refuse an A that is far from iid; inside `jit` the result is then NaN.
    Bayati and Montanari, The dynamics of message passing on dense graphs, 2011.

    >>> import jamp
    >>> prior, noise = jamp.priors.BernoulliGaussian(0.1, var=1.0), jamp.likelihoods.Gaussian(2e-4)
    >>> f"{state_evolution(jamp.ensembles.IID(500, 1000), prior, noise).fixed_point:.2e}"
    '3.16e-05'
    """
    _check_model(prior, likelihood, solver)
    A = A if isinstance(A, IID | Spectrum) else as_operator(A)
    if init is not None:
        init = as_numbers(init, "init")
        if init.ndim or not (is_traced(init) or 0 <= init < np.inf):
            raise ValueError(f"init must be one mean squared error, at least 0; not {init}")
    predict = functools.partial(_predict, A, prior, likelihood, as_count(steps, "steps"), init)

    evolution, applies = predict(GAMP() if solver is None else solver)
    if solver is None:
        return replace_if(~applies, lambda: predict(VAMP())[0], evolution)
    if not (is_traced(applies) or applies):
        raise ValueError(
            f"A is far from iid, so {type(solver).__name__}'s state evolution does not hold for "
            "it: use solver=jamp.VAMP()"
        )
    return evolution


def _check_model(prior: Any, likelihood: Any, solver: Any) -> None:
    if not isinstance(prior, Mixture) or prior.couples_columns:
        raise TypeError("prior must be priors.Gaussian, BernoulliGaussian or GaussianMixture")
    if not isinstance(likelihood, likelihoods.Gaussian):
        raise TypeError("likelihood must be likelihoods.Gaussian")
    if not (solver is None or isinstance(solver, AMP | GAMP | VAMP)):
        raise TypeError(f"solver must be jamp.AMP(), jamp.GAMP() or jamp.VAMP(), not {solver!r}")
    if schedule_length(solver) is not None:
        raise ValueError("state evolution describes undamped steps: give a solver without PerStep")
    for model in (prior, likelihood):
        for name, spec in model.specs().items():
            if model.given(name).ndim > spec.component_axes:
                raise ValueError(f"{model.label(name)} must be the same for every entry")


@eqx.filter_jit
def _predict(
    A: Any, prior: Mixture, likelihood: Any, steps: int, init: Any, solver: Any
) -> tuple[Evolution, Array]:
    """The prediction, and whether the solver's theory applies to A."""
    is_complex = A.is_complex and not getattr(A, "expects_real", False)
    dtype = jax.dtypes.canonicalize_dtype(complex if is_complex else float)
    valid = prior.is_valid() & likelihood.is_valid()
    mean, var = prior.moments(dtype)
    unit = jax.lax.stop_gradient(jnp.sqrt(var + abs2(mean)))
    mixing, gain, applies = describe(A, solver, prior, likelihood, dtype)

    noise_var = rescale(likelihood.value("noise_var", dtype), 1 / (gain * unit), 2)
    start, prior_var = (rescale(v, 1 / unit, 2) for v in (var if init is None else init, var))
    start = jnp.maximum(start, jnp.finfo(dtype).eps ** 4)
    model = Model(mixing, prior.rescaled(1 / unit), prior_var, noise_var, start, is_complex)
    result = run(
        Recursion(),
        model,
        Recursion().init(model),
        steps=max(steps, _STEPS_TO_FIXED_POINT),
        tol=100 * float(jnp.finfo(dtype).eps),
        record=lambda state: state.mse,
        enabled=valid & applies,
    )
    sound = valid & applies & (result.status != int(Status.DIVERGED))
    mse = jnp.where(sound, rescale(result.history, unit, 2), jnp.nan)
    return Evolution(mse[:steps], var + abs2(mean) - mse[:steps], mse[-1]), applies
