"""Arrays as people bring them give the clean result, or an error that names the cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jamp
from jamp import likelihoods, operators, priors
from tests.problems import M, N, distance, draw, normal, ridge, sparse, true_model

pytestmark = pytest.mark.small

P = draw("zero_one")

FORMS = {
    "lists": lambda A, y: (A.tolist(), y.tolist()),
    "np.matrix": lambda A, y: (A.view(np.matrix), y),
    "integers": lambda A, y: (A.astype(np.int8), y),
    "booleans": lambda A, y: (A.astype(bool), y),
    "objects": lambda A, y: (A.astype(object), y.astype(object)),
    "half precision": lambda A, y: (A.astype(np.float16), y),
    "big-endian": lambda A, y: (A.astype(">f8"), y.astype(">f4")),
    "column order": lambda A, y: (np.asfortranarray(A), np.repeat(y, 2)[::2]),
    "scipy.sparse": lambda A, y: (scipy.sparse.csr_matrix(A.astype(int)), y),
    "JAX arrays": lambda A, y: (jnp.asarray(A, jnp.int32), jnp.asarray(y)),
    "nothing masked": lambda A, y: (np.ma.array(A), np.ma.array(y)),
    "Sparse": lambda A, y: (operators.Sparse(scipy.sparse.csr_array(A)), y),
}


@pytest.fixture(scope="module")
def clean():
    return jamp.solve(P.A, P.y)


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_same_numbers(form, clean):
    assert distance(jamp.solve(*FORMS[form](P.A, P.y)).x, clean.x) < 1e-4


def test_a_column_vector(clean):
    assert distance(jamp.solve(P.A, P.y[:, None]).x, clean.x[:, None]) < 1e-4


@pytest.mark.parametrize("family", ["zero_one", "condition_100"])
def test_units_do_not_matter(family):
    p = draw(family)
    clean = jamp.solve(p.A, p.y)
    for a in (1e-14, 1, 1e14):
        for b in (1e-14, 1, 1e14):
            solution = jamp.solve(p.A * a, p.y * b)
            assert distance(np.asarray(solution.x, float) * a / b, clean.x) < 1e-3
            if 1e-15 < b / a < 1e15:  # beyond that, a variance is outside float32
                assert distance(np.asarray(solution.var, float) * (a / b) ** 2, clean.var) < 0.02


def test_given_parameters_are_in_the_users_units():
    expected = jamp.solve(P.A, P.y, *true_model(P)).x
    model = priors.BernoulliGaussian(0.1, var=1e-28), likelihoods.Gaussian(P.noise_var * 1e-20)
    assert distance(jamp.solve(P.A * 1e4, P.y * 1e-10, *model).x * 1e14, expected) < 1e-3


@pytest.mark.parametrize("family", ["iid", "condition_100"])
def test_zero_rows_and_columns(family):
    p = draw(family)
    solution = jamp.solve(np.pad(p.A, ((40, 0), (0, 30))), np.pad(p.y, (40, 0)))
    assert distance(solution.x[:N], jamp.solve(p.A, p.y).x) < 0.3 * distance(solution.x[:N], p.x)
    assert not solution.x[N:].any()
    prior = solution.prior
    np.testing.assert_allclose(solution.var[N:], prior.weights @ prior.vars, rtol=0.02)


@pytest.mark.parametrize("family", ["iid", "condition_100"])
def test_masks_leave_measurements_out(family):
    p = draw(family, m=M + 40)
    keep = np.arange(M + 40) >= 40
    expected, y = jamp.solve(p.A[keep], p.y[keep]).x, np.where(keep, p.y, np.nan)
    for solution in (jamp.solve(p.A, y, mask=keep), jamp.solve(p.A, np.ma.masked_invalid(y))):
        assert distance(solution.x, expected) < 1e-3
        assert distance(solution.z, p.A @ p.x) < 0.02


def test_columns_are_separate_problems():
    rng = np.random.default_rng(0)
    A = draw().A
    X = sparse(rng, (N, 3)) * [1, 1e5, 0]
    Y = A @ X + normal(rng, (M, 3)) * [0.01, 10, 0]
    mask = rng.random(Y.shape) < 0.95
    solution = jamp.solve(A, Y, mask=mask)
    assert solution.converged.tolist() == [True] * 3
    assert not solution.x[:, 2].any()
    again = jamp.solve(A, Y, solution.prior, solution.likelihood, mask=mask)
    for k in range(2):
        alone = jamp.solve(A, Y[:, k], mask=mask[:, k])
        assert distance(solution.x[:, k], alone.x) < 1e-3
        assert distance(again.x[:, k], alone.x) < 1e-3
        assert distance(solution.likelihood.noise_var[k], alone.likelihood.noise_var) < 0.01


def test_learned_parameters_stay_with_their_column_when_sizes_coincide():
    rng = np.random.default_rng(0)
    A, Y = normal(rng, (12, 5)), normal(rng, (12, 12)) * np.geomspace(1, 100, 12)
    first = jamp.solve(A, Y, priors.Gaussian(var=1.0))
    assert distance(jamp.solve(A, Y, first.prior, first.likelihood).x, first.x) < 0.01
    with pytest.raises(ValueError, match="one per entry or one per column"):
        jamp.solve(A, Y, likelihood=likelihoods.Gaussian(np.ones(12)))


@pytest.mark.parametrize("family", ["iid", "condition_100"])
def test_real_matrix_with_complex_measurements(family):
    A, x = draw(family).A, sparse(np.random.default_rng(0), N, is_complex=True)
    assert distance(jamp.solve(A, A @ x).x, x) < 1e-3


def test_real_signal_under_complex_measurements():
    rng = np.random.default_rng(0)
    mask, x = rng.random((32, 32)) < 0.25, sparse(rng, (32, 32))
    y = np.fft.fft2(x, norm="ortho")[mask] + 0.003 * normal(rng, mask.sum(), is_complex=True)
    solution = jamp.solve(operators.Fourier((32, 32), mask), y, dtype=float)
    assert solution.x.dtype == np.float32
    assert distance(solution.x, x) < 0.02
    assert distance(solution.z, y) < 0.02
    assert float(solution.likelihood.noise_var) == pytest.approx(0.003**2, rel=0.3)


@pytest.mark.parametrize("family", ["iid", "condition_100", "rank_deficient", "partial_dct"])
def test_no_noise(family):
    p = draw(family)
    assert distance(jamp.solve(p.A, p.A @ p.x).x, p.x) < 1e-4
    assert distance(jamp.solve(p.A, p.A @ p.x, None, likelihoods.Gaussian(0)).x, p.x) < 1e-4


@pytest.mark.parametrize("family", ["iid", "condition_100"])
def test_more_measurements_than_unknowns(family):
    rng = np.random.default_rng(0)
    A, x = draw(family).A.T, normal(rng, M)
    assert distance(jamp.solve(A, A @ x).x, x) < 1e-3
    y = A @ x + 0.01 * normal(rng, N)
    assert distance(jamp.solve(A, y).x, x) < 1.05 * distance(ridge(A, y, 1e-4), x)


@pytest.mark.parametrize("family", ["iid", "condition_100"])
def test_zero_measurements_give_zero(family):
    solution = jamp.solve(draw(family).A, np.zeros(M))
    assert solution.converged
    assert not solution.x.any()


@pytest.mark.parametrize("solver", [None, jamp.VAMP()])
def test_a_noise_variance_for_each_measurement(solver):
    p, noise_var = draw(), np.geomspace(1e-2, 1e2, M)
    model = priors.Gaussian(var=1.0), likelihoods.Gaussian(noise_var)
    weights = noise_var**-0.5
    expected = ridge(p.A * weights[:, None], p.y * weights, 1)
    assert distance(jamp.solve(p.A, p.y, *model, solver).x, expected) < 2e-3


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (3, 2), (4, 4)])
def test_the_smallest_problems(shape):
    rng = np.random.default_rng(0)
    A = normal(rng, shape)
    y = A @ normal(rng, shape[1])
    assert distance(jamp.solve(A, y).z, y) < 0.2


def spoiled(array, value):
    array = array.copy()
    array.flat[np.random.default_rng(0).integers(array.size)] = value
    return array


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"y": P.y[:-1]}, "y has shape"),
        ({"y": P.y[None]}, "transpose y"),
        ({"y": np.ones((M, 2, 2))}, "y has shape"),
        ({"y": np.ones((M, 0))}, "y has shape"),
        ({"y": None}, "y must be"),
        ({"y": ["a"] * M}, "y must be"),
        ({"y": spoiled(P.y, np.nan)}, "y is not finite"),
        ({"y": P.y * 1e40}, "too large for float32"),
        ({"A": spoiled(P.A, np.inf)}, "A is not finite"),
        ({"A": spoiled(P.A, np.nan)}, "A is not finite"),
        ({"A": 0 * P.A}, "A is zero"),
        ({"A": P.A[0]}, "A must be a matrix"),
        ({"A": [[1, 2], [3]]}, "A is ragged"),
        ({"A": np.ma.masked_equal(P.A, 0)}, "A has masked"),
        ({"A": jnp.fft.fft}, "operators.Function"),
        ({"mask": np.arange(M)}, "mask must be boolean"),
        ({"mask": np.ones(3, bool)}, "mask has shape"),
        ({"mask": np.zeros(M, bool)}, "mask leaves no"),
        ({"prior": priors.Gaussian}, "prior must be an instance"),
        ({"prior": likelihoods.Gaussian()}, "prior must be"),
        ({"prior": priors.Gaussian(var=np.ones(7))}, "var has shape"),
        ({"prior": priors.Gaussian(mean=1j)}, "dtype=complex"),
        ({"prior": lambda r, var: r[:3]}, "denoiser must return"),
        ({"likelihood": priors.Gaussian()}, "likelihood must be"),
        ({"solver": "gamp"}, "solver must be"),
        ({"solver": jamp.GAMP(jamp.PerStep([1.0])), "steps": 2}, "PerStep has 1"),
        ({"steps": 0}, "steps"),
        ({"steps": 2.5}, "steps"),
        ({"tol": -1}, "tol"),
        ({"dtype": int}, "dtype"),
        ({"key": 0}, "key"),
        ({"init": np.zeros(3)}, "init has shape"),
        ({"init": np.full(N, np.nan)}, "init is not finite"),
        ({"gradient": "magic"}, "gradient"),
    ],
)
def test_bad_input_is_refused_by_name(change, named):
    with pytest.raises((ValueError, TypeError), match=named):
        jamp.solve(**{"A": P.A, "y": P.y} | change)


def test_shapes_raise_inside_jit_too():
    with pytest.raises(ValueError, match="y has shape"):
        jax.jit(jamp.solve)(P.A, P.y[:-1])


@pytest.mark.usefixtures("float64")
def test_precision_follows_y():
    assert jamp.solve(P.A, P.y.astype(np.float32), *true_model(P)).x.dtype == np.float32
    assert distance(jamp.solve(P.A, P.A @ P.x).x, P.x) < 1e-11
