"""The losses that train a denoiser, and what each may see of a picture."""

from jamp import learn

NOISE = 25.0
FIRST, SECOND, CLEAN = range(3)
LOSSES = {  # each with the looks that its batches hold
    "supervised": (learn.Supervised(NOISE**2), [FIRST, CLEAN]),
    "Noise2Noise": (learn.Noise2Noise(NOISE**2), [FIRST, SECOND]),
    "SURE": (learn.SURE(NOISE**2), [FIRST]),
    "Noise2Void": (learn.Noise2Void(NOISE**2), [FIRST]),
}
