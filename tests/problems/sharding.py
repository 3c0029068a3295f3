"""What a device holds and sends, read from a compiled program."""

import re

import jax
import numpy as np


def share_per_device(program: jax.stages.Compiled, entries: int) -> float:
    """Arguments, temporaries and results, over the size of a float32 matrix."""
    memory = program.memory_analysis()
    parts = memory.argument_size_in_bytes, memory.temp_size_in_bytes, memory.output_size_in_bytes
    return sum(parts) / (4 * entries)


def exchanges(program: jax.stages.Compiled, within: str = "") -> list[int]:
    """How many numbers each collective operation yields, of those whose name has `within`."""
    pattern = r" = (.*) (?:all-\w+|all-to-all|reduce-scatter|collective-permute)(?:-start)?\((.*)"
    return [
        sum(
            int(np.prod(list(map(int, re.findall(r"\d+", v))))) for v in re.findall(r"\[.*?\]", out)
        )
        for out, rest in re.findall(pattern, program.as_text())
        if within in rest
    ]
