"""The sampler against full enumeration of the supports, and on designs that do not mix x."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jamp
from jamp import likelihoods, operators, priors
from jamp.solvers.gibbs._sparsity import ByRuns
from tests.problems import distance, normal

RATE, NOISE = 0.2, 0.05


def coherent(is_complex, snapshots):
    """Ten columns of unit length, whose neighbours correlate by about 0.8."""
    rng = np.random.default_rng(0)
    A = np.cumsum(normal(rng, (8, 14), is_complex), axis=1)[:, 4:]
    A /= np.linalg.norm(A, axis=0)
    x = np.zeros((10, snapshots), A.dtype)
    x[[2, 7]] = normal(rng, (2, snapshots), is_complex)
    return A, A @ x + NOISE**0.5 * normal(rng, (8, snapshots), is_complex)


def enumerated(A, y):
    """The inclusion probabilities, the means and variances of x, and the variances of A x."""
    supports = np.array(list(itertools.product([0.0, 1.0], repeat=A.shape[1])))
    seen = A * supports[:, None]
    C = seen @ seen.conj().mT + NOISE * np.eye(len(A))
    whitened, half = np.linalg.solve(C, y[None]), 1 if np.iscomplexobj(A) else 0.5
    misfits = np.sum(y.conj() * whitened, (1, 2)).real + y.shape[1] * np.linalg.slogdet(C)[1]
    weights = softmax(supports.sum(1) * np.log(RATE / (1 - RATE)) - half * misfits)
    means = seen.conj().mT @ whitened
    covariances = supports[:, None] * np.eye(10) - seen.conj().mT @ np.linalg.solve(C, seen)
    mean = np.tensordot(weights, means, 1)

    def variances(B):
        own = np.einsum("ij,sjk,ik->si", B, covariances, B.conj()).real
        return np.tensordot(weights, own[..., None] + abs(B @ (means - mean)) ** 2, 1)

    return weights @ supports, mean, variances(np.eye(10)), variances(A)


def sampled(A, y, **options):
    kind = priors.GroupSparse if y.ndim > 1 else priors.BernoulliGaussian
    model = kind(RATE, var=1.0), likelihoods.Gaussian(NOISE)
    return jamp.solve(A, y, *model, jamp.Gibbs(), **options)


@pytest.mark.parametrize(("is_complex", "snapshots"), [(False, 1), (True, 3)])
def test_it_agrees_with_enumeration(is_complex, snapshots):
    A, y = coherent(is_complex, snapshots)
    support, x, var, z_var = enumerated(A, y)
    found = sampled(A, y.squeeze())
    assert found.converged
    assert found.solver == "Gibbs"
    assert np.sum((support > 0.05) & (support < 0.95)) >= 2
    np.testing.assert_allclose(found.support.reshape(10, -1)[:, 0], support, atol=0.03)
    assert distance(found.x, x.squeeze()) < 0.06
    assert distance(found.var, var.squeeze()) < 0.1
    assert distance(found.z_var, z_var.squeeze()) < 0.1


def test_its_gradient_sees_the_support_change():
    (A, y), weights = coherent(False, 1), np.cos(np.arange(10.0))

    def exact(y):
        return weights @ enumerated(A, y)[1][:, 0]

    slopes = [(exact(y + step) - exact(y - step)) / 2e-5 for step in 1e-5 * np.eye(8)[..., None]]
    found = jax.grad(lambda y: sampled(A, y).x @ weights)(jnp.float32(y[:, 0]))
    assert distance(found, np.array(slopes)) < 0.1


def test_a_lane_that_is_not_finite_leaves_the_others_alone():
    A, y = coherent(False, 1)
    lanes = np.stack([y[:, 0], np.full(8, np.nan)]).astype("f4")
    found = jax.jit(jax.vmap(lambda y: sampled(A, y)))(lanes)
    assert found.status.tolist() == [jamp.Status.CONVERGED, jamp.Status.INVALID_INPUT]
    assert distance(found.x[0], enumerated(A, y)[1][:, 0]) < 0.06


def test_it_needs_no_matrix_for_a_padded_fourier_grid():
    rng, size = np.random.default_rng(0), 2**14
    A = operators.Fourier(size, np.arange(size) < 256)
    x = np.zeros(size, complex)
    x[[1000, 9000]] = [1, 0.5j]
    z = np.asarray(A @ x.astype("c8"))
    y = z + 0.1 * z.std() * normal(rng, 256, True)
    found = jamp.solve(A, y, solver=jamp.Gibbs(slots=6), steps=18)
    assert distance(found.z, z) < 0.03
    assert float(found.support[990:1010].sum()) == pytest.approx(1, abs=0.2)


def test_it_says_when_its_slots_are_too_few():
    rng = np.random.default_rng(0)
    A, x = normal(rng, (40, 30)), np.where(np.arange(30) < 8, 1.0, 0)
    with pytest.warns(jamp.ConvergenceWarning):
        found = jamp.solve(
            A, A @ x, priors.BernoulliGaussian(0.3), solver=jamp.Gibbs(slots=4), steps=30
        )
    assert found.status == jamp.Status.UNRELIABLE


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ((priors.Laplace(),), "as its prior"),
        ((None, likelihoods.Laplace()), "Gaussian noise"),
        ((priors.BernoulliGaussian(mean=jamp.Learn()),), "learns no means"),
    ],
)
def test_a_model_that_it_cannot_sample_is_refused(model, cause):
    A, y = coherent(False, 1)
    with pytest.raises(TypeError, match=cause):
        jamp.solve(A, y[:, 0], *model, solver=jamp.Gibbs())


def test_the_prior_over_runs_gives_each_count_its_probability():
    prior = ByRuns.of(8, 8, True, np.dtype("float32"))
    supports = np.array(list(itertools.product([False, True], repeat=8)))
    logs = np.asarray(jax.vmap(prior.log_probability)(supports))
    np.testing.assert_allclose(
        np.bincount(supports.sum(1), np.exp(logs)), 1 / np.arange(1, 10), 1e-5
    )
    odds = np.asarray(jax.vmap(prior.log_odds_of_adding)(supports))
    added = logs[np.arange(256)[:, None] | (1 << np.arange(8)[::-1])] - logs[:, None]
    np.testing.assert_allclose(odds[~supports], added[~supports], atol=1e-5)
