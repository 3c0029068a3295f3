"""Problems at the edge of what can be recovered."""

import pytest

import jamp
from tests.problems import evolution, nonlinear
from tests.problems.bilinear import low_rank
from tests.problems.families import nmse_db
from tests.problems.nonlinear import medians


def test_reference_thresholds():
    for row in evolution.THRESHOLDS:
        if row.get("rate", 0.1) in (0.1, 0.4155):
            assert evolution.predicted_threshold(row) == pytest.approx(row["delta"], abs=2e-3), row


def test_a_rank_that_the_data_barely_determine_is_found():
    Z, Y = low_rank(0, 0.27, 50, (100, 100), 10)
    assert nmse_db(jamp.factorize(Y).product, Z) < -35


def test_a_quantised_array_channel_tunes_itself():
    found = medians(nonlinear.channel)
    assert found["learned"] < found["true parameters"] + 1 < -17
