"""ML-VAMP on a random ReLU network, and on a decoder of digits. Arguments pick from the tasks."""

import sys
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.linear_model import lasso_path

import jamp
from bench import data
from jamp import ensembles, learn, priors
from tests.problems.families import nmse_db
from tests.problems.generative import SIZES, network, trial


def random_network() -> None:
    counts, rows = (40, 60, 100, 150, 200, 300, 500), []
    for m in counts:
        found = []
        for seed in range(21):
            prior = network(seed)
            A, x, y, noise = trial(seed, m, prior)
            predicted = jamp.state_evolution(ensembles.IID(m, len(x)), prior, noise).fixed_point
            estimates = (jamp.solve(A, y, *model).x for model in ((prior, noise), (prior,), ()))
            found.append(
                [*(nmse_db(v, x) for v in estimates), 10 * np.log10(predicted / np.mean(x**2))]
            )
        rows.append(np.median(found, axis=0))
        print(
            "M = {}: {:.1f} dB, noise learned {:.1f}, sparse prior {:.1f}, predicted {:.1f}".format(
                m, *rows[-1]
            ),
            flush=True,
        )
    figure, axis = plt.subplots(figsize=(6, 3.6))
    for column, style, label in (
        (0, "o", "ML-VAMP"),
        (3, "-", "its state evolution"),
        (2, "s--", "a learned sparse prior"),
    ):
        axis.plot(np.array(counts) / SIZES[-1], np.array(rows)[:, column], style, label=label)
    axis.set(xlabel="M / N", ylabel="error, dB")
    axis.legend()
    figure.savefig(data.FIGURES / "generative.png", dpi=90, bbox_inches="tight")


def decoder(digits: np.ndarray, steps: int = 4000) -> eqx.nn.MLP:
    """That of a variational autoencoder."""
    first, second = jax.random.split(jax.random.key(0))
    model = eqx.nn.MLP(784, 40, 200, 1, key=first), eqx.nn.MLP(20, 784, 200, 1, key=second)

    def loss(model: tuple, xs: jax.Array, key: jax.Array) -> jax.Array:
        mean, log_var = jnp.split(jax.vmap(model[0])(xs), 2, axis=1)
        logits = jax.vmap(model[1])(
            mean + jnp.exp(log_var / 2) * jax.random.normal(key, mean.shape)
        )
        divergence = jnp.sum(mean**2 + jnp.exp(log_var) - log_var - 1) / 2
        return (jnp.sum(optax.sigmoid_binary_cross_entropy(logits, xs)) + divergence) / len(xs)

    batches = digits.reshape(-1, 100, 784)
    trained = learn.fit(model, batches, steps=steps, loss=loss, progress=False)[1]
    return eqx.tree_at(lambda mlp: mlp.final_activation, trained, jax.nn.sigmoid)


@eqx.filter_jit
def descended(
    mlp: eqx.nn.MLP, A: jax.Array, y: jax.Array, weight: jax.Array, starts: int
) -> jax.Array:
    """The best fit of several runs of Adam on the code."""

    def cost(code: jax.Array) -> jax.Array:
        return jnp.sum((A @ mlp(code) - y) ** 2) + weight * jnp.sum(code**2)

    def descend(code: jax.Array) -> jax.Array:
        adam = optax.adam(optax.cosine_decay_schedule(0.2, 300))

        def step(state: tuple, _: None) -> tuple:
            change, memory = adam.update(jax.grad(cost)(state[0]), state[1])
            return (state[0] + change, memory), None

        return jax.lax.scan(step, (code, adam.init(code)), length=300)[0][0]

    codes = jax.vmap(descend)(jax.random.normal(jax.random.key(0), (starts, 20)).at[0].set(0))
    return mlp(codes[jnp.argmin(jax.vmap(cost)(codes))])


def digits() -> None:
    pictures = data.digits()
    mlp, unseen = decoder(pictures[:4500]), pictures[4500:4540]
    prior, A = priors.Generative.of_network(mlp), ensembles.IID(100, 784).sample(jax.random.key(1))
    ys = unseen @ A.T + 0.01 * np.random.default_rng(0).standard_normal(
        (len(unseen), 100), np.float32
    )

    def report(name: str, estimate: object) -> None:
        jax.block_until_ready(estimate(ys[0]))
        start = time.perf_counter()
        errors = [nmse_db(estimate(y), x) for y, x in zip(ys, unseen, strict=True)]
        print(
            f"{name}: {np.median(errors):.2f} dB, {(time.perf_counter() - start) / len(ys):.3f} s",
            flush=True,
        )

    report("ML-VAMP", lambda y: jamp.solve(A, y, prior).x)
    for starts in (1, 128):
        for weight in (0.01, 0.03, 0.1):
            report(
                f"descent, {starts} starts, weight {weight}",
                lambda y, w=weight, s=starts: descended(mlp, A, y, jnp.array(w), s),
            )
    paths = (lasso_path(np.asarray(A), np.asarray(y), positive=True, tol=1e-3)[1].T for y in ys)
    best = [min(nmse_db(v, x) for v in path) for path, x in zip(paths, unseen, strict=True)]
    print(f"non-negative lasso, at the best weight for each digit: {np.median(best):.2f} dB")


if __name__ == "__main__":
    for task in (random_network, digits):
        if task.__name__ in sys.argv or len(sys.argv) == 1:
            task()
