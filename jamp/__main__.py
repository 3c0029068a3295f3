"""`python -m jamp`: recover a simulated radar scene, with nothing tuned."""

import numpy as np

import jamp

SHAPE = (128, 128)
SCATTERER_RATE = 0.05
MEASURED_FRACTION = 0.3
SNR_DB = 30.0


def main() -> None:
    rng = np.random.default_rng(0)

    def complex_normal(shape: tuple[int, ...]) -> np.ndarray:
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)

    scene = (rng.random(SHAPE) < SCATTERER_RATE) * complex_normal(SHAPE)
    measured = rng.random(SHAPE) < MEASURED_FRACTION
    spectrum = np.fft.fft2(scene, norm="ortho")
    power = np.mean(np.abs(scene) ** 2)
    noise_var = power * 10 ** (-SNR_DB / 10)
    spectrum += np.sqrt(noise_var) * complex_normal(SHAPE)

    A = jamp.operators.Fourier(SHAPE, measured)
    solution = jamp.solve(A, spectrum[measured])
    predicted = jamp.state_evolution(A, solution.prior, solution.likelihood, jamp.VAMP())

    errors = {
        "zero filling": np.abs(np.fft.ifft2(spectrum * measured, norm="ortho") - scene) ** 2,
        "achieved": np.abs(np.asarray(solution.x) - scene) ** 2,
        "self-estimated": np.asarray(solution.var),
        "predicted": np.asarray(predicted.fixed_point),
    }
    weights, variances = np.asarray(solution.prior.weights), np.asarray(solution.prior.vars)
    rate = weights[1:].sum()
    parameters = {
        "scatterer rate": (rate, np.mean(scene != 0)),
        "scatterer variance": (weights[1:] @ variances[1:] / rate, power / np.mean(scene != 0)),
        "noise variance": (float(solution.likelihood.noise_var), noise_var),
    }

    print(
        f"A {SHAPE[0]} by {SHAPE[1]} radar scene from {measured.mean():.0%} of its spectrum, at "
        f"{SNR_DB:.0f} dB. {solution.message[:-1]} in {solution.steps} steps.\n\nError"
    )
    for name, error in errors.items():
        print(f"  {name:<20}{10 * np.log10(error.mean() / power):7.1f} dB")
    print(f"\n{'Parameter':<22}{'learned':>10}{'true':>10}")
    for name, (learned, true) in parameters.items():
        print(f"  {name:<20}{learned:10.3g}{true:10.3g}")


if __name__ == "__main__":
    main()
