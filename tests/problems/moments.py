"""The errors of a prior or likelihood in float32, against moments computed at 60 digits."""

import json
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jamp import likelihoods, priors
from tests.problems import DATA

ROWS = DATA / "moments.json"
EPS = np.finfo(np.float32).eps

PRIORS = {
    "bernoulli_gaussian": priors.BernoulliGaussian,
    "gaussian_mixture": priors.GaussianMixture,
    "laplace": priors.Laplace,
    "bernoulli_exponential": priors.BernoulliExponential,
    "discrete": priors.Discrete,
    "uniform": priors.Uniform,
}
LIKELIHOODS = {
    "gaussian": likelihoods.Gaussian,
    "laplace_noise": likelihoods.Laplace,
    "probit": likelihoods.Probit,
    "logistic": likelihoods.Logistic,
    "quantized": likelihoods.Quantized,
    "poisson_exp": lambda: likelihoods.Poisson("log"),
    "poisson_linear": likelihoods.Poisson,
    "magnitude": likelihoods.Magnitude,
}


class Errors(NamedTuple):
    mean: float  # in posterior standard deviations, beyond the rounding of the inputs
    var: float  # relative, where float32 can hold it
    log_evidence: float  # relative, or absolute under 1
    finite_gradients: bool


@jax.jit
def _evaluate(model: Any, y: Any, r: Any, var: Any) -> tuple[Any, Any]:
    given = () if y is None else (y,)

    def outputs(model: Any, r: Any, var: Any) -> tuple[jax.Array, ...]:
        return *model.posterior(*given, r, var), model.log_evidence(*given, r, var)

    def added(*inputs: Any) -> jax.Array:
        mean, var, _, _, log_evidence = outputs(*inputs)
        return jnp.real(mean) + var + log_evidence

    return outputs(model, r, var), jax.grad(added, (0, 1, 2))(model, r, var)


def errors(row: dict, model: Any = None) -> Errors:
    """Of `model`; by default, of the built-in one that the row describes."""

    def number(value: Any) -> Any:
        is_pair = row["kind"].endswith("complex") and np.shape(value)[-1:] == (2,)
        return np.array(value) @ [1, 1j] if is_pair else value

    parameters, y = {name: number(value) for name, value in row["params"].items()}, row.get("y")
    if row["kind"] == "quantized":
        parameters["edges"], y = [float(edge) for edge in y], 1.0
    model = model or (PRIORS | LIKELIHOODS)[row["kind"].removesuffix("_complex")](**parameters)
    r, mean = number(row["mean_in"]), number(row["mean"])
    outputs, slopes = _evaluate(model, y, np.array(r), row["var_in"])
    found, var, _, _, log_evidence = (complex(v) for v in outputs)
    miss = max(abs(found - mean) - 2 * EPS * max(abs(r), abs(mean)), 0)
    return Errors(
        miss / max(row["var"], 1e-70) ** 0.5,
        abs(var - row["var"]) / max(row["var"], 1e-34),
        abs(log_evidence - row["log_z"]) / max(abs(row["log_z"]), 1),
        all(np.isfinite(v).all() for v in (*outputs, *jax.tree.leaves(slopes))),
    )


def kinds() -> tuple[list[str], list[str]]:
    """Of the rows: those of priors, and those of likelihoods."""
    found = {row["kind"] for row in json.loads(ROWS.read_text())}
    of_priors = {kind for kind in found if kind.removesuffix("_complex") in PRIORS}
    return sorted(of_priors), sorted(found - of_priors)


def assert_exact(kind: str, make: Any = None, evidence_tolerance: float = 1e-3) -> None:
    """On every row of this kind. `make` builds a model from the parameters of a row."""
    rows = [row for row in json.loads(ROWS.read_text()) if row["kind"] == kind]
    assert rows, kind
    for row in rows:
        found = errors(row, make and make(**row["params"]))
        assert np.max([found.mean, found.var]) < 0.01, (row, found)
        assert found.log_evidence < evidence_tolerance, (row, found)
        assert found.finite_gradients, row
