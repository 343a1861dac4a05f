"""The result of an evaluation, as numbers, JSON and tables."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from voxbayes.backend.metrics.bootstrap import LEVEL, Interval, Resampled
from voxbayes.backend.metrics.measures import EerKind, Metrics
from voxbayes.backend.metrics.protocols import Protocol
from voxbayes.errors import InputError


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
        return flatten(self.pooled, self.equalized)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        return self.resampled.intervals() if self.resampled else {}

    def against(self, other: "Evaluation") -> dict[str, Difference]:
        """These measures less another system's. Both must have been resampled on the same key."""
        if not (self.resampled and other.resampled):
            raise InputError("a paired test needs both evaluations to have replicates.")
        differences = self.resampled - other.resampled
        theirs = other.flat()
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


def flatten(pooled: Metrics, equalized: Metrics | None) -> dict[str, float]:
    return pooled.flat() | {
        f"equalized.{name}": value for name, value in (equalized.flat() if equalized else {}).items()
    }
