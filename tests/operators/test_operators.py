"""Every operator against the matrix that NumPy makes of it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import pytest
import pywt
import scipy.fft
import scipy.linalg
import scipy.sparse

from jamp import ensembles, operators, testing
from tests.problems import distance, normal

pytestmark = pytest.mark.small

rng = np.random.default_rng(0)
WIDE, TALL = normal(rng, (7, 12)), normal(rng, (15, 12), is_complex=True)
MASK = rng.random((3, 4)) < 0.6
DFT = np.kron(np.fft.fft(np.eye(3), norm="ortho"), np.fft.fft(np.eye(4), norm="ortho"))
RFFT = np.fft.rfft(np.eye(12), axis=0)
REPEATS = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([0, 0, 2], [1, 1, 0])), shape=(3, 4))
POINTS = rng.uniform(-2, 2, (9, 2))


def cosines(n):
    return scipy.fft.dct(np.eye(n), norm="ortho", axis=0)


def wavelets(shape, name, levels):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    transforms = (pywt.wavedecn(unit, name, "periodization", levels) for unit in units)
    return np.stack([pywt.coeffs_to_array(parts)[0].ravel() for parts in transforms], 1)


def waves(shape, frequencies):
    places = np.indices(shape).reshape(len(shape), -1) - np.array(shape)[:, None] // 2
    return np.exp(-2j * np.pi * frequencies @ places) / np.prod(shape) ** 0.5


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
    "dct": (lambda: operators.DCT((3, 4), MASK), np.kron(cosines(3), cosines(4))[MASK.ravel()]),
    "hadamard": (lambda: operators.Hadamard((8, 16)), scipy.linalg.hadamard(128) / 128**0.5),
    "wavelet": (lambda: operators.Wavelet((16, 12), "db2", 2), wavelets((16, 12), "db2", 2)),
    "nonuniform": (lambda: operators.NonuniformFourier((3, 4), POINTS), waves((3, 4), POINTS)),
    "stack": (
        lambda: operators.Stack(WIDE, operators.Diagonal(TALL[0])),
        np.vstack([WIDE, np.diag(TALL[0])]),
    ),
    "phases": (lambda: operators.Diagonal(TALL[0], unitary=True), np.diag(np.sign(TALL[0]))),
    "lineax": (
        lambda: operators.as_operator(2 * lineax.MatrixLinearOperator(jnp.asarray(WIDE))),
        2 * WIDE,
    ),
    "own adjoint": (
        lambda: operators.Function(jnp.cumsum, 12, adjoint=lambda y: jnp.cumsum(y[::-1])[::-1]),
        np.tri(12),
    ),
    "factorized": (lambda: operators.Factorized(WIDE), WIDE),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_is_its_matrix_and_passes_the_public_check(name):
    make, matrix = CASES[name]
    A = make()
    assert distance(eqx.filter_jit(type(A).to_matrix)(A), matrix) < 3e-5
    testing.check_operator(A)


def test_a_real_input_stays_real_behind_a_real_operator():
    spectrum = operators.Function(jnp.fft.rfft, 12, float)
    assert (spectrum @ operators.Dense(WIDE.T)).expects_real
    assert not (spectrum @ operators.Dense(TALL.T)).expects_real


def test_a_wavelet_transform_is_orthonormal_at_odd_sizes():
    matrix = np.asarray(jax.jit(operators.Wavelet((13, 7), "db2", 2).to_matrix)())
    assert distance(matrix.T @ matrix, np.eye(91)) < 1e-5


@pytest.mark.parametrize("shape", [(4001,), (6, 5, 8)])
def test_the_nonuniform_transform_is_a_direct_sum(shape):
    rng = np.random.default_rng(0)
    frequencies, x = rng.uniform(-30, 30, (200, len(shape))), normal(rng, shape, is_complex=True)
    A, matrix = operators.NonuniformFourier(shape, frequencies), waves(shape, frequencies)
    z, back = jax.jit(lambda A: (A @ x, A.H @ (matrix @ x.ravel())))(A)
    assert distance(z, matrix @ x.ravel()) < 3e-5
    assert distance(back.ravel(), matrix.conj().T @ matrix @ x.ravel()) < 3e-5


class Twist(operators.Operator):
    """A user's operator."""

    there: complex
    back: complex
    input_shape = output_shape = (4,)
    is_complex = True

    def forward(self, x):
        return self.there * x.astype(complex)

    def adjoint(self, y):
        return self.back * y.astype(complex)


def test_the_public_check_catches_a_false_claim():
    class Boastful(Twist):
        has_orthonormal_rows = True

    testing.check_operator(Twist(2j, -2j))
    with pytest.raises(AssertionError, match="ridge"):
        testing.check_operator(Boastful(2j, -2j))


def test_a_last_axis_holds_columns():
    X = normal(rng, (12, 5))
    assert distance(operators.Dense(WIDE) @ X, WIDE @ X) < 1e-5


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
        (lambda: operators.Function(jnp.cumsum, 5, adjoint=jnp.cumsum), "adjoint is wrong"),
        (lambda: operators.Function(jnp.fft.fft, 5, adjoint=jnp.fft.ifft), "adjoint is wrong"),
        (lambda: operators.Function(jnp.cumsum, 5, adjoint=lambda y: y * jnp.nan), "adjoint is"),
        (lambda: Twist(1j, 1j), "adjoint is wrong"),
        (lambda: operators.Hadamard(12), "powers of two"),
        (lambda: operators.Wavelet(16, "bior2.2"), "orthogonal"),
        (lambda: operators.NonuniformFourier((4, 4), np.zeros((2, 9))), "frequencies"),
        (lambda: operators.NonuniformFourier(4, [np.nan]), "finite"),
        (lambda: operators.Stack(WIDE, WIDE.T), "one shape"),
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
