"""Models whose error is predicted, and the distance to reference values and to simulation."""

import json
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, stats

import jamp
from jamp import denoisers, ensembles, likelihoods, priors
from tests.problems import DATA
from tests.problems.nonlinear import cauchy

STEPS = 15
TRIALS = 21
N = 2000

ROWS = json.loads((DATA / "state_evolution.json").read_text())
TRAJECTORIES = [row for row in ROWS if row["kind"] != "thresholds"]
THRESHOLDS = [row for row in ROWS if row["kind"] == "thresholds"]

SPARSE, NOISE = priors.BernoulliGaussian(0.1, var=1.0), likelihoods.Gaussian(2e-4)
NONE, BINARY = likelihoods.Gaussian(0.0), priors.Discrete([-1, 1], [0.5, 0.5])


def geometric(condition: float, m: int, n: int, dtype: Any = float) -> ensembles.Spectrum:
    values = np.geomspace(1, 1 / condition, min(m, n))
    return ensembles.Spectrum(values * np.sqrt(n) / np.linalg.norm(values), m, n, dtype)


class Case(NamedTuple):
    prior: Any = SPARSE
    likelihood: Any = NOISE
    ratio: float = 0.5
    truth: Any = None
    dtype: Any = float
    solver: Any = jamp.GAMP(1.0)
    condition: float | None = None  # None for iid
    columns: int | None = None


def student(x: jax.Array) -> jax.Array:
    return -3 * jnp.log1p(x * x / 5)


def saturating(y: jax.Array, z: jax.Array) -> jax.Array:
    return -((y - jnp.tanh(2 * z)) ** 2) / 2e-3


def shrink(r: jax.Array, var: jax.Array) -> jax.Array:
    """Not separable: neighbours share their evidence."""
    power = r * r + jnp.roll(r, 1) ** 2 / 4
    return r * jax.nn.sigmoid(power / var - 9)


QAM = priors.Discrete([a + 1j * b for a in (-3, -1, 1, 3) for b in (-3, -1, 1, 3)], [1 / 16] * 16)
MIXTURE = priors.GaussianMixture([0.85, 0.1, 0.05], [0, 1, -1], [0, 0.1, 0.5])
OUTLIERS = likelihoods.GaussianMixture([0.9, 0.1], vars=[2e-4, 1.0])
CELLS = likelihoods.Quantized([-0.3, 0, 0.3], 1e-4)
TRUE = SPARSE, NOISE

_MODELS = {
    "sparse": Case(),
    "Gaussian prior": Case(priors.Gaussian(1.0, 1.0), likelihoods.Gaussian(0.01), 2),
    "mixture prior": Case(MIXTURE),
    "Laplace prior": Case(priors.Laplace(1.0), likelihoods.Gaussian(0.01), 0.8),
    "non-negative": Case(priors.BernoulliExponential(0.1, 1.0)),
    "binary": Case(BINARY, likelihoods.Gaussian(0.2), 1),
    "uniform": Case(priors.Uniform(0, 1), likelihoods.Gaussian(0.01), 1),
    "LogDensity prior": Case(priors.LogDensity(student), likelihoods.Gaussian(0.01), 0.8),
    "groups": Case(priors.GroupSparse(0.1, var=1.0), ratio=0.4, columns=3),
    "probit": Case(likelihood=likelihoods.Probit(0.0), ratio=2),
    "logistic": Case(likelihood=likelihoods.Logistic(0.05), ratio=2),
    "quantised": Case(likelihood=CELLS, ratio=1),
    "Laplace noise": Case(likelihood=likelihoods.Laplace(0.01)),
    "outliers": Case(likelihood=OUTLIERS, ratio=0.8),
    "counts, log link": Case(
        priors.BernoulliGaussian(0.1, var=30.0), likelihoods.Poisson("log"), 2
    ),
    "counts": Case(priors.BernoulliGaussian(0.1, var=4.0), likelihoods.Poisson(), 2),
    "magnitudes": Case(priors.Gaussian(var=1.0), likelihoods.Magnitude(1e-3), 3),
    "LogDensity noise": Case(likelihood=likelihoods.LogDensity(cauchy, scale=0.01), ratio=0.8),
    "LogDensity channel": Case(likelihood=likelihoods.LogDensity(saturating), ratio=0.8),
    "complex sparse": Case(dtype=complex),
    "complex Laplace": Case(priors.Laplace(1.0), likelihoods.Laplace(0.1), 1, dtype=complex),
    "complex mean": Case(priors.BernoulliGaussian(0.1, 1 + 1j, 0.1), dtype=complex),
    "complex 16-QAM": Case(QAM, likelihoods.Gaussian(0.5), 1.5, dtype=complex),
    "complex quantised": Case(likelihood=CELLS, ratio=1, dtype=complex),
    "complex magnitudes": Case(
        priors.Gaussian(var=1.0), likelihoods.Magnitude(1e-3), 4, dtype=complex, solver=jamp.GAMP()
    ),
    "wrong rate": Case(priors.BernoulliGaussian(0.4, var=1.0), truth=TRUE),
    "wrong noise": Case(likelihood=likelihoods.Gaussian(5e-3), truth=TRUE),
    "wrong prior": Case(priors.Laplace(0.05), truth=TRUE),
    "wrong labels": Case(SPARSE, likelihoods.Logistic(0.1), 2, (SPARSE, likelihoods.Probit(1e-3))),
    "wrong linear": Case(SPARSE, likelihoods.Gaussian(0.5), 2, (SPARSE, likelihoods.Probit(0.0))),
    "EM": Case(priors.BernoulliGaussian(), likelihoods.Gaussian(), truth=TRUE),
    "EM, defaults": Case(None, None, 0.6, (MIXTURE, NOISE)),
    "EM, complex": Case(
        priors.BernoulliGaussian(), likelihoods.Gaussian(), truth=TRUE, dtype=complex
    ),
    "EM, quantised": Case(
        priors.BernoulliGaussian(), likelihoods.Quantized(CELLS.edges), 1, (SPARSE, CELLS)
    ),
    "EM, outliers": Case(SPARSE, likelihoods.GaussianMixture(), 0.8, (SPARSE, OUTLIERS)),
    "soft threshold": Case(denoisers.SoftThreshold(alpha=1.3), truth=TRUE),
    "lasso": Case(denoisers.SoftThreshold(weight=20.0), likelihoods.Gaussian(1e-3), truth=TRUE),
    "function": Case(shrink, truth=TRUE),
}
SIMULATIONS = {
    "AMP": Case(solver=jamp.AMP(1.0)),
    **{f"GAMP, {name}": case for name, case in _MODELS.items()},
    **{
        f"VAMP, {name}": case._replace(
            solver=jamp.VAMP(case.solver.damping, factorize=True), condition=5
        )
        for name, case in _MODELS.items()
    },
    "VAMP, condition 100": Case(solver=jamp.VAMP(factorize=True), condition=100),
}


def worst_db(found: object, expected: object) -> float:
    return float(np.abs(10 * np.log10(np.asarray(found, float) / np.asarray(expected))).max())


def distance_to_reference(row: dict, as_wrong_model: bool = False) -> float:
    if row["kind"] == "vamp":
        A, solver = geometric(row["condition"], row["m"], row["n"]), jamp.VAMP()
    else:
        A = ensembles.IID(1000 * row["delta"], 1000, dtype=complex if row.get("complex") else float)
        solver = jamp.GAMP()
    kind = likelihoods.Probit if row["kind"] == "probit" else likelihoods.Gaussian
    model = priors.BernoulliGaussian(row["rate"], var=1.0), kind(row["noise_var"])
    truth = model if as_wrong_model else None
    found = jamp.state_evolution(A, *model, solver, steps=len(row["mse"]), truth=truth)
    return worst_db([*found.mse, found.fixed_point], [*row["mse"], row["fixed_point"]])


def minimax_alpha(rate: float) -> float:
    def risk(a: float) -> float:
        tails = (1 + a * a) * stats.norm.sf(a) - a * stats.norm.pdf(a)
        return rate * (1 + a * a) + 2 * (1 - rate) * tails

    return float(optimize.minimize_scalar(risk, bounds=(0, 5)).x)


def predicted_threshold(row: dict) -> float:
    sparse = priors.BernoulliGaussian(row.get("rate", 1), var=1.0)
    if row["name"] == "l1_donoho_tanner":
        soft = denoisers.SoftThreshold(alpha=minimax_alpha(row["rate"]))
        return float(jamp.threshold(soft, NONE, truth=(sparse, NONE)))
    model = {
        "amp_bernoulli_gaussian": (sparse, NONE),
        "binary_linear": (BINARY, NONE),
        "binary_perceptron": (BINARY, likelihoods.Probit(0.0)),
        "phase_retrieval_real": (priors.Gaussian(var=1.0), likelihoods.Magnitude(0.0)),
    }
    return float(jamp.threshold(*model[row["name"]]))


def simulate(case: Case, n: int = N, steps: int = 40) -> tuple[np.ndarray, jamp.Evolution]:
    """The median error at each step, over signals whose energy is its mean; and the prediction."""
    m, (law, channel) = round(case.ratio * n), case.truth or case[:2]
    ensemble = ensembles.IID(m, n, case.dtype)
    if case.condition:
        ensemble = geometric(case.condition, m, n, case.dtype)
    shape = (n,) if case.columns is None else (n, case.columns)

    def errors(A: jax.Array, key: jax.Array) -> jax.Array:
        signal_key, noise_key = jax.random.split(key)
        x, (mean, var) = law.sample(signal_key, shape, A.dtype), law.moments(A.dtype)
        if not channel.y_has_units:  # labels would show a wrong energy as a wrong scale
            x *= jnp.sqrt((var + jnp.abs(mean) ** 2) / jnp.mean(jnp.abs(x) ** 2)).astype(x.dtype)
        y = channel.sample(noise_key, A @ x)

        def mse(estimate: jax.Array) -> jax.Array:
            phase = jnp.sign(jnp.vdot(estimate, x)) if channel.loses_phase else 1
            return jnp.mean(jnp.abs(phase * estimate - x) ** 2)

        return jamp.solve(A, y, *case[:2], case.solver, steps=steps, save=mse).history

    A, keys = ensemble.sample(jax.random.key(0)), jax.random.split(jax.random.key(1), TRIALS)
    median = np.median(jax.jit(jax.vmap(errors, (None, 0)))(A, keys), axis=0)
    options = {"steps": steps, "truth": case.truth, "columns": case.columns}
    return median, jamp.state_evolution(ensemble, *case[:2], case.solver, **options)


def distance_to_simulation(case: Case, n: int = N) -> tuple[float, float]:
    """In dB, along the trajectory and at its end."""
    median, predicted = simulate(case, n)
    return worst_db(median[:STEPS], predicted.mse[:STEPS]), worst_db(
        median[-1], predicted.fixed_point
    )
