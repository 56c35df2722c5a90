"""How far two shares, or two amounts, may differ by chance. docs/compare.md gives the reasons."""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt
from statistics import NormalDist

from unspool.profile.amounts import Amount

PARTS = 32  # a run is cut into this many stretches of time
FEWEST = 10  # samples in both runs together; what has fewer is not tested

_FALSE_ALARMS = 0.01  # the chance of any, among all the comparisons of one table or graph
_DRIFT = 0.01  # by which one function's speed against the others' varies from run to run
_RUN_DRIFT = 0.03  # by which the speed of a whole run varies against another's
_LOSS_DOUBT = 0.2  # by which the cost of lost samples may differ from what the others suggest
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


def _quantiles(comparisons: int) -> tuple[float, float]:
    """How many deviations chance may reach: the normal figure, and Student's by its expansion."""
    z = -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / max(comparisons, 1))
    t = z + (z**3 + z) / (4 * _FREEDOM) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * _FREEDOM**2)
    return z, t


class Noise:
    """For a number of comparisons between two runs. An exact run has infinitely many samples."""

    def __init__(self, comparisons: int, before: float, after: float) -> None:
        self._z, self._t = _quantiles(comparisons)
        self._inverses = 1 / before, 1 / after

    def margin(self, before: float, after: float, scatters: float = 0) -> float:
        """The largest difference of two shares that is no evidence of a change."""
        first, second = self._inverses
        pooled = (before * second + after * first) / (first + second)
        spread = max(pooled * (1 - pooled), 0)
        sampling = max(self._z**2 * spread * (first + second), self._t**2 * scatters)
        margin = sqrt(sampling + (self._z * _DRIFT * spread) ** 2) + (first + second) / 2
        return max(margin, _BACKGROUND)


class AbsoluteNoise:
    """For a number of comparisons between the amounts of two sampled runs.

    An amount is a share times the run's total, and has the error of both. Together they are those
    of Poisson's law: 400 samples of 1 ms are 400 ± 20 ms, even if they are the whole run.
    """

    def __init__(self, comparisons: int, before: Amount, after: Amount) -> None:
        self._z, self._t = _quantiles(comparisons)
        self._steps = [(run.value or 1) / run.samples for run in (before, after)]  # of one sample
        self._drift = _RUN_DRIFT**2 + sum((_LOSS_DOUBT * run.lost) ** 2 for run in (before, after))
        self._total_error = 1 / before.samples + 1 / after.samples  # relative, as a variance
        self._background = _BACKGROUND * max(before.value, after.value)

    def margin(self, before: float, after: float, scatters: float = 0) -> float:
        """The largest difference of two amounts that is no evidence of a change.

        `scatters` is the variance that the shares alone would give the difference.
        """
        first, second = self._steps
        pooled = (before * second + after * first) / (first + second)
        sampling = max(
            self._z**2 * pooled * (first + second),
            self._t**2 * scatters + self._z**2 * pooled**2 * self._total_error,
        )
        margin = sqrt(sampling + self._z**2 * self._drift * pooled**2) + (first + second) / 2
        return max(margin, self._background)
