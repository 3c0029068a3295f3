"""What a gradient costs: its time over the solve's, and its memory against the step cap."""

import functools
import itertools
import timeit

import jax
import jax.numpy as jnp

import jamp
from jamp import likelihoods, priors
from tests.problems.families import draw, iid


def loss(rate, y, A, *, solver, learns, **options):
    model = priors.BernoulliGaussian(rate, var=1.0), likelihoods.Gaussian(2e-4)
    model = (priors.BernoulliGaussian(rate), None) if learns else model
    return jnp.sum(jamp.solve(A, y, *model, solver, **options).x ** 2)


def seconds(function, arguments) -> float:
    compiled = jax.jit(function)
    jax.block_until_ready(compiled(*arguments))
    return min(
        timeit.repeat(lambda: jax.block_until_ready(compiled(*arguments)), number=1, repeat=9)
    )


def main() -> None:
    cases = [(jamp.GAMP(), 1000, True), (jamp.VAMP(), 1000, False)]
    for solver, m, learns in cases:
        problem = draw(iid, 0, m, 2 * m)
        arguments = jnp.float32(0.1), jnp.asarray(problem.y), jnp.asarray(problem.A)
        f = functools.partial(loss, solver=solver, learns=learns)
        forward = seconds(f, arguments)
        print(
            f"{type(solver).__name__}, M = {m}, EM {learns}: solve {1e3 * forward:.1f} ms", end=""
        )
        for kind, wanted in itertools.product(("unroll", "implicit"), ((0, 1), (2,))):
            gradient = jax.grad(functools.partial(f, gradient=kind), wanted)
            of = "A" if wanted == (2,) else "rate and y"
            print(
                f"; {kind} in {of} {seconds(gradient, arguments) / forward:.1f}", end="", flush=True
            )
        print()
    for kind, steps in itertools.product(("unroll", "implicit"), (50, 2000)):
        f = functools.partial(loss, solver=jamp.GAMP(), learns=True, gradient=kind, steps=steps)
        memory = jax.jit(jax.grad(f)).lower(*arguments).compile().memory_analysis()
        print(f"{kind}, {steps} steps: {memory.temp_size_in_bytes / 1e6:.3f} MB")


if __name__ == "__main__":
    main()
