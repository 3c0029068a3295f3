"""The wheel holds all that jamp needs, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DENOISING = """
import jamp, numpy as np
noise = np.random.default_rng(0).standard_normal((32, 32))
print(jamp.__file__, np.std(jamp.denoisers.pretrained()(noise, 1.0)), sep="\\n")
"""


def test_the_demo_and_the_network_run_from_a_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "jamp", source / "jamp")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    python("-m", "pip", "wheel", "--no-deps", source)
    python("-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    assert "The run converged" in python("-m", "jamp")
    location, left = python("-c", DENOISING).splitlines()
    assert Path(location).is_relative_to(site)
    assert float(left) < 0.2
