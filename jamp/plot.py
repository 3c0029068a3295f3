"""Figures. They need matplotlib. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from jamp._solve import History, Solution
from jamp.evolution import Evolution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["estimate", "evolution", "phase_diagram"]


def _axes(ax: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _decibels(power: npt.ArrayLike) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.asarray(power, float))


def evolution(run: Any, predicted: Evolution | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """A run's error at each step, against the prediction.

    `run` is a `Solution` whose `save` gave the mean squared error, or those errors, with the steps
    along the last axis. Several runs show as their median and their 10% to 90% range. Without
    `save`, a solution shows its own estimate of the error.
    """
    errors, label = run, "run"
    if isinstance(run, Solution):
        errors = run.history
        if isinstance(errors, History):
            errors, label = errors.mse, "run, by its own estimate"
        if run.x.shape[run.x.ndim - run.status.ndim :] == run.status.shape == np.shape(errors)[1:]:
            errors = np.moveaxis(errors, 0, -1)  # the columns of y come last
        if np.ndim(errors) != run.status.ndim + 1:
            raise ValueError("to plot a run, its save must return one number: the squared error")
        errors = errors[..., : np.max(run.steps) if predicted is None else None]
    errors = _decibels(errors)
    errors = errors.reshape(-1, errors.shape[-1])[:, : predicted and len(predicted.mse)]
    ax, steps = _axes(ax), np.arange(1, errors.shape[1] + 1)
    (line,) = ax.plot(steps, np.median(errors, axis=0), "o", label=label)
    if len(errors) > 1:
        band = np.quantile(errors, [0.1, 0.9], axis=0)
        ax.fill_between(steps, band[0], band[1], color=line.get_color(), alpha=0.2, linewidth=0)
    if predicted is not None:
        expected = _decibels(predicted.mse)
        ax.plot(
            np.arange(1, len(expected) + 1), expected, color=line.get_color(), label="predicted"
        )
    ax.set(xlabel="step", ylabel="mean squared error (dB)")
    ax.locator_params("x", integer=True)
    ax.legend()
    return ax


def phase_diagram(
    ratios: npt.ArrayLike,
    rates: npt.ArrayLike,
    errors: npt.ArrayLike,
    *,
    thresholds: Mapping[str, npt.ArrayLike] | None = None,
    floor: float = -60.0,
    ax: "Axes | None" = None,
) -> "Axes":
    """`errors[i, j]` at `rates[i]` and M / N of `ratios[j]`, in dB down to `floor`.

    `thresholds` names curves to draw over it, each with one M / N for every rate.
    """
    ratios, rates, errors = np.asarray(ratios), np.asarray(rates), _decibels(errors)
    if errors.shape != (rates.size, ratios.size):
        raise ValueError(
            f"errors has shape {errors.shape}, but needs a row for each of {rates.size} rates and "
            f"a column for each of {ratios.size} ratios"
        )
    ax = _axes(ax)
    mesh = ax.pcolormesh(ratios, rates, np.maximum(errors, floor), cmap="Blues", shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label="error (dB)")
    ax.set(xlabel="M / N", ylabel="rate", xlim=ax.get_xlim(), ylim=ax.get_ylim())
    for index, (name, curve) in enumerate((thresholds or {}).items()):
        ax.plot(curve, rates, color=f"C{index + 1}", label=name)
    if thresholds:
        ax.legend()
    return ax


def estimate(
    solution: Solution,
    truth: npt.ArrayLike | None = None,
    *,
    deviations: float = 2.0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each entry of x, flattened, with bars of `deviations` standard deviations; |x| if complex."""
    x = np.asarray(solution.x)
    if truth is not None and np.shape(truth) != x.shape:
        raise ValueError(f"truth has shape {np.shape(truth)}, but x has {x.shape}")
    is_complex = np.iscomplexobj(x)
    shown, ax, index = np.abs if is_complex else np.real, _axes(ax), np.arange(x.size)
    bars = None if solution.var is None else deviations * np.sqrt(np.ravel(solution.var))
    label = f"estimate, with {deviations:g} standard deviations" if bars is not None else "estimate"
    ax.errorbar(index, shown(x).ravel(), bars, fmt=".", elinewidth=0.8, label=label)
    if truth is not None:
        ax.plot(index, shown(np.ravel(truth)), "o", markerfacecolor="none", label="truth", zorder=1)
    ax.set(xlabel="entry", ylabel="|x|" if is_complex else "x")
    ax.legend()
    return ax
