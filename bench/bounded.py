"""`denoisers.Lipschitz`, trained without clean images, and how plug-and-play converges with it."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jamp
from bench import data, noisy_training
from bench.imaging import deblurred, pictures
from jamp import denoisers, likelihoods, operators
from tests.problems.noisy_training import LOSSES, NOISE


def moves(A: operators.Operator, y: np.ndarray, denoiser: object, steps: int) -> np.ndarray:
    """|x_(k+1) - x_k| of proximal gradient at the step 1 / |A|^2."""
    solver = jamp.ProximalGradient(0.5, accelerated=False, level=NOISE**2)
    model = denoiser, likelihoods.Gaussian(NOISE**2)
    run = jamp.solve(A, y, *model, solver, steps=steps, tol=0, save=lambda x: x)
    return np.linalg.norm(np.diff(run.history, axis=0).reshape(steps - 1, -1), axis=1)


def main() -> None:
    blank = denoisers.Lipschitz(jax.random.key(0))
    bounded = noisy_training.trained(blank, *LOSSES["Noise2Noise"], steps=3000)
    print(f"BSD68 {noisy_training.score(bounded, data.images('bsd68')):.2f} dB")
    print(f"deblurring at noise 7.65: {np.mean(deblurred(7.65, bounded)):.2f} dB")

    x = pictures()[0][32:160, 64:192]
    noise = NOISE * np.random.default_rng(0).standard_normal(x.shape)
    others = {"pretrained": denoisers.pretrained(), "TotalVariation": denoisers.TotalVariation()}
    for name, denoiser in ({"Lipschitz": bounded} | others).items():
        print(
            f"constant of {name}: {denoisers.lipschitz_constant(denoiser, x + noise, NOISE**2):.4f}"
        )

    figure, axis = plt.subplots(figsize=(6, 3.6))
    for centre in (0.6, 0.7, 0.8):  # the least singular value is (2 centre - 1)^2
        taps = [(1 - centre) / 2, centre, (1 - centre) / 2]
        A, rate = (
            operators.Convolution(np.outer(taps, taps), x.shape),
            1 - (2 * centre - 1) ** 4 / 1.02,
        )
        with jax.enable_x64(True):
            sizes = moves(A, A @ x.astype(float) + noise, bounded, 40)
        print(f"theory {rate:.3f}; largest ratio of steps {np.max(sizes[1:] / sizes[:-1]):.3f}")
        (line,) = axis.semilogy(sizes / sizes[0], label=f"rate {rate:.3f}")
        axis.semilogy(rate ** np.arange(len(sizes)), ":", color=line.get_color())
    axis.set(xlabel="step", ylabel="move of x; dotted, its bound")
    axis.legend()
    figure.savefig(data.FIGURES / "bounded.png", dpi=90, bbox_inches="tight")


if __name__ == "__main__":
    main()
