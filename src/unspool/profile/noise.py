"""How far two shares may differ by chance. docs/compare.md gives the reasons."""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt
from statistics import NormalDist

PARTS = 32  # a run is cut into this many stretches of time
FEWEST = 10  # samples in both runs together; what has fewer is not tested

_FALSE_ALARMS = 0.01  # the chance of any, among all the comparisons of one table or graph
_DRIFT = 0.01  # by which one function's speed against the others' varies from run to run
_BACKGROUND = 0.005  # the share that the machine's own doings, such as interrupts, may take
_PHASE_STEPS = 4  # a phase's start and its end each fall within a stretch, and so make two steps
_TRIMMED = 2.0  # makes up for those steps where there is no phase and the variation is normal
_FREEDOM = 20  # degrees, of two such estimates together
_UNTIMED = 2  # times the variance of independent samples, where their order is not known


def scatter(shares: Sequence[float]) -> float:
    """The variance of a run's share, from the steps between the shares of its stretches."""
    steps = sorted((a - b) ** 2 for a, b in pairwise(shares))
    return _TRIMMED * sum(steps[:-_PHASE_STEPS]) / (2 * len(steps)) / len(shares)


def independent(samples: float, timed: bool) -> float:
    """How many independent samples they are taken to be worth, at most."""
    return samples if timed else samples / _UNTIMED


class Noise:
    """For a number of comparisons between two runs. An exact run has infinitely many samples."""

    def __init__(self, comparisons: int, before: float, after: float) -> None:
        self._z = z = -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / max(comparisons, 1))
        self._t = (  # Student's, by its expansion
            z + (z**3 + z) / (4 * _FREEDOM) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * _FREEDOM**2)
        )
        self._inverses = 1 / before, 1 / after

    def margin(self, before: float, after: float, scatters: float = 0) -> float:
        """The largest difference of two shares that is no evidence of a change."""
        first, second = self._inverses
        pooled = (before * second + after * first) / (first + second)
        spread = max(pooled * (1 - pooled), 0)
        sampling = max(self._z**2 * spread * (first + second), self._t**2 * scatters)
        margin = sqrt(sampling + (self._z * _DRIFT * spread) ** 2) + (first + second) / 2
        return max(margin, _BACKGROUND)
