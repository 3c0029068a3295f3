"""Train the network behind `denoisers.pretrained()` on Train400. The same command resumes."""

import argparse
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from PIL import Image

from jamp import learn
from jamp.denoisers._pretrained import WEIGHTS, WIDTHS
from jamp.denoisers._unet import NoiseFinder

SIZES = (180, 180, 180, 160, 140)  # each picture is also used smaller
STAGES = ((0.4, 48, 12), (0.8, 64, 8), (1.0, 96, 5))  # up to what share of the steps: side, count


def pictures() -> list[np.ndarray]:
    paths = sorted((Path(os.environ["JAMP_DATA"]) / "train400").glob("*.png"))
    opened = [Image.open(path).convert("F") for path in paths]
    return [np.asarray(p.resize((size, size), Image.BICUBIC)) for p in opened for size in SIZES]


def batches(steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clean patches, and for each a noise deviation out of 255."""
    rng, sources = np.random.default_rng(0), pictures()

    def patch(side: int) -> np.ndarray:
        source = sources[rng.integers(len(sources))]
        top, left = rng.integers(len(source) - side + 1, size=2)
        cut = np.rot90(source[top : top + side, left : left + side], rng.integers(4))
        return cut.T if rng.integers(2) else cut

    for step in itertools.count():
        side, count = next(stage[1:] for stage in STAGES if step <= stage[0] * steps)
        usual, faint = rng.lognormal(np.log([[25], [8]]), [[0.3], [0.5]], (2, count))
        kinds = rng.choice(3, count, p=(0.55, 0.22, 0.23))
        levels = np.choose(kinds, (usual, faint, 2 * 200 ** rng.random(count)))
        yield np.stack([patch(side) for _ in range(count)]), levels.astype(np.float32)


def loss(network: NoiseFinder, batch: tuple[jax.Array, jax.Array], key: jax.Array) -> jax.Array:
    """The mean error in dB, relative to the noise."""
    patches, levels = batch
    noise = jax.random.normal(key, patches.shape)
    found = jax.vmap(network)(patches / levels[:, None, None] + noise)
    errors = jnp.mean((found - noise) ** 2, axis=(1, 2))
    # Faint noise makes large inputs, whose gradients would drown the rest; so would flat patches.
    weights = jnp.minimum(levels / 9, 1)
    floors = jnp.minimum(0.05, (6 / levels) ** 2)
    return jnp.mean(weights * 10 * jnp.log10(errors + floors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=31_000)
    arguments = parser.parse_args()
    steps = arguments.steps
    rate = optax.join_schedules(
        [optax.linear_schedule(0, 4e-3, 200), optax.linear_schedule(4e-3, 0, steps - 200)], [200]
    )
    optimizer = optax.chain(
        optax.clip_by_global_norm(5.0), optax.contrib.muon(rate, weight_decay=0.03)
    )
    network = learn.fit(
        NoiseFinder(jax.random.key(0), WIDTHS),
        batches(steps),
        steps=steps,
        loss=loss,
        optimizer=optimizer,
        checkpoint=arguments.checkpoint,
    )
    learn.save(str(WEIGHTS), jax.tree.map(lambda v: v.astype(jnp.float16), network))


if __name__ == "__main__":
    main()
