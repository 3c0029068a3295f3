"""A progress bar driven from inside a compiled loop."""

import jax
from jax import Array
from tqdm import tqdm


class ProgressBar:
    """One per compiled run; the bar opens at the first step and closes at the end."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._bar: tqdm | None = None

    def advance(self, index: Array) -> None:
        jax.debug.callback(self._advance, index, ordered=True)

    def close(self) -> None:
        jax.debug.callback(self._close, ordered=True)

    def _advance(self, index: Array) -> None:
        if self._bar is None and index == 0:
            self._bar = tqdm(total=self._steps, unit="step", desc="jamp")
        if self._bar is not None:  # a backward pass replays steps after the bar has closed
            self._bar.update(int(index) + 1 - self._bar.n)

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
