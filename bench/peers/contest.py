"""How one contender is tuned and timed. It runs in the peers' environments, so on NumPy alone."""

import functools
import importlib
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Problem = dict[str, np.ndarray]

_SLACK = 0.25  # dB that a peer may give up to stop sooner
_SECONDS = 1.0  # of repeats for each point


class Contender(NamedTuple):
    """`run(setting, effort)` gives the estimate. The truth picks among the `settings`, and the
    least of the rising `efforts` that loses nothing; unless it `is_default` to take the last."""

    run: Callable[[Any, Any], Any]
    settings: Sequence[Any] = (None,)
    efforts: Sequence[Any] = (None,)
    is_default: bool = False


def error_db(estimate: Any, problem: Problem) -> float:
    """Over the power of x; for a picture, over that of white, which makes it minus the PSNR."""
    x, estimate = problem["x"], np.asarray(estimate)
    found, power = (np.clip(estimate, 0, 1), 1) if x.ndim == 2 else (estimate, np.mean(x**2))
    return float(10 * np.log10(np.mean((np.reshape(found, x.shape) - x) ** 2) / power))


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    np.asarray(call())
    return time.perf_counter() - start


def _point(call: Callable[[], Any], problem: Problem) -> tuple[float, float]:
    error, times = error_db(call(), problem), []
    while sum(times) < _SECONDS:
        times.append(_seconds(call))
    return float(np.median(times)), error


def trace(contender: Contender, problem: Problem) -> dict[str, Any]:
    """Seconds and error at each effort, under the best setting."""
    run, settings, efforts, is_default = contender
    best = 0
    if len(settings) > 1:
        best = int(np.nanargmin([error_db(run(v, efforts[-1]), problem) for v in settings]))
    curve = [_point(functools.partial(run, settings[best], v), problem) for v in efforts]
    least = min(error for _, error in curve)
    enough = [k for k, (_, error) in enumerate(curve) if error < least + _SLACK]
    chosen = len(curve) - 1 if is_default else min(enough, key=lambda k: curve[k][0])
    return {
        "curve": curve,
        "choice": (best, chosen),
        "values": [v for v in (settings[best], efforts[chosen]) if v is not None],
    }


def peak_megabytes() -> float:
    """Of this process, on Linux. `resource.getrusage` would count its parent's too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def cold(contender: Contender, setting: int, effort: int) -> dict[str, Any]:
    """The seconds of a process's first call, and its peak memory with libraries and data."""
    first = _seconds(lambda: contender.run(contender.settings[setting], contender.efforts[effort]))
    return {"first": first, "megabytes": peak_megabytes()}


def main(module: str, name: str, problem_file: str, *choice: str) -> None:
    problem = dict(np.load(problem_file))
    contender = getattr(importlib.import_module(f"bench.peers.{module}"), name)(problem)
    print(json.dumps(cold(contender, *map(int, choice)) if choice else trace(contender, problem)))


if __name__ == "__main__":
    main(*sys.argv[1:])
