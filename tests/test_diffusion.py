"""`Diffusion` against what diffusers recorded for small random models, and DiffPIR."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from skimage import data

import jamp
from bench.denoising import psnr
from jamp import denoisers, likelihoods, operators
from tests.problems import distance

MODELS = Path(__file__).parent / "data/diffusion"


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


def test_diffpir_samples_differ_fit_the_data_and_stay_near_hqs():
    x, rng = data.camera()[90:154, 200:264].astype(np.float32), np.random.default_rng(0)
    A = operators.Convolution(np.ones((5, 5)) / 25, x.shape)
    y = A @ x + 5 * rng.standard_normal(x.shape, np.float32)
    model = denoisers.pretrained(), likelihoods.Gaussian(25.0)
    keys = jax.random.split(jax.random.key(0), 2)
    samples = jax.vmap(lambda key: jamp.solve(A, y, *model, jamp.DiffPIR(), key=key))(keys)
    assert samples.converged.all()
    assert np.std(samples.x[0] - samples.x[1]) > 1
    best = psnr(jamp.solve(A, y, *model).x, x)
    for sample, z in zip(samples.x, samples.z, strict=True):
        assert psnr(sample, x) > best - 1.5
        assert np.std(z - y) < 5.5


def test_diffpir_without_fresh_noise_draws_what_is_unseen_from_the_prior():
    seen = np.arange(4000) < 100
    solver = jamp.DiffPIR(100.0, fresh=0.0, first_level=1e4, level=1e-4)
    model = jamp.priors.Gaussian(var=4.0), likelihoods.Gaussian(1e-8)
    sample = jamp.solve(
        operators.Mask(seen), np.resize([2.0, -2.0], 100), *model, solver, steps=300
    )
    assert np.var(sample.x[~seen]) == pytest.approx(4, rel=0.1)
