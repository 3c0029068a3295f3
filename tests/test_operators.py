"""Every operator against the matrix that NumPy makes of it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from jamp import ensembles, operators
from tests.problems import distance, normal, ridge

rng = np.random.default_rng(0)
WIDE, TALL = normal(rng, (7, 12)), normal(rng, (15, 12), is_complex=True)
MASK = rng.random((3, 4)) < 0.6
DFT = np.kron(np.fft.fft(np.eye(3), norm="ortho"), np.fft.fft(np.eye(4), norm="ortho"))
RFFT = np.fft.rfft(np.eye(12), axis=0)
REPEATS = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([0, 0, 2], [1, 1, 0])), shape=(3, 4))

CASES = {
    "dense": (lambda: operators.Dense(WIDE), WIDE),
    "dense complex": (lambda: operators.Dense(TALL), TALL),
    "sparse": (lambda: operators.Sparse(scipy.sparse.csc_array(TALL)), TALL),
    "sparse with repeats": (lambda: operators.Sparse(REPEATS), REPEATS.toarray()),
    "mask": (lambda: operators.Mask(MASK), np.eye(12)[MASK.ravel()]),
    "fourier": (lambda: operators.Fourier((3, 4)), DFT),
    "partial fourier": (lambda: operators.Fourier((3, 4), MASK), DFT[MASK.ravel()]),
    "function": (lambda: operators.Function(jnp.cumsum, 12, float), np.tri(12)),
    "function to complex": (lambda: operators.Function(jnp.fft.rfft, 12, float), RFFT),
    "complex function": (lambda: operators.Function(jnp.fft.fft2, (3, 4)), DFT * 12**0.5),
    "adjoint": (lambda: operators.Fourier((3, 4), MASK).H, DFT[MASK.ravel()].conj().T),
    "product": (lambda: operators.Dense(TALL) @ operators.Dense(WIDE).H, TALL @ WIDE.T),
    "orthonormal product": (
        lambda: operators.Mask(MASK) @ operators.Fourier((3, 4)).H,
        DFT.conj().T[MASK.ravel()],
    ),
    "factorized": (lambda: operators.Factorized(WIDE), WIDE),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_complex", [False, True])
def test_operator_is_its_matrix(name, is_complex):
    make, matrix = CASES[name]
    A, rng = make(), np.random.default_rng(1)
    x, y = normal(rng, A.input_shape, is_complex), normal(rng, A.output_shape, is_complex)
    assert distance((A @ x).ravel(), matrix @ x.ravel()) < 1e-5
    assert distance((A.H @ y).ravel(), matrix.conj().T @ y.ravel()) < 1e-5
    assert distance(A.to_matrix(), matrix) < 1e-5

    expected = ridge(matrix, y.ravel(), 0.3)
    solved = jax.jit(lambda A, y: A.ridge(y, 0.3))(A, y)
    assert distance(solved.x.ravel(), expected) < 1e-4
    assert distance(solved.residual.ravel(), y.ravel() - matrix @ expected) < 1e-4

    if A.has_squares:
        u, v = jnp.asarray(np.abs(x)), jnp.asarray(np.abs(y))
        assert distance(A.squared(u).ravel(), np.abs(matrix) ** 2 @ np.ravel(u)) < 1e-5
        assert distance(A.squared_adjoint(v).ravel(), np.ravel(v) @ np.abs(matrix) ** 2) < 1e-5


def test_a_last_axis_holds_columns():
    X = normal(rng, (12, 5))
    assert distance(operators.Dense(WIDE) @ X, WIDE @ X) < 1e-5


def test_conjugate_gradients_see_past_a_dominant_direction():
    rng = np.random.default_rng(0)
    A, y = normal(rng, (60, 100)) + 30, 1000 + normal(rng, 60)
    assert (
        distance(operators.Dense(A).ridge(jnp.asarray(y), 1.0, tol=0.01).x, ridge(A, y, 1)) < 0.01
    )


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: operators.Dense(np.ones(3)), "matrix"),
        (lambda: operators.Dense(WIDE) @ np.ones(5), "shape"),
        (lambda: operators.Dense(WIDE) @ operators.Dense(WIDE), "compose"),
        (lambda: operators.Mask([0, 2, 5]), "boolean"),
        (lambda: operators.Mask([False, False]), "nothing"),
        (lambda: jax.jit(operators.Mask)(MASK), "traced"),
        (lambda: operators.Fourier((4, 3), MASK), "mask"),
        (lambda: operators.Function(jnp.tanh, 5, float), "not linear"),
        (lambda: operators.Function(lambda x: x + 1, 5, float), "not linear"),
        (lambda: operators.Function(jnp.conj, 5, complex), "not linear"),
        (lambda: ensembles.Spectrum([1.0, -1.0], 2, 3), "singular_values"),
        (lambda: ensembles.IID(0, 3), "m must"),
    ],
)
def test_bad_operators_are_refused(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()


@pytest.mark.parametrize("dtype", [float, complex])
def test_ensembles_draw_what_they_describe(dtype):
    A = np.asarray(ensembles.IID(200, 300, dtype=dtype).sample(jax.random.key(0)))
    assert np.iscomplexobj(A) == (dtype is complex)
    assert np.var(A) == pytest.approx(1 / 200, rel=0.03)
    B = np.asarray(ensembles.Spectrum([3, 2, 0.5], 4, 6, dtype=dtype).sample(jax.random.key(0)))
    np.testing.assert_allclose(np.linalg.svd(B)[1], [3, 2, 0.5, 0], atol=1e-5)
