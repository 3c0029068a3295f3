"""`solve`."""

import warnings
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jamp._engine import ConvergenceWarning, SolveError, Status, schedule_length
from jamp._numerics.arrays import real_dtype
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_count, as_numbers, replaced
from jamp._numerics.devices import compiled, on_host
from jamp._parameters.columns import across_columns
from jamp._parameters.models import filled, unscheduled
from jamp._solve.attempt import Save, Settings
from jamp._solve.auto import run_solvers, solver_for_prior
from jamp._solve.inputs import Request, make_request
from jamp._solve.solution import Solution
from jamp._solve.validity import why_invalid
from jamp.operators._matrices import as_sparse
from jamp.operators._suitability import is_blur
from jamp.priors import Generative
from jamp.solvers import MLVAMP, Gibbs, RelaxedBP, Solver
from jamp.solvers.pnp._base import PlugAndPlay

_SAVEABLE = ("x", "x_var", "r", "r_var")
DEFAULT_STEPS = 900
DEFAULT_TOL = 1e-4


def solve(
    A: Any,
    y: Any,
    prior: Any = None,
    likelihood: Any = None,
    solver: Solver | None = None,
    *,
    mask: Any = None,
    dtype: Any = None,
    steps: int | None = None,
    tol: Any = None,
    key: Array | None = None,
    init: Any = None,
    save: Save = None,
    gradient: str = "unroll",
    progress: bool = False,
) -> Solution:
    """Estimate x from measurements of A x: y ~ likelihood(A x), with x ~ prior.

    Args:
        A: A matrix of shape (M, N), a scipy.sparse matrix, or an operator.
        y: The measurements, in A's output shape. One more last axis holds separate problems.
        prior: A prior, a denoiser, or a function `(r, var) -> x`. By default a learned spike plus
            Gaussian mixture. Parameters left out are learned.
        likelihood: By default Gaussian noise of a learned variance.
        solver: By default GAMP where A allows it, and VAMP where not. For an image denoiser,
            HQS or ADMM, unless A mixes the pixels.
        mask: True for each measurement to use. A masked array as `y` does the same.
        dtype: `float` or `complex`, for x. By default complex if A or y is.
        steps: A cap on the steps; with `PerStep`, by default its length.
        tol: Stop once a step would change x by less than this fraction. 0 runs all steps.
        key: For the probes of a denoiser that has no exact posterior, and for a solver's draws.
        init: A `Solution` to resume, or an estimate of x to start from.
        save: A function of each step's x, whose results become `history`; or a tuple of names to
            keep, from "x", "x_var", "r" and "r_var".
        gradient: "unroll" differentiates the steps taken. "implicit" differentiates the fixed
            point, in memory that does not grow with the steps; `history` is then a constant.
        progress: Show a progress bar.

    Outside `jit` and `vmap`, data that is not finite raises `ValueError` and a run that diverges
    raises `SolveError`. Inside, that instance gets a NaN `x` and a `status`.

    >>> import jamp, jax
    >>> A = jamp.ensembles.IID(200, 400).sample(jax.random.key(0))
    >>> x = jamp.priors.BernoulliGaussian(0.1, var=1.0).sample(jax.random.key(1), (400,))
    >>> bool(abs(solve(A, A @ x).x - x).max() < 1e-3)
    True
    """
    if not isinstance(solver, Solver | None):
        raise TypeError(f"solver must be an instance such as jamp.GAMP(), not {solver!r}")
    if gradient not in ("unroll", "implicit"):
        raise ValueError(f'gradient must be "unroll" or "implicit", not {gradient!r}')
    A = as_sparse(A) if isinstance(solver, RelaxedBP) else A
    is_coupled = solver is not None and solver.couples_columns
    request = make_request(
        A, y, prior, likelihood, mask=mask, dtype=dtype, key=key, init=init, is_coupled=is_coupled
    )
    solver = solver_for_prior(request) if solver is None else solver
    steps, prior = None if steps is None else as_count(steps, "steps"), request.prior
    if isinstance(solver, PlugAndPlay):
        is_deblurring = is_blur(request.A) and request.is_white and request.mask is None
        solver = solver.planned(prior, steps, is_deblurring)
    if isinstance(solver, Gibbs):
        solver = solver.planned(request.A, prior, request.likelihood, request.x_dtype, steps)
    if isinstance(prior, Generative) and prior.learned and not isinstance(solver, MLVAMP):
        raise TypeError("only MLVAMP learns a Generative's latent prior: give all its parameters")
    settings = _settings(request, solver, steps, tol, save, progress, gradient == "implicit")

    # Outside a trace, a fallback compiles only if it is needed. Inside one, all compile as one.
    run = _run_as_one if is_traced((request, solver, settings)) else run_solvers
    solution = run(solver, request, settings)
    if not is_traced(solution.status):
        _report(Status(int(np.max(on_host(solution.status)))), request, settings)
    return _with_models(solution, request)


_run_compiled = compiled(run_solvers)


def _run_as_one(*arguments: PyTree) -> Solution:
    # Copies, since JAX remembers a NumPy constant's precision even after x64 is switched.
    return _run_compiled(
        *jax.tree.map(lambda v: v.copy() if type(v) is np.ndarray else v, arguments)
    )


def _settings(
    request: Request,
    solver: Solver | None,
    steps: int | None,
    tol: Any,
    save: Any,
    progress: bool,
    implicit: bool,
) -> Settings:
    scheduled = schedule_length((solver, request.prior, request.likelihood))
    scheduled = scheduled or (solver.length if isinstance(solver, PlugAndPlay | Gibbs) else None)
    if implicit and scheduled:
        raise ValueError(
            'gradient="implicit" needs a fixed point, and a run with PerStep or a falling schedule '
            'has none: use gradient="unroll", or a solver with schedule="constant"'
        )
    cap = scheduled or DEFAULT_STEPS if steps is None else steps
    resumes = request.start.checkpoint is not None
    if scheduled is not None and (cap > scheduled or (resumes and cap < scheduled)):
        raise ValueError(
            f"steps is {cap}, but PerStep has {scheduled} values. Each call reads them from the "
            "first, so give a resumed run exactly the values that remain"
        )
    if tol is None:  # a minimiser has no error bars that would hide the rest of its way
        tol = DEFAULT_TOL / (10 if unscheduled(request.prior).is_proximal else 1) * (not scheduled)
    tol = as_numbers(tol, "tol")
    if tol.ndim or np.iscomplexobj(tol) or not (is_traced(tol) or 0 <= tol < np.inf):
        raise ValueError(f"tol must be one number, at least 0; not {tol}")
    is_names = isinstance(save, tuple) and all(name in _SAVEABLE for name in save)
    if not (save is None or callable(save) or is_names):
        raise TypeError(f"save must be a function of x, or names from {_SAVEABLE}; not {save!r}")
    must_settle = steps is None and not scheduled and (is_traced(tol) or bool(tol > 0))
    return Settings(
        cap, tol.astype(real_dtype(request.y.dtype)), save, bool(progress), must_settle, implicit
    )


def _report(status: Status, request: Request, settings: Settings) -> None:
    if status is Status.INVALID_INPUT:
        raise ValueError(why_invalid(request))
    if status is Status.DIVERGED:
        raise SolveError(status.message + unscheduled(request.prior).advice)
    if status in (Status.UNRELIABLE, Status.OSCILLATING) or (
        status is Status.MAX_STEPS and settings.must_settle
    ):
        warnings.warn(status.message, ConvergenceWarning, stacklevel=3)


def _with_models(solution: Solution, request: Request) -> Solution:
    """Turn the learned values that `attempt` left into a prior and a likelihood."""
    prior, likelihood, A = solution.prior, solution.likelihood, request.A
    if request.columns:
        likelihood = across_columns(request.likelihood, likelihood, A.output_shape)
    if request.columns and not request.coupled:
        prior = across_columns(request.prior, prior, A.input_shape)
    return replaced(
        solution,
        prior=filled(request.prior, prior),
        likelihood=filled(request.likelihood, likelihood),
    )
