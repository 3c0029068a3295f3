"""The default on coherent designs, against scikit-learn's cross-validated lasso."""

import itertools

from tests.problems.coherent import DESIGNS, ratios


def main() -> None:
    print("| Design | SNR | `z` over the lasso's | `z` over `z_var` | `x` over `var` |")
    print("|---|---|---|---|---|")
    for design, snr in itertools.product(DESIGNS, [5, 30]):
        row = " | ".join(f"{v:.1f}" for v in ratios(design, snr, seeds=30))
        print(f"| {design} | {snr} | {row} |", flush=True)


if __name__ == "__main__":
    main()
