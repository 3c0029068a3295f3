"""Matrices as users have them: with offsets, columns in their own units, and separate blocks."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import jamp
from jamp.bilinear._entries import as_entries
from jamp.bilinear._prediction import Blocks
from tests.bilinear.test_bilinear import SHAPE, problem
from tests.problems import distance, normal
from tests.problems.families import nmse_db

M, N = SHAPE


def test_the_units_of_the_columns_do_not_matter():
    (Z, Y), units = problem(snr=20), 10 ** np.random.default_rng(1).uniform(-4, 4, (1, N))
    plain, scaled = jamp.factorize(Y), jamp.factorize(Y * units)
    assert scaled.rank == 3
    assert distance(scaled.product / units, plain.product) < 0.2 * distance(plain.product, Z)
    error = np.sum((scaled.product / units - Z) ** 2)
    assert np.sum(scaled.product_var / units**2) / error == pytest.approx(1, abs=0.35)
    noise_vars = scaled.likelihood.noise_var * scaled.noise_levels / units[0] ** 2
    assert np.median(noise_vars) == pytest.approx(Z.var() / 100, rel=0.2)


@pytest.mark.parametrize("is_complex", [False, True])
def test_offsets_take_no_component(is_complex):
    (Z, Y), rng = problem(snr=30, is_complex=is_complex), np.random.default_rng(1)
    rows, columns = normal(rng, (M, 1), is_complex), 50 + normal(rng, (1, N), is_complex)
    found = jamp.factorize(Y + rows + columns, 3)
    assert nmse_db(found.product - rows - columns, Z) < -35
    parts = found.left @ found.right + found.row_offsets[:, None] + found.column_offsets[None]
    assert distance(parts, found.product) < 1e-5


@pytest.mark.parametrize("noise", [0, 0.003])
def test_a_positive_matrix_of_low_rank_is_the_product_of_its_factors(noise):
    rng = np.random.default_rng(0)
    Z = rng.random((M, 3)) @ rng.random((3, N))
    found = jamp.factorize(
        np.where(np.isnan(problem()[1]), np.nan, Z + rng.normal(0, noise, SHAPE)), 3
    )
    assert np.sqrt(np.mean((found.left @ found.right - Z) ** 2)) < 0.6 * noise + 1e-4


@pytest.mark.parametrize("centre", [0, 3.6])
def test_few_ratings_are_predicted_as_well_as_by_shrunken_means(centre):
    rng = np.random.default_rng(0)
    stars = np.clip(
        np.round(
            3.6 + rng.normal(0, 0.4, (M, 1)) + rng.normal(0, 0.4, N) + rng.normal(0, 0.8, SHAPE)
        ),
        1,
        5,
    )
    seen = (rng.random(SHAPE) < 0.08) & (np.arange(M) > 0)[:, None]
    Y = np.where(seen, stars, np.nan)
    items = np.nanmean(Y) + np.nansum(Y - np.nanmean(Y), 0) / (seen.sum(0) + 4)
    users = np.nansum(Y - items, 1) / (seen.sum(1) + 4)
    found = np.asarray(jamp.factorize(Y - centre).product) + centre
    assert distance(found[~seen], stars[~seen]) < 1.01 * distance(
        (items + users[:, None])[~seen], stars[~seen]
    )
    assert distance(found[0], items) < 0.03  # a user without a rating


def test_nothing_is_claimed_between_blocks():
    rng = np.random.default_rng(0)
    Z, is_linked = (
        normal(rng, (M, 3)) @ normal(rng, (3, N)),
        np.equal.outer(np.arange(M) < 40, np.arange(N) < 60),
    )
    found = jamp.factorize(np.where(is_linked, Z + 0.1 * normal(rng, SHAPE), np.nan), 3)
    errors, stated = (np.asarray(found.product) - Z) ** 2, np.asarray(found.product_var)
    assert errors[~is_linked].mean() < 1.15 * Z.var()
    for part in (is_linked, ~is_linked):
        assert stated[part].mean() / errors[part].mean() == pytest.approx(1.1, abs=0.4)
    assert float(found.at(0, -1)) == pytest.approx(float(found.product[0, -1]), abs=1e-5)


@pytest.mark.parametrize("form", [lambda Y: np.where(Y, 1.0, np.nan), scipy.sparse.csr_array])
def test_blocks_are_the_connected_components(form):
    rng = np.random.default_rng(0)
    seen = (np.eye(60) + np.eye(60, k=1) > 0) & (rng.random((60, 60)) < 0.95)  # long chains
    seen = rng.permutation(rng.permutation(seen), axis=1)
    _, labels = connected_components(np.block([[0 * seen, seen], [seen.T, 0 * seen]]))
    blocks = Blocks.of(as_entries(form(seen)))
    assert np.array_equal(blocks.rows == blocks.columns, np.equal.outer(labels[:60], labels[60:]))
