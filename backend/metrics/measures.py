"""All measures of one set of scores, under any weighting of its trials.

Brümmer and du Preez, "Application-independent evaluation of speaker detection", Computer Speech and Language 20, 2006.
For natural-log likelihood ratios l, Cllr is half the sum of the targets' mean log₂(1 + e^−l) and the non-targets' mean
log₂(1 + e^l). minCllr is the Cllr after the best monotone map of the scores, which PAV finds.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np

from voxbayes.backend.metrics.curve import Curve, bayes_threshold, bins_of, detection_cost, softplus
from voxbayes.compute import parallel
from voxbayes.errors import InputError

EerKind: TypeAlias = Literal["interpolated", "hull"]
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Metrics:
    """The costs are keyed by target prior. The actual ones and Cllr read scores as natural-log likelihood ratios."""

    eer: float
    min_dcf: dict[float, float]
    act_dcf: dict[float, float]
    min_cprimary: float
    act_cprimary: float
    cllr: float
    min_cllr: float

    @classmethod
    def of(
        cls,
        curve: Curve,
        priors: Sequence[float],
        primary: Sequence[float],
        eer: EerKind,
        errors: tuple[np.ndarray, np.ndarray],
        losses: float,
    ) -> Self:
        """`errors` are the misses and false accepts at each prior's threshold; `losses` adds the classes' mean ones."""
        least = {p: curve.min_dcf(p) for p in priors}
        actual = {p: float(detection_cost(errors[0][k], errors[1][k], p)) for k, p in enumerate(priors)}
        return cls(
            eer=curve.hull_eer() if eer == "hull" else curve.eer(),
            min_dcf=least,
            act_dcf=actual,
            min_cprimary=sum(least[p] for p in primary) / len(primary),
            act_cprimary=sum(actual[p] for p in primary) / len(primary),
            cllr=float(losses / (2 * np.log(2))),
            min_cllr=curve.min_cllr(),
        )

    def flat(self) -> dict[str, float]:
        """One number per name, such as "eer" or "min_dcf(0.01)"."""
        flat: dict[str, float] = {}
        for name, value in vars(self).items():
            flat |= {f"{name}({p:g})": cost for p, cost in value.items()} if isinstance(value, dict) else {name: value}
        return flat

    def to_dict(self) -> dict[str, object]:
        return {
            name: {f"{p:g}": cost for p, cost in value.items()} if isinstance(value, dict) else value
            for name, value in asdict(self).items()
        }


def check_both_classes(labels: np.ndarray) -> None:
    targets = np.count_nonzero(labels)
    if not 0 < targets < len(labels):
        raise InputError(
            f"the key has {targets:,} target and {len(labels) - targets:,} non-target trials, but both kinds are "
            "needed. Check its labels."
        )


def equalizing(cells: np.ndarray) -> np.ndarray:
    """Weights under which every cell (a partition's targets, or its non-targets) has the same mass."""
    return 1 / np.bincount(cells)[cells]


class Ranking:
    """Scores sorted once, to be measured under many weightings."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray) -> None:
        check_both_classes(labels)
        self.scores, self.labels = scores, labels

    @cached_property
    def classes(self) -> list[np.ndarray]:
        """The target scores and the non-target scores, each sorted."""

        def split(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            return self.scores[rows].compress(self.labels[rows]), self.scores[rows].compress(~self.labels[rows])

        def ordered(parts: tuple[np.ndarray, ...]) -> np.ndarray:
            scores = np.concatenate(parts)
            scores.sort()
            return scores

        pairs = parallel.run(split, parallel.blocks(len(self.scores), 4 * _BLOCK))
        return parallel.run(ordered, zip(*pairs, strict=True))

    @cached_property
    def _slots(self) -> tuple[np.ndarray, np.ndarray]:
        cuts = np.unique(self.scores[self.labels])
        return cuts, 2 * bins_of(cuts, self.scores) + self.labels

    def curve(self, weights: np.ndarray | None = None) -> Curve:
        return Curve.of_sorted(*self.classes) if weights is None else Curve.of_bins(*self._slots, weights)

    def measure(
        self, priors: Sequence[float], primary: Sequence[float], eer: EerKind, weights: np.ndarray | None = None
    ) -> Metrics:
        """Cprimary is the mean cost over the priors in `primary`."""
        curve = self.curve(weights)
        thresholds = np.array([bayes_threshold(p) for p in priors])
        if weights is None:
            (target_loss, miss), (other_loss, rejected) = (
                _losses(scores, sign, thresholds) for scores, sign in zip(self.classes, (-1, 1), strict=True)
            )
        else:
            (target_loss, miss), (other_loss, rejected) = (
                _losses(self.scores[own], sign, thresholds, weights[own])
                for own, sign in ((self.labels, -1), (~self.labels, 1))
            )
        return Metrics.of(curve, priors, primary, eer, (miss, 1 - rejected), target_loss + other_loss)


def _losses(
    scores: np.ndarray, sign: int, thresholds: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """One class's mean logarithmic loss, and its share under each threshold. A score at the threshold is accepted."""

    def block(rows: slice) -> tuple[float, np.ndarray, float]:
        part = scores[rows].astype(np.float64, copy=False)
        loss = softplus(sign * part)
        if weights is None:  # sorted
            return loss.sum(), np.searchsorted(part, thresholds), len(part)
        return loss @ weights[rows], (part < thresholds[:, None]) @ weights[rows], weights[rows].sum()

    loss, below, mass = parallel.total(block, parallel.blocks(len(scores), _BLOCK))
    return loss / mass, below / mass
