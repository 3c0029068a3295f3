"""A training loop on optax."""

import itertools
import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import PyTree
from tqdm import tqdm

from jamp import _weights
from jamp._numerics.batching import select
from jamp._numerics.convert import as_count
from jamp._numerics.devices import compiled
from jamp._numerics.types import Scalar
from jamp.learn._leaves import constrain, released, trainable, unwrap
from jamp.learn._losses import log_error
from jamp.learn._unfolded import Unfolded

T = TypeVar("T")
Loss: TypeAlias = Callable[[PyTree, PyTree, Array], Scalar]  # of a model, a batch and a key

_DEFAULT_STEPS = 1000
_LEARNING_RATE = 3e-3
_PATIENCE = 10  # steps in a row that are not finite
_SECONDS_BETWEEN_CHECKPOINTS = 60


class TrainingError(RuntimeError):
    """Training stopped being finite. `model` holds the last weights whose loss was."""

    def __init__(self, message: str, model: PyTree = None) -> None:
        super().__init__(message)
        self.model = model


class _State(NamedTuple):
    model: PyTree
    optimizer: optax.OptState
    step: int


def fit(
    model: T,
    batches: Iterable[PyTree],
    *,
    steps: int | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    key: Array | None = None,
    grow: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> T:
    """Train `model`, any pytree, and return it.

    Args:
        model: Its floating arrays train, unless `Frozen`. Variances and rates stay in range.
        batches: Yields `(ys, xs)`, with the examples along the first axis. A list starts over.
        steps: By default 1000, or as many as a generator yields.
        loss: A function `(model, batch, key) -> number`; by default `log_error`.
        optimizer: By default Adam with clipping, and a rate that falls from 3e-3 to 0.
        key: Each step's `loss` gets a key derived from it.
        grow: Spend the first half of the steps adding an unfolded network's layers one by one.
        checkpoint: A file that is written every minute. The same call then resumes from it.
        progress: Show a progress bar with the loss.

    A step that is not finite is left out, and ten in a row raise `TrainingError`.

    >>> import jamp
    >>> A = jamp.ensembles.IID(20, 40).sample(jax.random.key(0))
    >>> xs = jamp.priors.BernoulliGaussian(0.1, var=1.0).sample(jax.random.key(1), (64, 40))
    >>> net = fit(jamp.learn.LISTA(A, 4), [(xs @ A.T, xs)], steps=20, progress=False)
    """
    total = _DEFAULT_STEPS if steps is None else as_count(steps, "steps")
    if grow and not isinstance(model, Unfolded):
        raise TypeError("grow needs an unfolded network: LISTA, LAMP, LDAMP or LVAMP")
    optimizer = _default_optimizer(total) if optimizer is None else optimizer
    key = jax.random.key(0) if key is None else key

    free = jax.tree.map(lambda v: jnp.asarray(v) if eqx.is_array(v) else v, constrain(model))
    if not any(jax.tree.leaves(trainable(free))):
        raise ValueError("model has nothing to train: it needs floating arrays that are not frozen")
    if checkpoint is not None and not Path(checkpoint).parent.is_dir():
        raise FileNotFoundError(f"the folder of checkpoint {checkpoint} does not exist")
    state = _State(free, optimizer.init(eqx.filter(free, trainable(free))), 0)
    if checkpoint is not None and Path(checkpoint).exists():
        state = _weights.restored(state, _weights.read(checkpoint)[0], checkpoint)
        if state.step >= total:
            warnings.warn(f"{checkpoint} holds a finished run, so that is the result", stacklevel=2)

    def keep(state: _State) -> None:
        if checkpoint is not None:
            _weights.write(checkpoint, _weights.arrays_of(state))

    sound, failures, kept_at = state, 0, time.monotonic()
    stream = itertools.islice(_repeated(batches), state.step, total)
    with tqdm(stream, "jamp", total, initial=state.step, disable=not progress) as bar:
        for batch in bar:
            grown = jnp.asarray(2 * (state.step + 1) / total) if grow else None
            *new, value = _update(
                *state[:2], batch, key, jnp.asarray(state.step), grown, loss or log_error, optimizer
            )
            sound, failures = (state, 0) if math.isfinite(value) else (sound, failures + 1)
            state = _State(new[0], new[1], state.step + 1)
            bar.set_postfix_str(f"loss {float(value):.4g}", refresh=False)
            if failures == _PATIENCE:
                break
            if not failures and time.monotonic() - kept_at > _SECONDS_BETWEEN_CHECKPOINTS:
                keep(sound)
                kept_at = time.monotonic()

    if failures >= min(_PATIENCE, max(state.step, 1)):
        keep(sound)
        raise TrainingError(
            f"The loss or its gradient was not finite in the {failures} steps up to step "
            f"{state.step}. Check the batches for NaN, or lower the learning rate. This error's "
            "`model` holds the last good weights.",
            released(sound.model, model),
        )
    if state.step == 0:
        raise ValueError("batches is empty")
    if steps is not None and state.step < total:
        warnings.warn(f"batches ran out after {state.step} of {total} steps", stacklevel=2)
    state = state._replace(model=sound.model) if failures else state
    keep(state)
    return released(state.model, model)


def _default_optimizer(steps: int) -> optax.GradientTransformation:
    rate = optax.cosine_decay_schedule(_LEARNING_RATE, steps)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))


def _repeated(batches: Iterable[T]) -> Iterator[T]:
    """Unlike `itertools.cycle`, this stores nothing, and ends with a generator."""
    is_empty = False
    while not is_empty:
        is_empty = True
        for batch in batches:
            is_empty = False
            yield batch


@compiled
def _update(
    model: PyTree,
    memory: optax.OptState,
    batch: PyTree,
    key: Array,
    step: Array,
    grown: Array | None,
    loss: Loss,
    optimizer: optax.GradientTransformation,
) -> tuple[PyTree, optax.OptState, Scalar]:
    """The next model and optimiser state, and the loss; or the same ones, and NaN."""
    weights, rest = eqx.partition(model, trainable(model))

    def objective(weights: PyTree) -> Scalar:
        whole = unwrap(eqx.combine(weights, rest))
        if grown is not None:
            whole = whole.up_to(jnp.ceil(jnp.minimum(grown, 1) * whole.layers).astype(int))
        return loss(whole, batch, jax.random.fold_in(key, step))

    value, slopes = jax.value_and_grad(objective)(weights)
    downhill = jax.tree.map(jnp.conj, slopes)  # JAX's complex gradient is the conjugate
    with jax.numpy_dtype_promotion("standard"):
        change, new_memory = optax.with_extra_args_support(optimizer).update(
            downhill, memory, weights, value=value
        )
    new = optax.apply_updates(weights, change)
    finite = jnp.stack([jnp.isfinite(v).all() for v in jax.tree.leaves((value, new))]).all()
    weights, memory = select(finite, (new, new_memory), (weights, memory))
    return eqx.combine(weights, rest), memory, jnp.where(finite, value, jnp.nan)
