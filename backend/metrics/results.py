"""The result of an evaluation, as numbers, JSON and tables."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from voxbayes.backend.metrics.bootstrap import LEVEL, Interval, Resampled, fitted_to_measure
from voxbayes.backend.metrics.measures import EerKind, Metrics
from voxbayes.backend.metrics.protocols import Protocol
from voxbayes.backend.metrics.thresholds import OperatingPoint
from voxbayes.errors import InputError

SIGN_HINT = (
    "The EER is over 50%, which is worse than chance. Higher scores must mean the same speaker: "
    "negate distances, and check that the key's labels are not swapped."
)
_FEW_ERRORS = 10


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
    thresholds: dict[str, OperatingPoint] = field(default_factory=dict)  # named as in `flat`, or "false_accept(0.01)"

    def __repr__(self) -> str:
        counts = f"{self.targets:,} targets, {self.nontargets:,} non-targets"
        return f"Evaluation(eer={self.eer:.3%}, min_cprimary={self.min_cprimary:.4f}, cllr={self.cllr:.4f}, {counts})"

    @property
    def eer(self) -> float:
        return self.pooled.eer

    @property
    def min_dcf(self) -> dict[float, float]:
        return self.pooled.min_dcf

    @property
    def act_dcf(self) -> dict[float, float]:
        return self.pooled.act_dcf

    @property
    def min_cprimary(self) -> float:
        return self.pooled.min_cprimary

    @property
    def act_cprimary(self) -> float:
        return self.pooled.act_cprimary

    @property
    def cllr(self) -> float:
        return self.pooled.cllr

    @property
    def min_cllr(self) -> float:
        return self.pooled.min_cllr

    @property
    def headline(self) -> Metrics:
        return self.equalized or self.pooled

    def flat(self) -> dict[str, float]:
        """Every measure by name: those of Metrics.flat, and again as "equalized.eer" and so on."""
        return flatten(self.pooled, self.equalized)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        if not self.resampled:
            return {}
        estimates, trials = self.flat(), min(self.targets, self.nontargets)
        return {
            name: fitted_to_measure(name, estimates[name], interval, trials)
            for name, interval in self.resampled.intervals().items()
        }

    @property
    def seems_reversed(self) -> bool:
        """Whether the scores do worse than chance. The hull's EER hides that; the threshold's errors do not."""
        at_eer = self.thresholds.get("eer")
        return self.eer > 0.5 + 1e-9 or (at_eer is not None and min(at_eer.miss, at_eer.false_accept) > 0.5)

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

    def to_dict(self) -> dict[str, object]:
        result = self.pooled.to_dict() | {
            "targets": self.targets,
            "nontargets": self.nontargets,
            "left_out": self.left_out,
        }
        result |= {"eer_kind": self.eer_kind, "cprimary_priors": self.protocol.primary, "calibrated": self.calibrated}
        result["thresholds"] = {name: point._asdict() for name, point in self.thresholds.items()}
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
        value = format_measure(name, self.flat()[name])
        return f"{value} [{bounds}]" if bounds else value

    def threshold_rows(self) -> list[list[str]]:
        body = [
            [self._full_title(name), repr(threshold), f"{miss:.3%}", f"{false_accept:.3%}"]
            for name, (threshold, miss, false_accept) in self.thresholds.items()
        ]
        return [["Operating point", "Threshold", "Misses", "False accepts"], *body]

    def difference_rows(self, other: "Evaluation") -> list[list[str]]:
        body = [
            [
                self._full_title(name),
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
        name, _, point = name.removeprefix("equalized.").removesuffix(")").partition("(")
        if name == "false_accept":
            return f"False accepts at most {100 * float(point):g}%"
        priors = ", ".join(f"{p:g}" for p in self.protocol.primary)
        return {
            "eer": f"EER ({'convex hull' if self.eer_kind == 'hull' else 'interpolated'})",
            "min_dcf": f"minDCF (p_target {point})",
            "act_dcf": f"actDCF (p_target {point})",
            "min_cprimary": f"minCprimary (p_target {priors})",
            "act_cprimary": f"actCprimary (p_target {priors})",
            "cllr": "Cllr",
            "min_cllr": "minCllr",
        }[name]

    def _full_title(self, name: str) -> str:
        return f"equalized {self.title(name)}" if name.startswith("equalized.") else self.title(name)

    def threshold_note(self) -> str:
        note = "Scores at or over a threshold are accepted. The thresholds fit these trials, and may fit others worse."
        if any(point.false_accept * self.nontargets < _FEW_ERRORS for point in self.thresholds.values()):
            note += f" Some rest on fewer than {_FEW_ERRORS} false accepts, and are rough."
        return note

    def notes(self) -> list[str]:
        notes = [f"{self.targets:,} target and {self.nontargets:,} non-target trials; unit costs."]
        if self.left_out:
            notes.append(f"The protocol leaves out {self.left_out:,} more trials.")
        if self.equalized:
            notes.append(f"Equalized over {', '.join(self.protocol.by)}.")
        if self.resampled:
            notes.append(f"Intervals are {LEVEL:.0%}, by bootstrap over {self.resampled.speakers}.")
        if self.seems_reversed:
            notes.append(SIGN_HINT)
        if not self.calibrated:
            state = "are not calibrated" if self.calibrated is False else "may not be calibrated"
            notes.append(f"These scores {state}: the actual costs and Cllr hold only for log likelihood ratios.")
        return notes

    def __str__(self) -> str:
        tables = [self.rows(), self.threshold_rows()]
        if self.conditions:
            tables.append(self.condition_rows())
        return "\n\n".join([*map(aligned, tables), "\n".join([*self.notes(), self.threshold_note()])])


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_measure(name: str, value: float) -> str:
    return f"{value:.3%}" if name.endswith("eer") else f"{value:.4f}"


def flatten(pooled: Metrics, equalized: Metrics | None = None) -> dict[str, float]:
    further = equalized.flat() if equalized else {}
    return pooled.flat() | {f"equalized.{name}": value for name, value in further.items()}
