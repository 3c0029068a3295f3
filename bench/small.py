"""Small and correlated problems, against cross-validated ridge and lasso from scikit-learn."""

import itertools

from tests.problems.small import median_errors


def main() -> None:
    print("| Correlation | Non-zeros | jamp | Ridge | Lasso |\n|---|---|---|---|---|")
    for correlation, non_zeros in itertools.product([0, 0.9], [5, 15, 50]):
        errors = " | ".join(f"{e:.1f}" for e in median_errors(correlation, non_zeros, seeds=41))
        print(f"| {correlation} | {non_zeros} | {errors} |", flush=True)


if __name__ == "__main__":
    main()
