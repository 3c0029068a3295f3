"""BM3D by its authors."""

import bm3d

from bench.peers.contest import Contender, Problem

_SHARES = (0.8, 0.9, 1.0, 1.1, 1.25)  # of the true noise


def restore(problem: Problem) -> Contender:
    y, noise = problem["y"], float(problem["noise"])
    if "kernel" in problem:
        return Contender(
            lambda k, _: bm3d.bm3d_deblurring(y, k * noise, problem["kernel"]), _SHARES
        )
    return Contender(lambda k, _: bm3d.bm3d(y, k * noise), _SHARES)
