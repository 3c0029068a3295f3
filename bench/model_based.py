"""Networks for a quarter of the Fourier rows, trained alike on Train400 and scored on BSD68."""

import sys
import time
from collections.abc import Iterator

import jax
import numpy as np

from bench import data
from jamp import learn, operators
from tests.problems.images import psnr

SIDE, NOISE, COUNT, STEPS = 64, 2.0, 4, 1000


def rows() -> np.ndarray:
    """The 7 lowest frequencies, and 9 others at random."""
    frequencies = np.abs(np.fft.fftfreq(SIDE, 1 / SIDE))
    order = np.argsort(
        (frequencies > 3) * (1 + np.random.default_rng(0).random(SIDE) * frequencies)
    )
    kept = np.isin(np.arange(SIDE), order[: SIDE // 4])
    return np.repeat(kept[:, None], SIDE, axis=1)


def examples(name: str, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng, pictures, mask = np.random.default_rng(0), data.images(name), rows()

    def patch() -> np.ndarray:
        picture = np.rot90(pictures[rng.integers(len(pictures))], rng.integers(4))
        top, left = (rng.integers(size - SIDE + 1) for size in picture.shape)
        return picture[top : top + SIDE, left : left + SIDE]

    while True:
        xs = np.stack([patch() for _ in range(count)])
        zs = np.fft.fft2(xs, norm="ortho")[:, mask]
        noise = rng.standard_normal((*zs.shape, 2)) @ [1, 1j] * NOISE / 2**0.5
        yield (zs + noise).astype(np.complex64), xs


def main() -> None:
    A = operators.Fourier((SIDE, SIDE), rows())
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else STEPS
    ys, xs = next(examples("bsd68", 256))

    def report(name: str, estimate: object, minutes: float = 0) -> None:
        found = jax.lax.map(lambda y: estimate(y), ys, batch_size=8)
        score = np.mean([psnr(*pair) for pair in zip(np.asarray(found), xs, strict=True)])
        print(f"{name:<40} {score:.2f} dB, {minutes:.1f} minutes", flush=True)

    cleaner = learn.MatchedFilter(A, dtype=float)
    report("matched filter", cleaner.matched)
    for name, net, length in (
        ("matched filter and U-Net", cleaner, steps),
        ("MoDL", learn.MoDL(A, 5, dtype=float), steps),
        ("matched filter and U-Net, 5 times as long", cleaner, 5 * steps),
    ):
        start = time.perf_counter()
        net = learn.fit(net, examples("train400", COUNT), steps=length, progress=False)
        report(name, net, (time.perf_counter() - start) / 60)


if __name__ == "__main__":
    main()
