"""`factorize`: it checks the arguments, runs BiG-AMP, and raises or warns if that failed."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jamp import priors
from jamp._engine import ConvergenceWarning, SolveError, Status, schedule_length
from jamp._numerics.batching import is_traced
from jamp._numerics.convert import as_count, as_key, replaced
from jamp._numerics.types import Scalar
from jamp._parameters import NON_NEGATIVE
from jamp._parameters.columns import check_parameter_shapes
from jamp.bilinear._bigamp import BiGAMP
from jamp.bilinear._entries import SparseEntries, as_entries
from jamp.bilinear._fit import Settings, factorization
from jamp.bilinear._problem import Request, make_request
from jamp.bilinear._rank import at_chosen_rank
from jamp.bilinear._result import Factorization
from jamp.likelihoods import Likelihood
from jamp.likelihoods._convert import as_likelihood

DEFAULT_STEPS = 2500
_DICTIONARY_STARTS = 3  # about one in five finds wrong atoms


def factorize(
    Y: Any,
    rank: int | None = None,
    *,
    left: priors.Prior | None = None,
    right: priors.Prior | None = None,
    likelihood: Likelihood | None = None,
    offsets: bool = True,
    key: Array | None = None,
    solver: BiGAMP | None = None,
    restarts: int | None = None,
    steps: int | None = None,
    tol: float | Scalar = 1e-4,
) -> Factorization:
    """Estimate both factors of Y ~ likelihood(left @ right), real or complex.

    Args:
        Y: A matrix with NaN or a mask where it is not observed; or a scipy.sparse matrix that
            lists what is, for which time and memory follow the listed entries.
        rank: By default it is chosen from the data. For a dictionary, the number of atoms.
        left: The prior of the left factor, of shape (rows, rank). By default Gaussian.
        right: That of the right one. By default Gaussian, with a learned variance for each
            component. A sparse one makes `left` a dictionary.
        likelihood: By default Gaussian noise of a learned variance. `GaussianMixture()` allows
            for outliers, and `Probit()` for signs.
        offsets: Under the default priors, add an offset for each row and each column, and with a
            learned noise let each column have its own units. False fits `left @ right` alone.
        key: For the random start.
        solver: By default `BiGAMP()`.
        restarts: How many starts to run side by side. The one that predicts Y best is kept.
            By default 3 for a dictionary, and otherwise 1.
        steps: A cap on the steps of a fit.
        tol: Stop once a step would change the product by 100 `tol` of its error.

    It fails as `solve` does. docs/bilinear.md says what the data leave open.

    >>> Y = np.outer(np.arange(1.0, 31), np.cos(np.arange(20)))
    >>> found = factorize(np.where(np.eye(30, 20), np.nan, Y))
    >>> found.rank, bool(abs(found.product - Y).max() < 0.01)
    (1, True)
    """
    if not (solver is None or isinstance(solver, BiGAMP)):
        raise TypeError(f"solver must be jamp.BiGAMP(), not {solver!r}")
    for name, prior in (("left", left), ("right", right)):
        if not (prior is None or isinstance(prior, priors.Prior)):
            raise TypeError(f"{name} must be a prior such as priors.Gaussian(), not {prior!r}")
    request = make_request(as_entries(Y), left, right, as_likelihood(likelihood), offsets)
    starts = _DICTIONARY_STARTS if request.is_dictionary else 1
    settings = Settings(
        BiGAMP() if solver is None else solver,
        DEFAULT_STEPS if steps is None else as_count(steps, "steps"),
        NON_NEGATIVE.checked(tol, "tol"),
        starts if restarts is None else as_count(restarts, "restarts"),
        jax.random.key(0) if key is None else as_key(key),
    )
    if schedule_length((request, settings)):
        raise TypeError("factorize takes no PerStep")
    rank = None if rank is None else as_count(rank, "rank")
    _check_models(request, rank)
    if not is_traced(request.entries):
        _check_data(request)
    if rank is None:
        result = at_chosen_rank(request, settings)
    else:
        _check_rank(request, rank)
        result = factorization(request, rank, jnp.int32(rank), settings)

    if is_traced(result.status):
        return result
    if (status := Status(int(result.status))) is Status.INVALID_INPUT:
        raise ValueError(f"a parameter is outside its range in {request.entries.values.dtype}")
    if status is Status.DIVERGED:
        raise SolveError(result.message)
    if status is Status.MAX_STEPS and steps is None and tol > 0:
        warnings.warn(result.message, ConvergenceWarning, stacklevel=2)
    return replaced(result, rank=int(result.rank))


def _check_models(request: Request, rank: int | None) -> None:
    entries, dtype = request.entries, request.entries.values.dtype
    request.likelihood.check(entries.values, dtype)
    check_parameter_shapes(
        request.likelihood, () if isinstance(entries, SparseEntries) else entries.shape, ()
    )
    for prior, shape in (
        (request.left, (entries.shape[0], rank or 1)),
        (request.right, (rank or 1, entries.shape[1])),
    ):
        prior.check(dtype)
        if (
            rank is None
            and prior is request.right
            and np.shape(getattr(prior, "var", 0))[-2:-1] > (1,)
        ):
            raise ValueError("right has a variance for each component, so give rank as well")
        check_parameter_shapes(prior, shape, ())
    if rank is None and request.is_dictionary:
        raise ValueError("with a sparse factor, give rank: the number of atoms in the dictionary")


def _check_data(request: Request) -> None:
    values, mask = request.entries.values, request.entries.mask
    if not np.any(mask):
        raise ValueError("Y has no observed entry: NaN and masks mark the missing ones")
    if not np.all(np.isfinite(values)):
        raise ValueError(f"Y holds infinity, or numbers too large for {values.dtype}")
    wrong = request.likelihood.out_of_range(jnp.where(mask, values, jnp.nan))
    if not is_traced(wrong) and np.any(wrong):
        raise ValueError(
            f"Y holds {np.real_if_close(np.asarray(values)[np.asarray(wrong)][0]):g}, but "
            f"{type(request.likelihood).__name__} takes {request.likelihood.expects}"
        )


def _check_rank(request: Request, rank: int) -> None:
    extent, (m, n) = request.entries.extent(), request.entries.shape
    rows, columns, count = (m, n, m * n) if is_traced(extent) else map(int, extent)
    unknowns = rank * (min(rows, columns) if request.is_dictionary else rows + columns - rank)
    if unknowns > count or (rank > min(rows, columns) and not request.is_dictionary):
        raise ValueError(
            f"rank {rank} is too large: {count} observed entries, in {rows} rows and {columns} "
            "columns, cannot determine that many components. Lower rank, or leave it out"
        )
