import os

import jax
import pytest

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Compiling is most of the suite's time, and this level runs as fast.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
if jax.__version_info__ < (0, 11):  # the older code generator takes half as long, and then went
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# Two workers whose LAPACK threads spin on two cores slow each other down a hundredfold.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="session")
def _share_executables(tmp_path_factory, worker_id):
    """Between the files and workers of this one run."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    jax.config.update("jax_compilation_cache_dir", str(folder / "executables"))


@pytest.fixture(autouse=True, scope="module")
def _per_file(request):
    """A file of small problems compiles without optimising. Executables are freed after each,
    since hundreds of them would exhaust the memory maps of one process."""
    is_small = request.node.get_closest_marker("small") is not None
    jax.config.update("jax_disable_most_optimizations", is_small)
    yield
    jax.clear_caches()
