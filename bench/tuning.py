"""What learning the parameters costs, from good and bad starts, and how honest `var` is."""

import itertools

import numpy as np

import jamp
from jamp import Learn, likelihoods, priors
from tests.problems.families import Problem, iid, nmse_db

SEEDS = 15
RATE = 0.1
STARTS = list(itertools.product([0.001, 0.01, 0.1, 0.5, 0.9], *[[1e-3, 1, 1e3]] * 2))


def draw(seed: int, snr_db: float, m: int = 1000, n: int = 2000) -> Problem:
    rng = np.random.default_rng(seed)
    A, x = iid(rng, m, n), (rng.random(n) < RATE) * rng.standard_normal(n)
    noise_var = RATE * n / m * 10 ** (-snr_db / 10)
    return Problem(A, A @ x + np.sqrt(noise_var) * rng.standard_normal(m), x, noise_var)


def measure(p: Problem) -> list[float]:
    """In dB: the loss of each way of learning, then the claimed over the real error."""
    A = jamp.operators.Dense(p.A)

    def error(*model: object) -> float:
        return nmse_db(np.asarray(jamp.solve(A, p.y, *model).x), p.x)

    known = error(priors.BernoulliGaussian(RATE, var=1.0), likelihoods.Gaussian(p.noise_var))
    started = [
        error(
            priors.BernoulliGaussian(Learn(rate), var=Learn(var)),
            likelihoods.Gaussian(Learn(noise * p.noise_var)),
        )
        for rate, var, noise in STARTS
    ]
    default = jamp.solve(A, p.y)
    honesty = 10 * np.log10(np.sum(default.var) / np.sum((np.asarray(default.x) - p.x) ** 2))
    losses = error(priors.BernoulliGaussian()), error(), max(started)
    return [*(loss - known for loss in losses), float(honesty)]


def main() -> None:
    names = ["Bernoulli-Gaussian", "no options", f"worst of {len(STARTS)} starts", "var over error"]
    for snr_db in (30, 40):
        results = np.array([measure(draw(seed, snr_db)) for seed in range(SEEDS)])
        for name, values in zip(names, results.T, strict=True):
            spread = f"{values.min():+.2f} to {values.max():+.2f}"
            print(f"{snr_db} dB, {name:<20} median {np.median(values):+.2f} dB, {spread}")


if __name__ == "__main__":
    main()
