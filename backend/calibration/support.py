"""What a calibration's trials can support: how strong a ratio, and for which recordings.

Nothing shows a ratio to be wrong more rarely than once among the speakers who were tried, so ratios are bounded
(Vergeer et al. 2016, counting speakers in place of trials). And nothing is known of recordings that are worse than
those that were tried, so there the log ratio is multiplied by a trust that falls to zero.

Vergeer, van Es, de Jongh, Alberink and Stoel, "Numerical likelihood ratios outputted by LR systems are often based on
extrapolation: when to stop extrapolating?", Science and Justice 56, 2016.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from voxbayes.backend.metrics.bootstrap import target_speakers
from voxbayes.backend.metrics.conditions import Speakers
from voxbayes.core.component import Component, register
from voxbayes.data.facts import Facts
from voxbayes.data.trials import Trials

_SAMPLE = 100_000  # trials that stand for all
_USUAL = 0.99  # of the trials
_MARGIN = 0.5  # steps beyond a limit, which cost no trust
_NOTICEABLE = 0.2  # steps beyond the margin, from which a departure is reported
_SPEECH_SHARE = 0.6  # of a recording whose length alone is known


class Departure(NamedTuple):
    """One way in which trials may lie outside a calibration, and by how many steps each one does."""

    reason: str
    steps: np.ndarray

    @property
    def noticeable(self) -> np.ndarray:
        return self.steps > _NOTICEABLE


class Check(NamedTuple):
    """A fact of a recording. `severity` rises by one for each step that makes the recording clearly harder."""

    complaint: str
    unit: str
    severity: Callable[[np.ndarray], np.ndarray]

    def limits(self, values: np.ndarray) -> list[float]:
        """From (2, trials): the hardest value on the trials' harder sides, and on their easier sides.

        A few odd recordings vouch for nothing, so values over a step beyond the usual ones are passed over.
        """
        easier, harder = np.take_along_axis(values, np.argsort(self.severity(values), axis=0), axis=0)
        found = []
        for side in (harder, easier):
            severity = self.severity(side)
            usual = severity <= np.quantile(severity, _USUAL) + 1
            found.append(float(side[np.where(usual, severity, -np.inf).argmax()]))
        return found


CHECKS = {
    "net_speech": Check("too little speech", "{:.1f} s", lambda seconds: -np.log(np.clip(seconds, 0.01, 60)) / 0.4),
    "bandwidth": Check("too narrow a band", "{:,.0f} Hz", lambda hz: -np.log(np.clip(hz, 100, 6500)) / 0.15),
    "snr": Check("too much noise", "an SNR of {:.0f} dB", lambda db: -np.minimum(db, 25) / 4),
    "reverberation": Check("too much reverberation", "{:.0f} dB", lambda db: np.maximum(db, -22) / 4),
    "clipping": Check("too much clipping", "{:.1%} of the samples", lambda share: np.sqrt(share) / 0.1),
    "distortion": Check("too much distortion", "{:.2f} on a scale to 1", lambda share: np.maximum(share, 0.25) / 0.15),
}


@register
@dataclass(eq=False)
class Support(Component):
    """`lowest` and `highest` bound the ratio. `limits` has, for each fact, the hardest value that was seen on a
    trial's harder side, and on its easier side: a calibration on one good and one poor recording knows nothing of two
    poor ones.
    """

    lowest: float | None = None
    highest: float | None = None
    limits: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, trials: Trials, speakers: Speakers | None, max_ratio: float = np.inf) -> Self:
        """A misleading high ratio comes from a pair of speakers, and a misleading low one from a single speaker.

        Without `speakers`, every trial is taken to have its own.
        """
        labels, sample = trials.labels, slice(None, None, len(trials) // _SAMPLE + 1 | 1)
        voices, pairs = int(labels.sum()), int((~labels).sum())
        if speakers:
            voices, pairs = target_speakers(speakers, labels), speakers.take(~labels).take(sample).distinct_pairs()
        limits = {}
        for name, check in CHECKS.items():
            enroll, test = _values(trials.enroll, name), _values(trials.test, name)
            if np.isfinite(enroll).all() and np.isfinite(test).all():
                limits[name] = check.limits(np.stack([enroll[trials.i[sample]], test[trials.j[sample]]]))
        return cls(1 / float(min(2 * voices + 1, max_ratio)), float(min(pairs + 1, max_ratio)), limits)

    @classmethod
    def of_headers(cls, shortest: list[float], sample_rates: list[float]) -> Self:
        """From each side's least duration and the sample rates, which is all that format 1 recorded."""
        limits = {"net_speech": [_SPEECH_SHARE * min(shortest)] * 2} if shortest else {}
        return cls(limits=limits | ({"bandwidth": [0.4 * min(sample_rates)] * 2} if sample_rates else {}))

    def bound(self, llrs: np.ndarray) -> np.ndarray:
        """LR ↦ (c·lowest + LR·highest)/(c + LR), with c such that 1 stays 1.

        It rises strictly from one bound to the other, so trials keep their order, and changes little between them.
        """
        if self.lowest is None or self.highest is None:
            return llrs
        near = llrs.clip(np.log(self.lowest) - 3, np.log(self.highest) + 3)
        ratios = np.exp(near + np.arcsinh(llrs - near))  # far out, slowly enough that no two round to a tie
        c = (self.highest - 1) / (1 - self.lowest)
        return np.log((c * self.lowest + ratios * self.highest) / (c + ratios))

    def departures(self, trials: Trials) -> list[Departure]:
        found = []
        for name, limits in self.limits.items():
            check = CHECKS[name]
            enroll, test = (check.severity(_values(facts, name)) for facts in (trials.enroll, trials.test))
            rules = ("A recording has", np.fmax), ("Both sides have", np.minimum)
            for (who, combine), limit in zip(rules, limits, strict=True):
                start = check.severity(np.array(limit)) + _MARGIN
                if (enroll > start).any() or (test > start).any():
                    steps = np.fmax(combine(enroll[trials.i], test[trials.j]) - start, 0)
                    reason = f"{who} {check.complaint}; the calibration reaches to {check.unit.format(limit)}."
                    found.append(Departure(reason, steps))
        return found


def trust(departures: list[Departure]) -> np.ndarray | float:
    """The factor on a log ratio: 1 within the calibration, a third at one step outside, and 2% at two."""
    return np.exp(-sum(departure.steps**2 for departure in departures))


def _values(facts: Facts, name: str) -> np.ndarray:
    """NaN where a fact is not known. Vectors that come without audio may still have their durations."""
    unknown = np.full(len(facts), np.nan)
    values = facts.columns.get(name, unknown)
    values = values if values.dtype.kind == "f" else unknown
    if name == "net_speech":
        return np.where(np.isnan(values), _SPEECH_SHARE * facts.columns.get("duration", unknown), values)
    return values
