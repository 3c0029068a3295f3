"""The baseline."""

from bench.baseline import em_gamp
from bench.peers.contest import Contender, Problem


def baseline(problem: Problem) -> Contender:
    def run(_: None, steps: int) -> object:
        return em_gamp(problem["A"], problem["y"], steps)

    return Contender(run, efforts=(4, 8, 12, 200), is_default=True)
