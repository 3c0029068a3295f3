"""Readers for public radar data, from the folder named by JAMP_DATA. See docs/data.md."""

import os
import re
from pathlib import Path

import numpy as np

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
