"""Where a solve runs."""

import jax


def on_one_cpu() -> bool:
    """Whether it pays to rearrange a matrix or a batch for the cache.

    With more devices either may be sharded, which a trace cannot see, and would then be gathered.
    """
    return jax.default_backend() == "cpu" and jax.device_count() == 1
