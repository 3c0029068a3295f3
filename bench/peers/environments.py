"""An environment for each peer, since their pins clash with jamp's and with each other's."""

import subprocess
import sys
import venv
from pathlib import Path

REQUIREMENTS = {
    "with_lasso": ["spgl1==0.0.3", "celer==0.7.4", "scikit-learn==1.9.1"],
    "with_bm3d": ["bm3d==4.0.3", "numpy<2.4"],
    "with_deepinv": ["deepinv==0.5.0", "safetensors"],
    "with_scico": ["scico==0.0.7"],
}


def interpreter(module: str, folder: Path) -> Path:
    """The Python that runs a module of contenders. jamp's own run in this one."""
    if module not in REQUIREMENTS:
        return Path(sys.executable)
    python = folder / module / "bin" / "python"
    if not python.exists():
        venv.create(folder / module, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *REQUIREMENTS[module]], check=True)
    return python
