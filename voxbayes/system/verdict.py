"""The outcome of comparing recordings."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from voxbayes.backend.calibration.support import Departure
from voxbayes.data import stretches
from voxbayes.data.clips import Clips
from voxbayes.data.facts import Facts
from voxbayes.data.quality import Quality
from voxbayes.errors import InputError

_LARGEST_LLR = 700  # exp overflows beyond
_WIDE = 2  # an interval whose ends lie further apart than this factor leaves the ratio one digit
NEAR_BOUND = "The ratio is near the most that the calibration's speakers can support. The evidence may be stronger."


@dataclass(frozen=True)
class Exhibit:
    """One recording of a case: its name, the SHA-256 of its bytes, any channel and stretches, and their quality."""

    name: str
    sha256: str
    channel: str | None
    quality: Mapping[str, float]
    stretches: str | None = None

    @classmethod
    def all_of(cls, audio: Clips, measured: Facts) -> tuple["Exhibit", ...]:
        """`measured` has the facts of the recordings' vectors."""
        names = [name for name in ("duration", "sample_rate", *Quality._fields) if measured.known(name).all()]

        def one(row: int) -> Exhibit:
            source, quality = audio.source(row), {name: float(measured[name][row]) for name in names}
            return cls(source.path, audio.digest(row), source.channel or None, quality, source.stretches or None)

        return tuple(map(one, range(len(audio))))


@dataclass(frozen=True)
class Voice:
    """One of several in a questioned recording: its name, its `stretches` in seconds, and its log ratio or score."""

    name: str
    stretches: str
    value: float

    @classmethod
    def all_of(cls, facts: Facts, values: np.ndarray) -> tuple["Voice", ...]:
        """Those of the last rows of `facts`, the best first; or none, if there is but one."""
        if len(values) == 1:
            return ()
        rows = zip(facts["speaker"][-len(values) :], facts["stretches"][-len(values) :], values.tolist(), strict=True)
        return tuple(sorted((cls(*row) for row in rows), key=lambda voice: -voice.value))

    def describe(self) -> str:
        """Its seconds, and the first few stretches."""
        return stretches.describe(stretches.parse(self.stretches))


@dataclass(frozen=True)
class Verdict:
    """What `verify` found. Its truth value is `same_speaker`; without a decision, asking for that is an error.

    Attributes:
        score: The first back end's, before calibration.
        llr: The natural-log likelihood ratio, or None if the system is not calibrated.
        population: Whom the calibration was trained on.
        warnings: How the recordings lie outside the calibration.
        p_target: The prior that the decision was asked for, if any.
        same_speaker: Whether `llr` reaches the threshold. It is None without a decision.
        false_accept: The rate that the decision was asked for, if any.
        threshold: The `llr` that follows from that prior or rate.
        interval: Where the ratio, not its logarithm, would lie at 95% had other speakers calibrated the system.
        bounds: The lowest and the highest ratio that the calibration can give.
        caveat: The known limits of the population.
        recordings: The known ones, and then the questioned one.
        voices: Those that the questioned recording was split into, if it was. The ratio is then the mean of theirs, and
            says whether the known speaker is any of them.
    """

    score: float
    llr: float | None = None
    population: str | None = None
    warnings: tuple[str, ...] = ()
    p_target: float | None = None
    same_speaker: bool | None = None
    false_accept: float | None = None
    threshold: float | None = None
    interval: tuple[float, float] | None = None
    bounds: tuple[float, float] | None = None
    caveat: str | None = None
    recordings: tuple[Exhibit, ...] = field(default=(), repr=False, compare=False)
    voices: tuple[Voice, ...] = ()

    def about(self, exhibits: tuple[Exhibit, ...]) -> "Verdict":
        """With these recordings, which end with one for each voice. Of those, the best one stays."""
        if self.voices and exhibits:
            known, voices = exhibits[: -len(self.voices)], exhibits[-len(self.voices) :]
            exhibits = (*known, next(own for own in voices if own.stretches == self.voices[0].stretches))
        return replace(self, recordings=exhibits)

    def __bool__(self) -> bool:
        if self.same_speaker is None:
            raise undecided()
        return self.same_speaker

    @property
    def likelihood_ratio(self) -> float | None:
        """How many times more probable the evidence is if the speakers are the same than if they differ."""
        return None if self.llr is None else as_ratio(self.llr)

    @property
    def log10_lr(self) -> float | None:
        """The ratio's logarithm to base 10."""
        return None if self.llr is None else self.llr / math.log(10)

    @property
    def near_bound(self) -> bool:
        """Whether a bound holds the ratio back, which also narrows its interval."""
        ratio = as_ratio(self.voices[0].value) if self.voices else self.likelihood_ratio
        return bool(ratio and self.bounds and not _WIDE * self.bounds[0] < ratio < self.bounds[1] / _WIDE)

    @property
    def digits(self) -> int:
        """How many significant digits the ratio has."""
        return 1 if self.near_bound or (self.interval and self.interval[1] > _WIDE * self.interval[0]) else 2

    def to_dict(self) -> dict[str, object]:
        """Its fields and both other forms of the ratio, as values that JSON takes."""
        return asdict(self) | {"likelihood_ratio": self.likelihood_ratio, "log10_lr": self.log10_lr}

    def decision(self) -> str | None:
        """In words, with its rule."""
        if self.same_speaker is None:
            return None
        outcome = "same speaker" if self.same_speaker else "different speakers"
        return f"Decision at {rule(self.p_target, self.false_accept)}: {outcome}"

    def grounds(self) -> list[str]:
        """In words, the stretches that the result rests on, where those are not whole recordings."""
        chosen = [own for own in self.recordings[: -1 if self.voices else None] if own.stretches]
        lines = [f"Used of {own.name}: {stretches.describe(stretches.parse(own.stretches or ''))}" for own in chosen]
        if self.voices:
            lines.append(f"The result is for any of {len(self.voices)} questioned voices, and rests most on the first:")
        for voice in self.voices:
            own = f"score {voice.value:.4g}" if self.llr is None else f"ratio {toward_one(as_ratio(voice.value), 1):g}"
            lines.append(f"  {voice.name}, {own}: {voice.describe()}")
        return lines

    def __str__(self) -> str:
        if self.llr is None:
            raw = f"Uncalibrated score: {self.score:.4g}. It is not a likelihood ratio; give a calibration to get one."
            return "\n".join([raw, *self.grounds()])
        ratio, *ends = (f"{toward_one(own, self.digits):g}" for own in (as_ratio(self.llr), *(self.interval or ())))
        lines = [
            f"Likelihood ratio: {ratio} (same speaker against different speakers)",
            ends and f"95% interval: {ends[0]} to {ends[1]}",
            self.near_bound and NEAR_BOUND,
            f"log10 LR: {self.log10_lr:+.2f}",
            f"Calibrated on {self.population}",
            self.caveat and f"Limits: {self.caveat}",
            *self.grounds(),
            self.decision(),
            *(f"Outside the calibration: {warning}" for warning in self.warnings),
        ]
        return "\n".join(map(str, filter(None, lines)))


def as_ratio(llr: float) -> float:
    return math.exp(min(max(llr, -_LARGEST_LLR), _LARGEST_LLR))


def toward_one(ratio: float, digits: int) -> float:
    """Rounded so that it never claims more than the ratio does."""
    unit = 10.0 ** (math.floor(math.log10(ratio)) - digits + 1)
    steps = round(ratio / unit, 6)
    return float(f"{(math.floor(steps) if ratio > 1 else math.ceil(steps)) * unit:.{digits}g}")


def shrunk(departure: Departure) -> str:
    return f"{departure.reason} The ratio is shrunk toward 1."


def rule(p_target: float | None, false_accept: float | None) -> str:
    return f"a prior of {p_target:g}" if false_accept is None else f"a false-accept rate of {100 * false_accept:g}%"


def undecided() -> InputError:
    return InputError(
        "no decision was asked for, so this result is neither true nor false. Pass `false_accept=` or `p_target=`."
    )
