import os

import jax
import pytest

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Compiling is most of the suite's time, and this level runs as fast.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
# Two workers whose LAPACK threads spin on two cores slow each other down a hundredfold.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def _free_executables():
    """Hundreds of compiled solves would exhaust the memory maps of one process."""
    yield
    jax.clear_caches()
