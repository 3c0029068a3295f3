import os

import jax

# Compiling is most of the time here, as in tests/conftest.py. Notebooks' kernels inherit these.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
