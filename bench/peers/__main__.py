"""Race jamp and its peers, each in a process of its own, and write the docs' table and figure.

Run on an idle Linux machine, with JAMP_DATA set. It installs the peers first, in about 8 GB.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.ndimage

from bench import data
from bench.peers import report
from bench.peers.contest import Problem
from bench.peers.environments import interpreter
from bench.speed import draw

ROOT = Path(__file__).parents[2]

SPARSE = {
    "jamp, GAMP": "with_jamp.gamp",
    "jamp, no options": "with_jamp.no_options",
    "NumPy baseline": "with_numpy.baseline",
    "spgl1": "with_lasso.basis_pursuit",
    "celer": "with_lasso.celer_lasso",
    "scikit-learn, lasso": "with_lasso.scikit_lasso",
    "scikit-learn, OMP": "with_lasso.matching_pursuit",
}
DENOISING = {
    "jamp, pretrained": "with_jamp.pretrained",
    "jamp, DnCNN": "with_jamp.dncnn",
    "jamp, BM3D": "with_jamp.bm3d",
    "bm3d": "with_bm3d.restore",
    "deepinv, DnCNN": "with_deepinv.dncnn",
    "SCICO, DnCNN": "with_scico.dncnn",
}
DEBLURRING = DENOISING | {
    "jamp, TV": "with_jamp.total_variation",
    "deepinv, TV": "with_deepinv.total_variation",
    "SCICO, TV": "with_scico.total_variation",
}


def sparse(m: int, n: int) -> Problem:
    A, y, x = draw(m, n)
    return {"A": A, "y": y, "x": x, "noise": np.std(y - A @ x)}


def picture(noise: float, kernel: np.ndarray | None = None) -> Problem:
    """Starfish, which none of jamp's defaults was chosen on."""
    x = data.images("set12")[3] / 255
    z = x if kernel is None else scipy.ndimage.convolve(x, kernel, mode="wrap")
    y = z + noise * np.random.default_rng(0).standard_normal(x.shape)
    problem = {"x": x, "y": y, "noise": noise} | ({} if kernel is None else {"kernel": kernel})
    return {name: np.asarray(value, np.float32) for name, value in problem.items()}


RACES = {
    "Sparse, 1000 by 2000": (lambda: sparse(1000, 2000), SPARSE),
    "Sparse, 4000 by 8000": (lambda: sparse(4000, 8000), SPARSE),
    "Denoising": (lambda: picture(25 / 255), DENOISING),
    "Deblurring": (lambda: picture(2.55 / 255, data.shake(2)), DEBLURRING),
}


def measure(python: Path, contender: str, problem_file: Path) -> dict:
    def ask(*choice: int) -> dict:
        command = [python, "-m", "bench.peers.contest", *contender.split("."), problem_file]
        answer = subprocess.check_output([*command, *map(str, choice)], cwd=ROOT, text=True)
        return json.loads(answer.splitlines()[-1])

    traced = ask()
    return traced | ask(*traced["choice"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environments", type=Path, default=ROOT / "build/peers")
    folder = parser.parse_args().environments.absolute()
    modules = {entry.split(".")[0] for entry in (SPARSE | DEBLURRING).values()}
    pythons = {module: interpreter(module, folder) for module in modules}

    results: dict[str, dict[str, dict]] = {title: {} for title in RACES}
    with tempfile.TemporaryDirectory() as scratch:
        for title, (make, contenders) in RACES.items():
            np.savez(problem_file := Path(scratch) / "problem.npz", **make())
            for name, entry in contenders.items():
                results[title][name] = measure(pythons[entry.split(".")[0]], entry, problem_file)
                print(title, name, results[title][name], flush=True)
    report.write(results, ROOT / "docs/speed.md", data.FIGURES / "peers.png")


if __name__ == "__main__":
    main()
