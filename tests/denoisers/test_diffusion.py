"""`Diffusion` against what diffusers recorded for small random models."""

import json
import shutil

import jax
import numpy as np
import pytest
from skimage import data

import jamp
from jamp import denoisers, operators
from tests.problems import DATA, distance

MODELS = DATA / "diffusion"


@pytest.mark.parametrize("name", ["colour", "grey"])
def test_the_network_and_its_estimate_are_diffusers(name):
    model = denoisers.Diffusion(MODELS / name, value_range=(0, 200))
    peer = np.load(MODELS / name / "outputs.npz")
    outputs = jax.jit(jax.vmap(model.network.__call__))(peer["inputs"], peer["steps"])
    assert distance(outputs, peer["outputs"]) < 1e-4
    for noisy, kept, expected in zip(peer["inputs"], peer["kept"], peer["estimates"], strict=True):
        found = model(np.squeeze(100 + 100 * noisy / kept**0.5), 1e4 * (1 - kept) / kept)
        np.testing.assert_allclose(found, np.squeeze(100 + 100 * expected), atol=0.1)


@pytest.mark.parametrize(
    ("file", "field", "value", "named"),
    [
        ("config", "time_embedding_type", "fourier", None),
        ("config", "up_block_types", ["SkipUpBlock2D"] * 2, None),
        ("config", "resnet_time_scale_shift", "scale_shift", None),
        ("config", "out_channels", 2, None),
        ("config", "a_later_field", 1, None),
        ("config", "layers_per_block", 2, "do not fit"),
        ("config", "add_attention", False, "mid_block.attentions"),
        ("scheduler_config", "beta_schedule", "sigmoid", None),
        ("scheduler_config", "prediction_type", "flow", None),
    ],
)
def test_an_unsupported_checkpoint_is_refused_by_name(tmp_path, file, field, value, named):
    path = shutil.copytree(MODELS / "grey", tmp_path / "model") / f"{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: value}))
    with pytest.raises(ValueError, match=named or field):
        denoisers.Diffusion(path.parent)


def test_images_that_the_model_cannot_take_are_refused(tmp_path):
    model, x = denoisers.Diffusion(MODELS / "grey"), data.camera()[:8, :8]
    with pytest.raises(jamp.SolveError, match="value_range"):
        jamp.solve(operators.Mask(np.eye(8) == 0), x[np.eye(8) == 0], model, steps=5)
    with pytest.raises(ValueError, match="channels last"):
        denoisers.Diffusion(MODELS / "colour")(np.zeros((3, 8, 8)), 1.0)
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        denoisers.Diffusion(tmp_path)
