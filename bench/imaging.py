"""Plug-and-play restoration with nothing set. Arguments pick from the tasks at the end."""

import sys

import jax
import numpy as np
from skimage import restoration

import jamp
from bench import data
from jamp import denoisers, ensembles, likelihoods, operators
from tests.problems.images import psnr


def pictures() -> list[np.ndarray]:
    """Cameraman, house and monarch."""
    return [data.images("set12")[k] for k in (0, 1, 4)]


def deblurred(noise: float, denoiser: object, **options: object) -> list[float]:
    rng, A, scores = np.random.default_rng(0), operators.Convolution(data.shake(2), (256, 256)), []
    for x in pictures():
        y = A @ x + noise * rng.standard_normal(x.shape, np.float32)
        scores.append(psnr(jamp.solve(A, y, denoiser, **options).x, x))
    return scores


def deblurring() -> None:
    solvers = {
        "default": None,
        "ADMM": jamp.ADMM(),
        "RED": jamp.RED(),
        "gradient": jamp.ProximalGradient(),
    }
    for name, solver in solvers.items():
        means = [np.mean(deblurred(v, denoisers.pretrained(), solver=solver)) for v in (2.55, 7.65)]
        print(f"deblurring, {name}: {means[0]:.2f} dB at noise 2.55, {means[1]:.2f} at 7.65")


def inpainting() -> None:
    seen, scores = np.random.default_rng(0).random((256, 256)) < 0.3, []
    for x in pictures():
        ours = jamp.solve(operators.Mask(seen), x[seen], denoisers.pretrained()).x
        scores.append((psnr(ours, x), psnr(restoration.inpaint_biharmonic(x * seen, ~seen), x)))
    print("inpainting from 30%: {:.2f} dB, biharmonic {:.2f}".format(*np.mean(scores, axis=0)))


def compressive() -> None:
    """On pictures of half the size, through a Gaussian matrix, without noise."""
    network, none = denoisers.pretrained(), likelihoods.Gaussian(0.0)
    for share in (0.1, 0.2):
        ensemble = ensembles.IID(round(share * 128**2), 128**2)
        A, rows = operators.Dense(ensemble.sample(jax.random.key(0)), (128, 128)), []
        for picture in pictures():
            x = picture.reshape(128, 2, 128, 2).mean(axis=(1, 3))
            y = A @ x
            run = jamp.solve(A, y, network, none, jamp.AMP(1.0), steps=20, tol=0, save=lambda v: v)
            errors = np.mean((run.history - x) ** 2, axis=(1, 2))
            predicted = jamp.state_evolution(ensemble, network, none, steps=20, truth=(x, none)).mse
            variation = (
                jamp.solve(
                    A, y, denoisers.TotalVariation(w), likelihoods.Gaussian(1.0), steps=100
                ).x
                for w in (0.1, 0.3, 1.0)
            )
            best, gap = (
                max(psnr(v, x) for v in variation),
                np.abs(10 * np.log10(errors / predicted)),
            )
            rows.append((psnr(jamp.solve(A, y, network).x, x), psnr(run.x, x), best, gap.max()))
        default, amp, best, _ = np.mean(rows, axis=0)
        print(
            f"compressive, {share:.0%}: default {default:.2f} dB, D-AMP {amp:.2f}, best TV "
            f"{best:.2f}; at most {np.max(rows, axis=0)[3]:.2f} from state evolution"
        )


if __name__ == "__main__":
    for task in (deblurring, inpainting, compressive):
        if task.__name__ in sys.argv or len(sys.argv) == 1:
            task()
