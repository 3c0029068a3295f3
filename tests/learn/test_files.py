"""Weights files, and those that earlier versions wrote."""

import pickle
import shutil

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy

from jamp import denoisers, learn, operators, priors
from tests.problems import DATA, distance

pytestmark = pytest.mark.small


def test_any_pytree_survives_a_file(tmp_path):
    def tree(k):
        numbers = k * jnp.array([1 + 2j]), k * np.arange(6.0).reshape(2, 3).T, k, jnp.bfloat16(k)
        return {"numbers": numbers, "key": jax.random.key(k), "function": abs}

    learn.save(tmp_path / "tree", tree(3))
    assert eqx.tree_equal(learn.load(tmp_path / "tree", tree(1)), tree(3))
    with pytest.raises(ValueError, match="pass like"):
        learn.load(tmp_path / "tree")
    with pytest.raises(ValueError, match="another model"):
        learn.load(tmp_path / "tree", {"key": jax.random.key(0)})


@pytest.mark.parametrize("name", ["LAMP", "LISTA", "LVAMP"])
def test_files_of_format_1_still_open(name):
    expected = np.load(DATA / "weights/outputs.npz")
    assert (
        distance(learn.load(DATA / f"weights/{name}.safetensors")(expected["y"]), expected[name])
        < 1e-4
    )


RECORD = dict(np.load(DATA / "weights/more_outputs.npz"))
SEEN = np.arange(144).reshape(12, 12) % 3 > 0


def unet():
    return denoisers.UNet(jax.random.key(0), (2, 2))


# Each model before it was changed and saved, and what it was then called with.
BLANKS = {
    "UNet": (unet, RECORD["image"], 0.01),
    "Lipschitz": (lambda: denoisers.Lipschitz(jax.random.key(0), 2, 3), RECORD["image"], 0.01),
    "LDAMP": (lambda: learn.LDAMP(RECORD["A"], 3), RECORD["y"]),
    "MoDL": (lambda: learn.MoDL(operators.Mask(SEEN), 2, denoiser=unet()), RECORD["image"][SEEN]),
    "prior": (lambda: priors.GaussianMixture([0.5, 0.5], [0.0, 0.0], [1.0, 1.0]), RECORD["y"], 0.1),
}


@pytest.mark.parametrize("name", BLANKS)
def test_files_of_format_1_still_open_into_a_model_of_their_form(name):
    make, *arguments = BLANKS[name]
    blank, call = make(), eqx.filter_jit(lambda model: model(*arguments))
    model = learn.load(DATA / f"weights/{name}.safetensors", like=blank)
    assert distance(call(model), RECORD[name]) < 1e-4 < distance(call(blank), RECORD[name]) / 10


def test_training_resumes_from_a_checkpoint_of_format_1(tmp_path):
    """It holds 3 of 6 steps. Their batches are NaN here, so that starting over would show."""
    A, xs = RECORD["A"], RECORD["xs"]
    batches = [(np.nan * xs @ A.T, xs)] * 3 + [(xs @ A.T, xs)] * 3
    path = shutil.copyfile(DATA / "weights/fit.safetensors", tmp_path / "fit.safetensors")
    options = {"steps": 6, "optimizer": optax.adam(1e-2), "progress": False}
    resumed, afresh = (
        learn.fit(learn.LAMP(A, 2), batches, checkpoint=v, **options)(RECORD["y"])
        for v in (path, None)
    )
    assert distance(resumed, RECORD["fit"]) < 1e-4 < distance(afresh, RECORD["fit"]) / 10


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'layers\\": 3', b'layers\\": 4'), "checksum"),
        (lambda content: content.replace(b'version":"1"', b'version":"2"'), "newer"),
        (lambda content: pickle.dumps(np.ones(3)), "not a safetensors file"),
        (lambda content: safetensors.numpy.save({"w": np.ones(3)}), "no jamp format version"),
    ],
)
def test_a_bad_file_is_named_as_such(spoil, named, tmp_path):
    (tmp_path / "net").write_bytes(spoil((DATA / "weights/LAMP.safetensors").read_bytes()))
    with pytest.raises(ValueError, match=named):
        learn.load(tmp_path / "net")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    learn.save(tmp_path / "w", jnp.ones(2))
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        learn.save(tmp_path / "w", jnp.zeros(2))
    assert [path.name for path in tmp_path.iterdir()] == ["w"]
    assert learn.load(tmp_path / "w", jnp.zeros(2)).tolist() == [1, 1]
