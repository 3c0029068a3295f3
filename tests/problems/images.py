"""A picture from 0 to 255, noise and a blur for it, and the score for any such picture."""

import numpy as np
from skimage import data

from tests.problems import white

IMAGE = data.camera()[100:228:2, 170:298:2].astype(np.float32)
NOISE = white(0, *IMAGE.shape)
KERNEL = np.eye(7) / 10 + np.eye(7)[3] * 0.3 / 49


def psnr(estimate: object, truth: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((np.clip(estimate, 0, 255) - truth) ** 2)))
