"""The detection curve: one sort, from which every error rate and cost is read.

Only target scores can be corners of the curve. So the K distinct target scores cut the line into 2K + 1 bins
(below the first, equal to it, up to the next, ...), and each class is a histogram over these. Tied scores share a
bin, so nothing depends on the order of the trials.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from voxbayes.compute import parallel

_BLOCK = 1 << 16


def bayes_threshold(p_target: float) -> float:
    return float(np.log((1 - p_target) / p_target))


def detection_cost(miss: np.ndarray, false_alarm: np.ndarray, p_target: float) -> np.ndarray:
    """With unit costs, normalised so that the better of accepting all and rejecting all costs 1."""
    return (p_target * miss + (1 - p_target) * false_alarm) / min(p_target, 1 - p_target)


def softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def bins_of(cuts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each score's bin."""

    def block(rows: slice) -> np.ndarray:
        below = np.searchsorted(cuts, scores[rows])
        return (2 * below + (cuts[below.clip(max=len(cuts) - 1)] == scores[rows])).astype(np.int32)

    return parallel.map_rows(block, len(scores), _BLOCK)


@dataclass(frozen=True)
class Curve:
    """The mass of each class in each bin, in any unit."""

    targets: np.ndarray  # (bins,)
    nontargets: np.ndarray

    @classmethod
    def of_sorted(cls, targets: np.ndarray, nontargets: np.ndarray) -> Self:
        firsts = np.flatnonzero(np.r_[True, targets[1:] != targets[:-1]])
        cuts, masses = targets[firsts], np.zeros(2 * len(firsts) + 1)
        masses[1::2] = np.diff(firsts, append=len(targets))
        edges = np.column_stack(
            parallel.run(lambda right: nontargets.searchsorted(cuts, "right" if right else "left"), (False, True))
        )
        return cls(masses, np.diff(edges.ravel(), prepend=0, append=len(nontargets)).astype(np.float64))

    @classmethod
    def of(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        return cls.of_sorted(np.sort(scores[labels]), np.sort(scores[~labels]))

    @classmethod
    def of_bins(cls, cuts: np.ndarray, slots: np.ndarray, weights: np.ndarray) -> Self:
        """`slots` is twice each trial's bin, plus one for a target."""
        masses = np.bincount(slots, weights, 4 * len(cuts) + 2)
        return cls(masses[1::2], masses[::2])

    @cached_property
    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """Miss and false-alarm rates at each edge between bins, from accepting all to rejecting all."""
        return _rates(self.targets, self.nontargets)

    @cached_property
    def hull(self) -> tuple[np.ndarray, np.ndarray]:
        """Bins pooled until the share of targets rises (PAV): each class's mass in each pool."""
        from scipy.optimize import isotonic_regression

        mass = self.targets + self.nontargets
        filled = np.flatnonzero(mass)
        targets, mass = self.targets[filled], mass[filled]
        starts = isotonic_regression(targets / mass, weights=mass).blocks[:-1]
        return np.add.reduceat(targets, starts), np.add.reduceat(self.nontargets[filled], starts)

    @cached_property
    def _hull_rates(self) -> tuple[np.ndarray, np.ndarray]:
        return _rates(*self.hull)

    def eer(self) -> float:
        """Where the straight lines between the curve's points cross the diagonal."""
        return _crossing(*self.rates)

    def hull_eer(self) -> float:
        return _crossing(*self._hull_rates)

    def min_dcf(self, p_target: float) -> float:
        return float(detection_cost(*self._hull_rates, p_target).min())

    def min_cllr(self) -> float:
        targets, nontargets = (mass / mass.sum() for mass in self.hull)
        both = targets + nontargets
        return float(sum(own[own > 0] @ np.log2(both[own > 0] / own[own > 0]) for own in (targets, nontargets)) / 2)


def _rates(targets: np.ndarray, nontargets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    missed, rejected = (np.cumulative_sum(mass, include_initial=True) for mass in (targets, nontargets))
    return missed / missed[-1], 1 - rejected / rejected[-1]


def _crossing(miss: np.ndarray, false_alarm: np.ndarray) -> float:
    gap = miss - false_alarm  # rises from −1 to 1
    after = int(np.searchsorted(gap, 0))
    return float(np.interp(0, gap[after - 1 : after + 1], miss[after - 1 : after + 1]))
