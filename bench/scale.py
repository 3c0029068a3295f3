"""What each of four devices holds and sends, read from the compiled program."""

import collections
import re

import jax
import numpy as np
from jax import P
from jax.sharding import NamedSharding

import jamp

M, N = 4096, 8192
LAYOUTS = {"Rows": P("devices"), "Columns": P(None, "devices")}
SOLVERS = {"GAMP": jamp.GAMP(), "VAMP": jamp.VAMP(), "No options": None}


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


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((4,), ("devices",))
    for title, layout in LAYOUTS.items():
        A = jax.ShapeDtypeStruct((M, N), np.float32, sharding=NamedSharding(mesh, layout))
        y = jax.ShapeDtypeStruct((M,), np.float32, sharding=NamedSharding(mesh, P()))
        for name, solver in SOLVERS.items():
            solve = jax.jit(lambda A, y, solver=solver: jamp.solve(A, y, solver=solver).x)
            program = solve.lower(A, y).compile()
            in_steps = collections.Counter(exchanges(program, within="checkpoint"))
            print(
                f"{title}, {name}: {share_per_device(program, M * N):.2f} of A on each device; "
                f"the largest exchange is {max(exchanges(program))} numbers; "
                f"within steps, by size: {dict(sorted(in_steps.items()))}"
            )


if __name__ == "__main__":
    main()
