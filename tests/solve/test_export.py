"""Everything lowers for CUDA and TPU, with no call to the host and no rounded product."""

import re

import jax
import numpy as np
import pytest
import scipy.sparse

import jamp
from jamp import denoisers, ensembles, layers, learn, likelihoods, operators, priors
from tests.problems import SOLVERS, M, N

MATRIX, VECTOR, IMAGE = (jax.ShapeDtypeStruct(v, np.float32) for v in ((M, N), (M,), (32, 32)))
SPARSE = priors.BernoulliGaussian(0.1, var=1.0)


def with_matrix(solver, *model):
    return lambda A, y: jamp.solve(A, y, *model, solver=solver).x, MATRIX, VECTOR


def deblurring(solver, denoiser):
    def solve(y):
        blur = operators.Convolution(np.ones((3, 3)) / 9, y.shape)
        return jamp.solve(blur, y, denoiser(), solver=solver).x

    return solve, IMAGE


def relaxed(y):
    A = scipy.sparse.random_array((M, N), density=0.05, rng=np.random.default_rng(0))
    return jamp.solve(A, y, solver=jamp.RelaxedBP()).x


def generative(A, y):
    prior = priors.Generative([layers.Linear(A.T[:, :20]), layers.ReLU()])
    return jamp.solve(A, y, prior, solver=jamp.MLVAMP()).x


def implicit(A, y):
    def first(y):
        return jamp.solve(A, y, SPARSE, None, jamp.GAMP(), gradient="implicit").x[0]

    return jax.grad(first)(y)


def predicted(m):
    return jamp.state_evolution(ensembles.IID(m, N), SPARSE, likelihoods.Gaussian(0.01)).mse


PROGRAMS = {
    **{name: with_matrix(solver) for name, solver in SOLVERS.items() if name != "RelaxedBP"},
    "signs": with_matrix(jamp.GAMP(), SPARSE, likelihoods.Probit()),
    "Gibbs": with_matrix(jamp.Gibbs()),
    "RelaxedBP": (relaxed, VECTOR),
    "MLVAMP": (generative, MATRIX, VECTOR),
    "BiGAMP": (lambda Y: jamp.factorize(Y, 3).left, MATRIX),
    "calibrate": (lambda A, Y: jamp.calibrate(A, Y[:, :4]).gains, MATRIX, MATRIX),
    "HQS": deblurring(jamp.HQS(), denoisers.pretrained),
    "ADMM": deblurring(jamp.ADMM(), denoisers.TotalVariation),
    "RED": deblurring(jamp.RED(), denoisers.BM3D),
    "ProximalGradient": deblurring(jamp.ProximalGradient(), denoisers.Wavelet),
    "DiffPIR": deblurring(jamp.DiffPIR(), denoisers.NonLocalMeans),
    "LAMP": (lambda y: learn.LAMP(np.eye(M, N), 3)(y), VECTOR),
    "implicit gradient": (implicit, MATRIX, VECTOR),
    "state evolution": (predicted, jax.ShapeDtypeStruct((), np.float32)),
}


def rounded_products(program, *arguments):
    """Those of floats that ask for less than full precision. A call to the host raises."""
    module = jax.export.export(jax.jit(program), platforms=["cuda", "tpu"])(*arguments)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution)\b.*f32.*", module.mlir_module())
    return [v for v in products if "HIGHEST" not in v]


@pytest.mark.parametrize("case", PROGRAMS.values(), ids=PROGRAMS)
def test_lowers_for_accelerators(case):
    assert rounded_products(*case) == []


def test_every_solver_is_among_them():
    members = {name: getattr(jamp, name) for name in jamp.__all__}
    solvers = {
        k for k, v in members.items() if isinstance(v, type) and issubclass(v, jamp.Solver)
    } - {"Solver"}
    assert len(solvers) > 10
    assert solvers <= set(PROGRAMS)


def test_both_faults_would_show():
    assert rounded_products(lambda A, y: y @ A, MATRIX, VECTOR)
    with pytest.raises(NotImplementedError, match="callback"):
        rounded_products(lambda y: jax.pure_callback(np.sin, VECTOR, y), VECTOR)
