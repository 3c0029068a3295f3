"""Completion, dictionaries and calibration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jamp
from jamp import ambiguity, likelihoods, priors
from tests.problems import distance
from tests.problems.bilinear import low_rank, sparse_codes, thinned_array
from tests.problems.families import nmse_db

SHAPE = (90, 120)


def problem(seed=0, snr=np.inf, is_complex=False):
    return low_rank(seed, 0.4, snr, SHAPE, 3, is_complex)


@pytest.mark.parametrize("is_complex", [False, True])
def test_completion_is_exact_without_noise_in_any_units(is_complex):
    Z, Y = problem(is_complex=is_complex)
    for unit in (1.0, 1e-12, 1e12):
        found = jamp.factorize(unit * Y, 3)
        assert found.converged
        assert nmse_db(np.asarray(found.product, complex) / unit, Z) < -70


def test_the_rank_the_noise_and_the_error_are_found():
    for seed in range(3):
        Z, Y = problem(seed, 30)
        found = jamp.factorize(Y)
        assert (found.rank, found.left.shape) == (3, (90, 3))
        assert float(found.likelihood.noise_var) == pytest.approx(Z.var() / 1e3, rel=0.1)
        error = np.sum((found.product - Z) ** 2)
        assert float(found.product_var.sum() / error) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("offset", [100, 1000])
def test_components_under_a_large_offset_are_kept(offset):
    for seed in range(5):
        Z, Y = low_rank(seed, 0.4, 30, SHAPE, 2)
        found = jamp.factorize(Y + offset)
        assert found.rank == 2
        assert nmse_db(found.product - offset, Z) < -33


def test_a_loud_column_gets_no_component_of_its_own():
    loud = np.r_[100, np.ones(SHAPE[1] - 1)]
    for seed in range(6):
        Z, Y = problem(seed, 30)
        assert jamp.factorize(Y + Z * (loud - 1)).rank == 3


def test_non_negative_factors():
    rng, law = np.random.default_rng(1), priors.BernoulliExponential()
    Z = rng.random((90, 3)) @ rng.random((3, 120))
    Y = np.where(np.isnan(problem()[1]), np.nan, Z + 0.01 * rng.standard_normal(SHAPE))
    assert nmse_db(jamp.factorize(Y, 3, left=law, right=law).product, Z) < -40


def test_under_jit_and_vmap_spare_columns_are_zero_and_a_bad_lane_stays_apart():
    Z, Y = problem(snr=30)
    found = jax.jit(jax.vmap(jamp.factorize))(jnp.stack([Y, np.where(np.eye(*SHAPE), np.inf, Y)]))
    assert found.status.tolist() == [0, jamp.Status.INVALID_INPUT]
    assert found.rank[0] == 3
    assert found.left.shape[2] > 3
    assert not found.left[0, :, 3:].any()
    assert np.isnan(found.left[1]).all()
    assert nmse_db(found.product[0], Z) < -36


def test_nan_masks_and_sparse_matrices_agree_and_empty_rows_get_the_prior():
    _, Y = problem(snr=30)
    Y[0], Y[:, 1], Y[2, 2] = np.nan, np.nan, 0
    seen = ~np.isnan(Y)
    listed = scipy.sparse.csr_array((Y[seen], np.nonzero(seen)), SHAPE)
    expected = jamp.factorize(Y, 3)
    for form in (np.ma.masked_array(np.nan_to_num(Y, nan=9), ~seen), listed):
        found = jamp.factorize(form, 3)
        assert distance(found.product, expected.product) < 1e-3
    assert (
        distance(found.at([5, 6], [7, -1]), found.product[np.array([5, 6]), np.array([7, -1])])
        < 1e-6
    )
    np.testing.assert_allclose(np.r_[found.left[0], found.right[:, 1]], 0, atol=1e-6)
    np.testing.assert_allclose(found.left_var[0], 1, rtol=1e-3)
    np.testing.assert_allclose(found.right_var[:, 1], found.right_prior.var[:, 0], rtol=0.02)


def test_outliers_and_signs():
    (Z, Y), rng = low_rank(0, 0.8, 40, SHAPE, 3), np.random.default_rng(9)
    spoilt = np.where(rng.random(SHAPE) < 0.1, Y + 20 * rng.standard_normal(SHAPE), Y)
    robust = jamp.factorize(spoilt, likelihood=likelihoods.GaussianMixture())
    assert robust.rank == 3
    assert nmse_db(robust.product, Z) < -45
    signs = jamp.factorize(np.sign(Y), 3, likelihood=likelihoods.Probit())
    assert np.mean((np.sign(signs.product) == np.sign(Z))[np.isnan(Y)]) > 0.95


@pytest.mark.parametrize(
    "shared", [0, 0.5, np.cos(np.arange(20))[:, None]], ids=["none", "mean", "wave"]
)
def test_a_dictionary_is_learned_whatever_its_atoms_share(shared):
    D, X = sparse_codes(0)
    D = D + shared
    found = jamp.factorize(D @ X, 20, right=priors.BernoulliGaussian())
    assert ambiguity.error_up_to_permutation(found.left, D) < 1e-6
    assert float(found.right_prior.rate) == pytest.approx(0.25, abs=0.01)


@pytest.mark.usefixtures("float64")
def test_the_gradient_of_a_factorisation():
    Z, Y = low_rank(0, 0.7, 20, (12, 15), 1)

    @jax.jit
    def loss(noise_var):
        model = {"left": priors.Gaussian(var=1.0), "likelihood": likelihoods.Gaussian(noise_var)}
        found = jamp.factorize(Y, 1, **model, solver=jamp.BiGAMP(0.4), steps=40, tol=0)
        return jnp.sum((found.product - Z) ** 2)

    expected = float(loss(0.1 + 1e-6) - loss(0.1 - 1e-6)) / 2e-6
    assert float(jax.grad(loss)(0.1)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("Y", "options", "named"),
    [
        (np.ones((4, 6)), {"rank": 5}, "rank 5 is too large"),
        (problem()[1], {"rank": 30}, "rank 30 is too large"),
        (np.full((4, 6), np.nan), {}, "no observed entry"),
        (np.full((4, 6), np.inf), {}, "infinity"),
        (np.ones(6), {}, "matrix"),
        (np.ones((4, 6)), {"right": priors.BernoulliGaussian()}, "give rank"),
        (np.full((4, 6), 3), {"likelihood": likelihoods.Probit()}, "Y holds 3"),
        (scipy.sparse.coo_array(([1, 2], ([0, 0], [1, 1]))), {}, "twice"),
    ],
)
def test_mistakes_are_named(Y, options, named):
    with pytest.raises(ValueError, match=named):
        jamp.factorize(Y, **options)


def test_blind_calibration_is_near_the_calibrated_array():
    A, X, gains, Y = thinned_array(0, 64, 128, 5, 16)
    found, known = jamp.calibrate(A, Y), jamp.solve(gains[:, None] * A, Y).x
    assert found.converged
    assert ambiguity.error_up_to_scale(found.x, X) < 1.26 * ambiguity.error_up_to_scale(known, X)
    error = ambiguity.error_up_to_scale(found.gains, gains)
    assert float(found.gains_var.mean()) == pytest.approx(error, rel=0.5)
    with pytest.raises(ValueError, match="one scene"):
        jamp.calibrate(A, (gains * (A @ X[:, 0]))[:, None] + Y - gains[:, None] * (A @ X))
    taper = np.logspace(2, 4, 64)
    tapered = jamp.calibrate(A, taper[:, None] * Y, gains=taper)
    assert ambiguity.error_up_to_scale(np.asarray(tapered.gains) / taper, gains) < 1e-2
    with pytest.raises(ValueError, match="at least 2 snapshots"):
        jamp.calibrate(A, Y[:, 0])


def test_errors_up_to_an_ambiguity():
    rng = np.random.default_rng(0)
    truth = np.linalg.qr(rng.standard_normal((9, 5)))[0]
    shuffled = truth[:, [2, 0, 3, 1]] * [1j, -2, 3, 0.1]
    assert ambiguity.error_up_to_permutation(shuffled, truth) == pytest.approx(0.2)
    assert ambiguity.error_up_to_basis(shuffled @ rng.random((4, 4)), truth) == pytest.approx(0.2)
    assert ambiguity.error_up_to_scale(
        2j * (truth[:, 0] + truth[:, 1]), truth[:, 0]
    ) == pytest.approx(0.5)
