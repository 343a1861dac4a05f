"""Evaluating one system, and testing two against each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.backend.metrics import protocols
from voxbayes.backend.metrics.bootstrap import Resampled, resample, weighed_sides
from voxbayes.backend.metrics.conditions import partitions, speakers_of
from voxbayes.backend.metrics.measures import EerKind, Metrics, Ranking, equalizing
from voxbayes.backend.metrics.protocols import Protocol
from voxbayes.backend.metrics.results import Condition, Difference, Evaluation, flatten
from voxbayes.backend.metrics.tally import Tally
from voxbayes.backend.metrics.thresholds import FALSE_ACCEPT, OperatingPoint, operating_points
from voxbayes.core.checks import check_choice
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Trials, as_labels
from voxbayes.errors import InputError, some

_MAX_PARTITIONS = 1000
_BATCH_TERMS = 1 << 22
_MOST_BATCHED = 64  # replicates


def keyed(scores: Scores | ArrayLike, key: Trials | ArrayLike | None = None) -> Scores:
    """Scores joined to a key by id; or an array of scores, with a key or an array of labels in the same order."""
    if isinstance(scores, Scores) and (key is None or isinstance(key, Trials)):
        return scores.on(scores.trials if key is None else key)
    values = np.asarray(scores.values if isinstance(scores, Scores) else scores)
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    if key is None:
        raise InputError("an array of scores needs its labels.")
    return Scores(key if isinstance(key, Trials) else Trials.anonymous(as_labels(key)), values)


class _Measurer:
    """One system's counted trials under a protocol."""

    def __init__(self, scores: Scores, protocol: Protocol, eer: EerKind) -> None:
        check_choice("kind of EER", eer, ("interpolated", "hull"))
        counted = protocol.counted(scores.trials)
        self.scores = scores if counted is None else scores.take(counted)
        self.trials = self.scores.trials
        self.protocol = protocol
        self.eer = eer
        self.ranking = Ranking(self.scores.values, self.trials.labels)
        if protocol.by:
            self.partition, self.values = partitions(self.trials, protocol.by)
            if len(self.values) > _MAX_PARTITIONS:
                raise InputError(
                    f"those columns make {len(self.values):,} partitions; the limit is {_MAX_PARTITIONS:,}."
                )
            self.cells = 2 * self.partition + self.trials.labels

    def measure(self, ranking: Ranking, weights: np.ndarray | None = None) -> Metrics:
        return ranking.measure(self.protocol.priors, self.protocol.primary, self.eer, weights)

    def both(self) -> tuple[Metrics, Metrics | None]:
        equalized = self.measure(self.ranking, equalizing(self.cells)) if self.protocol.by else None
        return self.measure(self.ranking), equalized

    def resampled(self, replicates: int) -> Resampled:
        speakers, labels, protocol = speakers_of(self.trials), self.trials.labels, self.protocol
        cells = self.cells if protocol.by else None
        tally = Tally(self.scores.values, labels, protocol.priors, weighed_sides(speakers), cells)

        def measure(draws: np.ndarray) -> list[dict[str, float]]:
            return [
                flatten(*(tally.measure(own, protocol.primary, self.eer) for own in sums)) for sums in tally.sums(draws)
            ]

        return resample(measure, speakers, labels, replicates, min(1 + _BATCH_TERMS // len(tally), _MOST_BATCHED))

    def thresholds(self, false_accept: Sequence[float]) -> dict[str, OperatingPoint]:
        points = operating_points(self.ranking, self.protocol.priors, false_accept)
        if self.protocol.by:
            equalized = operating_points(self.ranking, self.protocol.priors, false_accept, equalizing(self.cells))
            points |= {f"equalized.{name}": point for name, point in equalized.items()}
        return points

    def conditions(self) -> list[Condition]:
        if not self.protocol.by:
            return []

        def one(part: int) -> Condition:
            rows = self.partition == part
            labels = self.trials.labels[rows]
            has_both = 0 < labels.sum() < len(labels)
            metrics = self.measure(Ranking(self.scores.values[rows], labels)) if has_both else None
            values = dict(zip(self.protocol.by, self.values[part], strict=True))
            return Condition(values, int(labels.sum()), int((~labels).sum()), metrics)

        return [one(part) for part in sorted(range(len(self.values)), key=self.values.__getitem__)]


def evaluate(
    scores: Scores | ArrayLike,
    key: Trials | ArrayLike | None = None,
    *,
    p_target: float | Sequence[float] | None = None,
    by: str | Sequence[str] | None = None,
    preset: str | None = None,
    eer: EerKind = "interpolated",
    replicates: int = 0,
    false_accept: float | Sequence[float] = FALSE_ACCEPT,
) -> Evaluation:
    """Measure how well scores tell speakers apart: the EER, the detection costs, Cllr, and thresholds to decide at.

    Args:
        scores: Scores, or a (trials,) array.
        key: The labelled trials, by default the scores' own; or a (trials,) array, true for a target.
        p_target: The target priors of the costs, in place of the preset's.
        by: The columns to equalize over, so that each of their partitions counts alike.
        preset: The priors and partitions of an official evaluation, such as "sre16" or "voxsrc".
        eer: Read from the "interpolated" curve, or from its convex "hull".
        replicates: So many resamplings of the speakers give intervals; 1,000 is usual.
        false_accept: The result's `thresholds` lie at these rates, besides the EER and each minimum cost.

    Examples:
        >>> scores = [2.0, 1.0, 0.5, -1.0, 0.0, -2.0, -3.0, -4.0]
        >>> evaluate(scores, [1, 1, 1, 1, 0, 0, 0, 0]).eer
        0.25
    """
    rates = np.atleast_1d(false_accept).tolist()
    if not all(0 <= rate < 1 for rate in rates):
        raise InputError(f"a false-accept rate is a fraction, such as 0.01 for 1%, but the rates are {some(rates)}.")
    joined = keyed(scores, key)
    measurer = _Measurer(joined, protocols.choose(joined.trials, preset, p_target, by), eer)
    labels = measurer.trials.labels
    pooled, equalized = measurer.both()
    targets = int(np.count_nonzero(labels))
    return Evaluation(
        pooled,
        targets,
        len(labels) - targets,
        measurer.protocol,
        eer,
        joined.calibrated,
        equalized,
        measurer.conditions(),
        len(joined) - len(labels),
        measurer.resampled(replicates) if replicates else None,
        measurer.thresholds(rates),
    )


def paired_test(
    first: Scores,
    second: Scores,
    key: Trials | None = None,
    *,
    p_target: float | Sequence[float] | None = None,
    by: str | Sequence[str] | None = None,
    preset: str | None = None,
    eer: EerKind = "interpolated",
    replicates: int = 1000,
) -> dict[str, Difference]:
    """Whether two systems differ: `first` less `second` in every measure, both on the same resampled speakers.

    `key`, `p_target`, `by`, `preset`, `eer` and `replicates` are as in `evaluate`.
    """
    joined = keyed(first, key)
    one, other = (
        evaluate(scores, p_target=p_target, by=by, preset=preset, eer=eer, replicates=replicates)
        for scores in (joined, replace(second.on(joined.trials), trials=joined.trials))
    )
    return one.against(other)
