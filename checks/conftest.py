import os

import jax
import pytest

# Compiling is most of the time here, as in tests/conftest.py. Notebooks' kernels inherit these.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True, scope="module")
def _free_executables():
    """Hundreds of them would exhaust the memory maps of one process."""
    yield
    jax.clear_caches()
