"""Evaluating one system, and testing two against each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from voxbayes.backend.metrics import protocols
from voxbayes.backend.metrics.bootstrap import LEVEL, Interval, Resampled, resample
from voxbayes.backend.metrics.conditions import partitions, speakers_of
from voxbayes.backend.metrics.measures import EerKind, Metrics, Ranking, equalizing
from voxbayes.backend.metrics.protocols import Protocol
from voxbayes.data.model import check_choice
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Trials, as_labels
from voxbayes.errors import InputError

_MAX_PARTITIONS = 1000


class Condition(NamedTuple):
    values: dict[str, str]
    targets: int
    nontargets: int
    metrics: Metrics | None  # None if it holds one class only


class Difference(NamedTuple):
    """The first system's measure less the second's."""

    value: float
    interval: Interval
    p_value: float


@dataclass(frozen=True)
class Evaluation:
    """The pooled measures are also attributes: `evaluation.eer` is `evaluation.pooled.eer`."""

    pooled: Metrics
    targets: int
    nontargets: int
    protocol: Protocol
    eer_kind: EerKind
    calibrated: bool | None = None
    equalized: Metrics | None = None
    conditions: list[Condition] = field(default_factory=list)
    left_out: int = 0
    resampled: Resampled | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in Metrics.__dataclass_fields__:
            raise AttributeError(name)
        return getattr(self.pooled, name)

    @property
    def headline(self) -> Metrics:
        return self.equalized or self.pooled

    def flat(self) -> dict[str, float]:
        """Every measure by name: those of Metrics.flat, and again as "equalized.eer" and so on."""
        return _flat(self.pooled, self.equalized)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        return self.resampled.intervals() if self.resampled else {}

    def against(self, other: "Evaluation") -> dict[str, Difference]:
        """These measures less another system's. Both must have been resampled on the same key."""
        if not (self.resampled and other.resampled):
            raise InputError("a paired test needs both evaluations to have replicates.")
        differences, theirs = self.resampled - other.resampled, other.flat()
        intervals, p_values = differences.intervals(), differences.p_values()
        return {
            name: Difference(value - theirs[name], intervals[name], p_values[name])
            for name, value in self.flat().items()
        }

    def to_dict(self) -> dict[str, Any]:
        result = self.pooled.to_dict() | {
            "targets": self.targets,
            "nontargets": self.nontargets,
            "left_out": self.left_out,
        }
        result |= {"eer_kind": self.eer_kind, "cprimary_priors": self.protocol.primary, "calibrated": self.calibrated}
        if self.equalized:
            result["equalized"] = self.equalized.to_dict() | {"by": self.protocol.by}
            result["conditions"] = [
                {"values": values, "targets": targets, "nontargets": others} | (metrics.to_dict() if metrics else {})
                for values, targets, others, metrics in self.conditions
            ]
        return result | ({"intervals": self.intervals, "speakers": self.resampled.speakers} if self.resampled else {})

    def rows(self) -> list[list[str]]:
        """A table of the measures, with its header."""
        prefixes = {"Pooled": ""} | ({"Equalized": "equalized."} if self.equalized else {})
        names = [name for name in self.pooled.flat() if "cprimary" not in name or len(self.protocol.primary) > 1]
        return [
            ["Measure", *prefixes],
            *([self.title(name), *(self.cell(prefix + name) for prefix in prefixes.values())] for name in names),
        ]

    def cell(self, name: str) -> str:
        """A measure as text, with its interval if there is one."""
        bounds = ", ".join(format_measure(name, bound) for bound in self.intervals.get(name, ()))
        return format_measure(name, self.flat()[name]) + f" [{bounds}]" * bool(bounds)

    def difference_rows(self, other: "Evaluation") -> list[list[str]]:
        body = [
            [
                "equalized " * name.startswith("equalized") + self.title(name),
                format_measure(name, value),
                f"[{format_measure(name, low)}, {format_measure(name, high)}]",
                f"{p_value:.3f}",
            ]
            for name, (value, (low, high), p_value) in self.against(other).items()
        ]
        return [["Measure", "Difference", "Interval", "p"], *body]

    def condition_rows(self) -> list[list[str]]:
        names = ("eer", "min_cprimary", "act_cprimary", "cllr")
        body = [
            [*values.values(), f"{targets:,}", f"{others:,}"]
            + [format_measure(name, getattr(metrics, name)) if metrics else "-" for name in names]
            for values, targets, others, metrics in self.conditions
        ]
        return [[*self.protocol.by, "Targets", "Non-targets", "EER", "min Cprimary", "actual Cprimary", "Cllr"], *body]

    def title(self, name: str) -> str:
        """A measure's name for people, with its operating point."""
        name, _, prior = name.removeprefix("equalized.").partition("(")
        priors = ", ".join(f"{p:g}" for p in self.protocol.primary)
        titles = {
            "eer": f"EER ({'convex hull' if self.eer_kind == 'hull' else 'interpolated'})",
            "cllr": "Cllr",
            "min_cllr": "minCllr",
        }
        titles |= {f"{kind}_dcf": f"{kind}DCF (p_target {prior}" for kind in ("min", "act")}
        return (titles | {f"{kind}_cprimary": f"{kind}Cprimary (p_target {priors})" for kind in ("min", "act")})[name]

    def notes(self) -> list[str]:
        notes = [f"{self.targets:,} target and {self.nontargets:,} non-target trials; unit costs."]
        if self.left_out:
            notes.append(f"The protocol leaves out {self.left_out:,} more trials.")
        if self.equalized:
            notes.append(f"Equalized over {', '.join(self.protocol.by)}.")
        if self.resampled:
            notes.append(f"Intervals are {LEVEL:.0%}, by bootstrap over {self.resampled.speakers}.")
        if not self.calibrated:
            state = "are not calibrated" if self.calibrated is False else "may not be calibrated"
            notes.append(f"These scores {state}: the actual costs and Cllr hold only for log likelihood ratios.")
        return notes

    def __str__(self) -> str:
        tables = [self.rows(), *[self.condition_rows()] * bool(self.conditions)]
        return "\n\n".join([*map(aligned, tables), "\n".join(self.notes())])


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_measure(name: str, value: float) -> str:
    return f"{value:.3%}" if name.endswith("eer") else f"{value:.4f}"


def keyed(scores: Any, key: Any = None) -> Scores:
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
        self.trials, self.protocol, self.eer = self.scores.trials, protocol, eer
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

    def both(self, weights: np.ndarray | None = None) -> tuple[Metrics, Metrics | None]:
        equalized = self.measure(self.ranking, equalizing(self.cells, weights)) if self.protocol.by else None
        return self.measure(self.ranking, weights), equalized

    def conditions(self) -> list[Condition]:
        def one(part: int) -> Condition:
            rows = self.partition == part
            labels = self.trials.labels[rows]
            metrics = (
                self.measure(Ranking(self.scores.values[rows], labels)) if 0 < labels.sum() < len(labels) else None
            )
            values = dict(zip(self.protocol.by, self.values[part], strict=True))
            return Condition(values, int(labels.sum()), int((~labels).sum()), metrics)

        return (
            [one(part) for part in sorted(range(len(self.values)), key=self.values.__getitem__)]
            if self.protocol.by
            else []
        )


def _flat(pooled: Metrics, equalized: Metrics | None) -> dict[str, float]:
    return pooled.flat() | {
        f"equalized.{name}": value for name, value in (equalized.flat() if equalized else {}).items()
    }


def evaluate(
    scores: Any,
    key: Any = None,
    *,
    p_target: float | Sequence[float] | None = None,
    by: str | Sequence[str] | None = None,
    preset: str | None = None,
    eer: EerKind = "interpolated",
    replicates: int = 0,
) -> Evaluation:
    """Measure Scores against a key, or an array of scores against an array of labels.

    `by` names the columns to equalize over; `replicates` asks for intervals (1,000 is usual).
    """
    joined = keyed(scores, key)
    measurer = _Measurer(joined, protocols.choose(joined.trials, preset, p_target, by), eer)
    labels, resampled = measurer.trials.labels, None
    (pooled, equalized), targets = measurer.both(), int(np.count_nonzero(labels))
    if replicates:
        resampled = resample(
            lambda weights: _flat(*measurer.both(weights)), speakers_of(measurer.trials), labels, replicates
        )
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
        resampled,
    )


def paired_test(
    first: Scores, second: Scores, key: Trials | None = None, *, replicates: int = 1000, **options: Any
) -> dict[str, Difference]:
    """First less second in every measure, both judged on the same resampled speakers. The options are `evaluate`'s."""
    joined = keyed(first, key)
    other = replace(second.on(joined.trials), trials=joined.trials)
    return evaluate(joined, replicates=replicates, **options).against(evaluate(other, replicates=replicates, **options))
