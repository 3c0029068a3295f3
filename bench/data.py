"""Readers for public data, from the folder named by JAMP_DATA. See docs/data.md."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.io import loadmat

FIGURES = Path(__file__).parents[1] / "docs/figures"


def folder(name: str) -> Path:
    return Path(os.environ["JAMP_DATA"]) / name


def mstar_chips() -> dict[str, np.ndarray]:
    """Complex 128 by 128 images, by file name."""
    chips = {}
    for path in sorted(folder("mstar_chips").iterdir()):
        content = path.read_bytes()
        header = int(re.findall(rb"PhoenixHeaderLength=\s*(\d+)", content)[0])
        magnitude, phase = np.frombuffer(content, ">f4", 2 * 128**2, header).reshape(2, 128, 128)
        chips[path.name] = magnitude * np.exp(1j * phase)
    return chips


class Pulses(NamedTuple):
    """A spotlight SAR collection: `samples[pulse, k]` is the return at `frequencies[k]`, in Hz."""

    samples: np.ndarray
    frequencies: np.ndarray
    positions: np.ndarray  # of the antenna from the scene's centre, in m; one row for each pulse


def gotcha_pulses() -> Pulses:
    files = sorted(folder("gotcha_sar").glob("*.mat"))
    parts = [loadmat(path, simplify_cells=True)["data"] for path in files]
    positions = np.concatenate([np.stack([part[axis] for axis in "xyz"], 1) for part in parts])
    samples = np.concatenate([part["fp"].T for part in parts])
    return Pulses(samples, parts[0]["freq"].astype(float), positions.astype(float))


def fmcw_cube() -> np.ndarray:
    """Complex samples by chirp, antenna and time. The file holds both parts as unsigned counts."""
    counts = np.load(folder("mmwave_fmcw") / "doppler_example_1.npy")
    real, imaginary = (
        part.astype(np.int64).astype(np.int16) for part in (counts.real, counts.imag)
    )
    return real + 1j * imaginary


def images(name: str) -> list[np.ndarray]:
    """Grey pictures from 0 to 255."""
    return [np.asarray(Image.open(path), np.float32) for path in sorted(folder(name).glob("*.png"))]


def shake(number: int) -> np.ndarray:
    return np.load(folder("levin09") / "levin09.npz")[f"k{number}"]


def digits() -> np.ndarray:
    """5000 rows of 784 pixels from 0 to 1, shuffled."""
    table = np.loadtxt(next(folder("mnist5k").glob("*.csv*")), np.float32, delimiter=",")
    return np.random.default_rng(0).permutation(table[:, :784]) / 255


def jokes() -> np.ndarray:
    """Ratings by user and joke, NaN where there is none."""
    return np.load(next(folder("jester5k").glob("*.npz")))["ratings"]
