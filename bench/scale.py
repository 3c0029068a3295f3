"""What each of four devices holds and sends, read from the compiled program."""

import collections

import jax
import numpy as np
from jax import P
from jax.sharding import NamedSharding

import jamp
from tests.problems.sharding import exchanges, share_per_device

M, N = 4096, 8192
LAYOUTS = {"Rows": P("devices"), "Columns": P(None, "devices")}
SOLVERS = {"GAMP": jamp.GAMP(), "VAMP": jamp.VAMP(), "No options": None}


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
