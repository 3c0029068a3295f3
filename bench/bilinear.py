"""Completion, dictionaries and calibration, with nothing tuned. Arguments pick from the tasks."""

import resource
import sys
import time

import numpy as np
import scipy.sparse

import jamp
from bench import data
from jamp import ambiguity, likelihoods, priors
from tests.problems.bilinear import low_rank, sparse_codes, thinned_array
from tests.problems.families import nmse_db, normal


def completion() -> None:
    for share in (0.1, 0.07):
        problems = [low_rank(seed, share) for seed in range(10)]
        for rank in (10, None):
            errors = [nmse_db(jamp.factorize(Y, rank).product, Z) for Z, Y in problems]
            print(f"{share:.0%}, rank={rank}: {np.median(errors):.1f} dB, worst {max(errors):.1f}")
    fits = [(Z, jamp.factorize(Y)) for Z, Y in (low_rank(seed, 0.1, 40) for seed in range(10))]
    errors = np.array([np.sum((fit.product - Z) ** 2) for Z, fit in fits])
    claimed = np.median([fit.product_var.sum() for _, fit in fits] / errors)
    print(
        f"10% at 40 dB: ranks {[fit.rank for _, fit in fits]}, "
        f"{np.median([nmse_db(fit.product, Z) for Z, fit in fits]):.1f} dB, "
        f"variance over error {claimed:.2f}"
    )


def other_likelihoods() -> None:
    rows = []
    for seed in range(5):
        (Z, Y), rng = low_rank(seed, 0.5, 40, (200, 200), 5), np.random.default_rng(seed + 99)
        spoilt = np.where(rng.random(Z.shape) < 0.1, Y + 10 * Z.std() * normal(rng, Z.shape), Y)
        robust = jamp.factorize(spoilt, 5, likelihood=likelihoods.GaussianMixture())
        signs = jamp.factorize(
            np.sign(low_rank(seed, 0.5, 10, (200, 200), 5)[1]), 5, likelihood=likelihoods.Probit()
        )
        rows.append(
            (
                nmse_db(robust.product, Z),
                nmse_db(jamp.factorize(spoilt, 5).product, Z),
                10 * np.log10(ambiguity.error_up_to_scale(signs.product, Z)),
            )
        )
    print(
        "10% outliers: {:.1f} dB, under Gaussian noise {:.1f}; signs: {:.1f}".format(
            *np.median(rows, 0)
        )
    )


def jester() -> None:
    ratings = data.jokes()
    for seed in range(3):
        held, start = np.random.default_rng(seed).random(ratings.shape) < 0.2, time.perf_counter()
        fit = jamp.factorize(np.where(held, np.nan, ratings))
        error = np.sqrt(np.nanmean((np.asarray(fit.product) - ratings)[held] ** 2))
        print(f"Jester: RMSE {error:.3f} at rank {fit.rank}, {time.perf_counter() - start:.0f} s")


def large(rank: int | None = 10) -> None:
    rng, size = np.random.default_rng(0), 20_000
    left, right = rng.standard_normal((2, size, 10), np.float32)
    rows, columns = np.divmod(np.unique(rng.integers(size**2, size=size**2 // 200)), size)
    Y = scipy.sparse.coo_array((np.einsum("ij,ij->i", left[rows], right[columns]), (rows, columns)))
    start = time.perf_counter()
    fit, (rows, columns) = jamp.factorize(Y, rank), rng.integers(size, size=(2, 100_000))
    error = nmse_db(fit.at(rows, columns), np.einsum("ij,ij->i", left[rows], right[columns]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"20,000, rank={rank}: {error:.1f} dB at rank {fit.rank}, "
        f"{time.perf_counter() - start:.0f} s, {peak:.2f} GB"
    )


def large_without_rank() -> None:
    large(None)


def dictionary() -> None:
    for right in (priors.BernoulliGaussian(), priors.BernoulliGaussian(0.25, var=1.0)):
        for restarts in (1, 3):
            fits = [
                (D, jamp.factorize(D @ X, 20, right=right, restarts=restarts, steps=2500))
                for D, X in map(sparse_codes, range(20))
            ]
            errors = 10 * np.log10(
                [ambiguity.error_up_to_permutation(fit.left, D) for D, fit in fits]
            )
            print(
                f"learning {list(right.learned)}, {restarts} starts: "
                f"median {np.median(errors):.1f} dB, {np.sum(errors < -40)} of 20 under -40"
            )


def calibration() -> None:
    rows = []
    for A, X, gains, Y in map(thinned_array, range(10)):
        found = jamp.calibrate(A, Y)
        pairs = [
            (found.x, X),
            (jamp.solve(gains[:, None] * A, Y).x, X),
            (jamp.solve(A, Y, steps=100).x, X),
            (found.gains, gains),
        ]
        rows.append(
            [10 * np.log10(ambiguity.error_up_to_scale(*pair)) for pair in pairs] + [found.steps]
        )
    print(
        "blind {:.1f} dB, calibrated {:.1f}, ignored {:.1f}; gains {:.1f}; {:.0f} steps".format(
            *np.median(rows, 0)
        )
    )


if __name__ == "__main__":
    for task in (
        completion,
        other_likelihoods,
        jester,
        dictionary,
        calibration,
        large,
        large_without_rank,
    ):
        if task.__name__ in sys.argv or len(sys.argv) == 1:
            task()
