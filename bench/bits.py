"""What each bit buys: error against M/N for 1, 2 and 3 bits and no quantiser. Draws a figure."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import jamp
from bench.data import FIGURES
from jamp import likelihoods, priors
from tests.problems.families import iid
from tests.problems.nonlinear import error, fixed_energy

N, RATE, SNR_DB, TRIALS = 1000, 0.05, 40, 11
RATIOS = (0.25, 0.5, 1, 2, 4)
STEPS = {1: 1.0, 2: 0.996, 3: 0.586}  # the best uniform quantisers of N(0, 1) (Max, 1960)


def errors(rng: np.random.Generator, ratio: float) -> list[float]:
    A, x = iid(rng, int(ratio * N), N), fixed_energy(rng, N, RATE)
    size = np.sqrt(RATE / ratio)
    u = A @ x + size * 10 ** (-SNR_DB / 20) * rng.standard_normal(len(A))
    solutions = []
    for bits, step in STEPS.items():
        edges = size * step * (np.arange(1, 2**bits) - 2 ** (bits - 1))
        y, model = np.searchsorted(edges, u), likelihoods.Quantized(edges)
        solutions.append(jamp.solve(A, y, priors.BernoulliGaussian(), model))
    solutions.append(jamp.solve(A, u, priors.BernoulliGaussian()))
    return [error(solution, x, "scale") for solution in solutions]


def main() -> None:
    names = ["1 bit", "2 bits", "3 bits", "unquantised"]
    with warnings.catch_warnings(action="ignore", category=jamp.ConvergenceWarning):
        runs = [[errors(np.random.default_rng(k), r) for k in range(TRIALS)] for r in RATIOS]
    medians = np.median(runs, axis=1)
    print(f"| M/N | {' | '.join(names)} |\n|---|---|---|---|---|")
    for ratio, row in zip(RATIOS, medians, strict=True):
        print(f"| {ratio} | {' | '.join(f'{value:.1f}' for value in row)} |")

    figure, axis = plt.subplots(figsize=(6, 4), layout="constrained")
    axis.semilogx(RATIOS, medians, "o-", label=names)
    axis.set_xticks(RATIOS, map(str, RATIOS))
    axis.minorticks_off()
    axis.set(xlabel="measurements per unknown, M/N", ylabel="error up to scale, dB")
    axis.grid(alpha=0.3)
    axis.legend()
    figure.savefig(FIGURES / "bits.png", dpi=100)


if __name__ == "__main__":
    main()
