"""Solves on four CPU devices and across two processes, against the answer on one device.

JAX fixes its devices when it starts, so the cases run in processes of their own.
"""

import contextlib
import functools
import multiprocessing
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import jamp
from jamp import learn, likelihoods
from tests.problems import distance, draw, sparse
from tests.problems.sharding import exchanges, share_per_device

ROWS, COLUMNS = P("devices"), P(None, "devices")
PATIENCE = 300  # seconds; devices that wait for each other would otherwise hang the suite


def start(devices):
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)


def processes(count, devices):
    return multiprocessing.get_context("spawn").Pool(count, start, (devices,))


@pytest.fixture(scope="module")
def on_four():
    with processes(1, devices=4) as pool:
        yield lambda case, *arguments: pool.apply_async(case, arguments).get(PATIENCE)


def placed(array, layout, axes=AxisType.Auto):
    mesh = jax.make_mesh((jax.device_count(),), ("devices",), (axes,))
    return jax.device_put(array, NamedSharding(mesh, layout))


def problem(name, m=256, n=512):
    p = draw(name, m=m, n=n)
    return p.A.astype(np.float32), p.y.astype(np.float32)


def compare_one(name, layout, axes):
    A, y = problem(name)
    found, expected = jamp.solve(placed(A, layout, axes), y), jamp.solve(A, y)
    assert found.converged
    assert found.used_vamp == expected.used_vamp == (name != "iid")
    assert distance(found.x, expected.x) < 3e-3


@pytest.mark.parametrize(
    ("name", "layout", "axes"),
    [
        ("iid", COLUMNS, AxisType.Explicit),
        ("condition_100", ROWS, AxisType.Auto),
    ],
)
def test_a_sharded_matrix_gives_the_same_answer(on_four, name, layout, axes):
    on_four(compare_one, name, layout, axes)


def held_and_moved(layout, likelihood):
    A, y = problem("iid", 1024, 2048)
    solve = jax.jit(lambda A, y: jamp.solve(A, y, None, likelihood).x)
    program = solve.lower(placed(A, layout), np.sign(y)).compile()
    return share_per_device(program, A.size), max(exchanges(program)) / A.size


@pytest.mark.parametrize(("layout", "likelihood"), [(ROWS, likelihoods.Probit()), (COLUMNS, None)])
def test_the_default_never_gathers_the_matrix(on_four, layout, likelihood):
    held, moved = on_four(held_and_moved, layout, likelihood)
    assert 0.25 < held < 0.5
    assert moved <= 1 / 32  # the 32 probes of the set-up


def compare_batch(axes):
    A, _ = problem("iid")
    ys = sparse(np.random.default_rng(0), (8, 512)).astype(np.float32) @ A.T
    solve = jax.jit(jax.vmap(lambda y: jamp.solve(A, y, solver=jamp.GAMP()).x))
    found = solve(placed(ys, ROWS, axes))
    assert found.sharding.shard_shape(found.shape) == (2, 512)
    assert distance(found, solve(ys)) < 1e-3


@pytest.mark.parametrize("axes", [AxisType.Auto, AxisType.Explicit])
def test_a_batch_shards_by_instance(on_four, axes):
    on_four(compare_batch, axes)


def trained(place):
    A, _ = problem("iid", 20, 40)
    xs = sparse(np.random.default_rng(0), (64, 40)).astype(np.float32)
    batch = place(xs @ A.T), place(xs)
    net = learn.fit(learn.LISTA(A, 3), [batch], steps=20, progress=False)
    return np.asarray(net(xs[0] @ A.T)), np.asarray(learn.LISTA(A, 3)(xs[0] @ A.T))


def compare_training():
    found, _ = trained(functools.partial(placed, layout=ROWS, axes=AxisType.Explicit))
    expected, untrained = trained(jnp.asarray)
    assert distance(found, expected) < 1e-3 * distance(untrained, expected)


def test_training_shards_by_example(on_four):
    on_four(compare_training)


def as_one_of_two(address, rank):
    """Each process holds half of the rows, and never sees the rest."""
    # That service catches SIGTERM, so the pool could not end this process and would wait for ever.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    sharding = NamedSharding(jax.make_mesh((2,), ("devices",)), ROWS)
    own = (np.array_split(v, 2)[rank] for v in problem("iid"))
    A, y = (jax.make_array_from_process_local_data(sharding, v) for v in own)
    solution = jamp.solve(A, y)
    with pytest.raises(ValueError, match="y is not finite"):
        jamp.solve(A, y * np.nan)
    answer = np.asarray(solution.x), bool(solution.converged)
    jax.distributed.shutdown()
    return answer


def test_two_processes_give_the_same_answer():
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    with processes(2, devices=1) as pool:
        running = pool.starmap_async(as_one_of_two, [(address, 0), (address, 1)], chunksize=1)
        expected = jamp.solve(*problem("iid")).x
        for x, converged in running.get(PATIENCE):
            assert converged
            assert distance(x, expected) < 3e-3
