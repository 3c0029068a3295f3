"""`state_evolution`: from a user's description of a problem to its predicted errors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from jamp._engine import Run, Status, at_step, run, schedule_length
from jamp._numerics.arrays import rescale
from jamp._numerics.batching import is_traced, replace_if
from jamp._numerics.convert import as_count, as_numbers, replaced
from jamp._numerics.devices import compiled
from jamp._numerics.types import Flag, Scalar
from jamp._parameters.models import learned
from jamp.ensembles import IID, Spectrum
from jamp.evolution._describe import Matrix, SolverWithTheory
from jamp.evolution._normalize import normalize
from jamp.evolution._recursion import Model, Recursion, State
from jamp.evolution._specification import Specification, make_specification
from jamp.operators import as_operator
from jamp.priors import Generative
from jamp.solvers import AMP, GAMP, MLVAMP, VAMP

_STEPS_TO_FIXED_POINT = 4096
_STEPS_BY_SAMPLING = 64
_LANES = 1  # runs near a threshold take a hundred times as long as the rest


class Evolution(NamedTuple):
    """The errors that `state_evolution` predicts, per entry of x."""

    mse: Float[Array, " steps"]
    """E|x - estimate|^2 at each step, the first after one denoising."""
    overlap: Float[Array, " steps"]
    """Re E[conj(x) estimate] at each step."""
    fixed_point: Scalar
    """The limit of `mse`, however many steps were asked for."""
    free_energy: Scalar | None
    """The replica value of -E log p(y) / N there; None unless the model is the true one. Of two
    fixed points, the one with less has the least error that any method can reach."""
    layers: Float[Array, "steps layers"] | None = None
    """Under a generative prior, `mse` for its code and each layer's output, along a last axis."""


def state_evolution(
    A: Any,
    prior: Any,
    likelihood: Any,
    solver: AMP | GAMP | VAMP | MLVAMP | None = None,
    *,
    steps: int | None = None,
    truth: Any = None,
    init: Any = None,
    optimal: bool = False,
    columns: int | None = None,
) -> Evolution:
    """Predict the error of an undamped solver, in the limit of a large problem.

    Args:
        A: A matrix or operator, `ensembles.IID` or `ensembles.Spectrum`. x is complex if A is.
        prior: What `solve` would get: a prior, a denoiser or None.
        likelihood: Likewise.
        solver: `AMP()`, `GAMP()` or `VAMP()`; by default GAMP if A passes for iid, else VAMP.
        steps: How many steps to list: 30, or the length of a `PerStep`.
        truth: `(prior, likelihood)` of the data, if the solver's model is wrong, learned or a
            denoiser. An example of x may stand for the prior.
        init: The error to start from, instead of the prior's variance.
        optimal: Start on the branch whose fixed point is the least error of any method.
        columns: How many columns of y a prior such as `GroupSparse` couples.

    AMP and GAMP refuse an A that is far from iid; inside `jit` the result is then NaN.

    >>> import jamp
    >>> prior, noise = jamp.priors.BernoulliGaussian(0.1, var=1.0), jamp.likelihoods.Gaussian(2e-4)
    >>> f"{state_evolution(jamp.ensembles.IID(500, 1000), prior, noise).fixed_point:.2e}"
    '3.16e-05'
    """
    solver = solver.vamp if isinstance(solver, MLVAMP) else solver
    _check_solver(solver)
    A = A if isinstance(A, IID | Spectrum) else as_operator(A)
    spec = make_specification(
        A,
        prior,
        likelihood,
        truth,
        () if columns is None else (as_count(columns, "columns"),),
        optimal,
    )
    scheduled = schedule_length(spec)
    steps = scheduled or 30 if steps is None else as_count(steps, "steps")
    if scheduled and steps > scheduled:
        raise ValueError(f"steps is {steps}, but PerStep has {scheduled} values")
    if init is not None:
        init = as_numbers(init, "init")
        if optimal or init.ndim or not (is_traced(init) or 0 <= init < np.inf):
            raise ValueError(
                f"init must be one mean squared error, at least 0, and not go with optimal: {init}"
            )

    def predict(solver: SolverWithTheory) -> tuple[Evolution, Flag]:
        return _predict(A, spec, solver, steps, init, bool(optimal))

    is_layered = isinstance(spec.true_x, Generative)
    solver = VAMP() if solver is None and is_layered else solver
    evolution, applies = predict(GAMP() if solver is None else solver)
    if solver is None and not isinstance(A, IID):
        evolution = replace_if(~applies, lambda: predict(VAMP())[0], evolution)
    elif not (is_traced(applies) or applies or isinstance(solver, VAMP)):
        raise ValueError(
            f"A is far from iid, so {type(solver).__name__}'s state evolution does not hold for "
            "it: use solver=jamp.VAMP()"
        )
    require_defined(evolution.fixed_point)
    return evolution


def _check_solver(solver: object) -> None:
    if not (solver is None or isinstance(solver, SolverWithTheory)):
        raise TypeError(f"solver must be jamp.AMP(), jamp.GAMP() or jamp.VAMP(), not {solver!r}")
    if schedule_length(solver) is not None:
        raise ValueError("state evolution describes undamped steps: give a solver without PerStep")
    if isinstance(solver, AMP) and jax.tree.leaves((solver.backward, solver.gain, solver.onsager)):
        raise ValueError("state evolution needs AMP without backward, gain and onsager")


def require_defined(result: ArrayLike) -> None:
    """Raise for a NaN, unless it is traced."""
    if not is_traced(result) and np.isnan(result):
        raise ValueError(
            "state evolution gave NaN. A must be finite, and see every entry if the denoiser is "
            "not separable. x must have a finite variance, and a denoiser must stay finite. A "
            "LogDensity likelihood must be a density in y, or list its outcomes"
        )


def evolve(model: Model, steps: int, enabled: Flag, start: State | None = None) -> Run:
    """Run the recursion. The history holds the error, the overlap and any `LayerVariances`."""
    first = at_step(model, 0)
    recursion = Recursion.of(first)
    eps = float(jnp.finfo(model.nonzero_share.dtype).eps)
    learns = learned(model.prior) or learned(model.likelihood)  # EM creeps on, to no avail
    return run(
        recursion,
        model,
        recursion.init(first) if start is None else start,
        steps=steps,
        tol=0 if schedule_length(model) else 10 * eps**0.75 if learns else 100 * eps,
        record=lambda state: (state.mse, state.estimate.overlap, state.layers),
        enabled=enabled,
        lanes=_LANES,
    )


def both_branches(model: Model, steps: int, enabled: Flag) -> Run:
    """Two runs along a first axis: the uninformed from the prior, the informed from the truth."""
    recursion = Recursion.of(model)
    uninformed, informed = (
        recursion.init(replaced(model, init=init)) for init in (None, 0 * model.nonzero_share)
    )
    starts = jax.tree.map(lambda *pair: jnp.stack(pair), uninformed, informed)
    return jax.vmap(lambda state: evolve(model, steps, enabled, state))(starts)


@compiled
def _predict(
    A: Matrix,
    spec: Specification,
    solver: SolverWithTheory,
    steps: int,
    init: Scalar | None,
    optimal: bool,
) -> tuple[Evolution, Flag]:
    """The prediction, and whether the solver's theory applies to A."""
    model, units, valid, applies = normalize(A, spec, solver, init)
    scheduled = schedule_length(spec)
    longest = _STEPS_TO_FIXED_POINT if spec.sampled_shape is None else _STEPS_BY_SAMPLING
    cap = scheduled or max(steps, longest)
    if optimal:
        runs = both_branches(model, cap, valid & applies)
        result = jax.tree.map(lambda v: v[jnp.argmin(runs.state.free_energy)], runs)
    else:
        result = evolve(model, cap, valid & applies)

    # An error that grew out of range is infinite. Any other failure leaves no prediction.
    failed = result.status == int(Status.DIVERGED)
    blew_up = failed & (result.state.mse > 1e4 * model.signal.power)
    is_defined = valid & applies & (blew_up | ~failed)
    mse, overlap, layers = result.history
    mse = jnp.where(
        blew_up & (jnp.arange(cap, dtype=result.steps.dtype) >= result.steps - 1), jnp.inf, mse
    )

    free_energy = None
    if spec.prior is None and layers is None:
        truth, free_energy = model.channel.truth, result.state.free_energy
        if truth.y_has_units:  # the density of y is in the user's
            parts = 2 if spec.dtype.kind == "c" and not truth.loses_phase else 1
            free_energy += parts * model.nonzero_share * model.linear_step.ratio * jnp.log(units.z)
    mse, overlap = rescale(mse, units.x, 2), rescale(overlap, units.x, 2)
    evolution = Evolution(
        mse[:steps], overlap[:steps], mse[-1], free_energy, layers and layers.errors[:steps]
    )
    return jax.tree.map(lambda v: jnp.where(is_defined, v, jnp.nan), evolution), applies
