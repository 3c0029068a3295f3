"""The baseline."""

from bench.baseline import em_gamp
from bench.peers.contest import Contender, Problem


def baseline(problem: Problem) -> Contender:
    def run(_: None, steps: int | None) -> object:
        return em_gamp(problem["A"], problem["y"], steps or 200)

    return Contender(run, efforts=(4, 8, 12, None), is_default=True)
