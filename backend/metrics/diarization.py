"""The diarization error rate, as in NIST's Rich Transcription evaluations and pyannote.metrics.

Bredin, "pyannote.metrics: a toolkit for reproducible evaluation, diagnostic, and error analysis of speaker diarization
systems", Interspeech 2017.
"""

import logging
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxbayes.backend.metrics.results import aligned
from voxbayes.data.ids import as_text, locate
from voxbayes.data.stretches import cover
from voxbayes.data.turns import Turns
from voxbayes.errors import InputError, some

log = logging.getLogger(__name__)
_ROWS_SHOWN = 30


class Errors(NamedTuple):
    """Seconds of the reference's speech, in which two speakers at once count twice, and of each kind of error."""

    speech: float
    missed: float
    false_alarm: float
    confusion: float

    @property
    def der(self) -> float:
        """All errors over the speech. Where there is no speech, any false alarm gives 1."""
        wrong = self.missed + self.false_alarm + self.confusion
        return wrong / self.speech if self.speech else float(wrong > 0)


@dataclass(frozen=True)
class DiarizationResult:
    """The errors of each recording, and its numbers of speakers in the reference and in the turns that were judged."""

    errors: dict[str, Errors]
    speakers: dict[str, tuple[int, int]]
    collar: float
    skip_overlap: bool

    @property
    def total(self) -> Errors:
        return Errors(*np.sum(list(self.errors.values()), axis=0).tolist())

    @property
    def der(self) -> float:
        return self.total.der

    @property
    def right_count(self) -> float:
        """The share of the recordings in which as many speakers were found as there are."""
        return float(np.mean([true == found for true, found in self.speakers.values()]))

    def to_dict(self) -> dict[str, object]:
        """Rates are fractions, and the kinds of error are in seconds."""
        recordings = {
            name: {"der": errors.der, **errors._asdict()} | dict(zip(("speakers", "found"), counts, strict=True))
            for (name, errors), counts in zip(self.errors.items(), self.speakers.values(), strict=True)
        }
        rules = {"collar": self.collar, "skip_overlap": self.skip_overlap}
        return {
            "der": self.der,
            **self.total._asdict(),
            "right_count": self.right_count,
            **rules,
            "recordings": recordings,
        }

    def __str__(self) -> str:
        def row(name: str, errors: Errors, speakers: str) -> list[str]:
            shares = (f"{seconds / errors.speech:.2%}" if errors.speech else "-" for seconds in errors[1:])
            return [name, f"{errors.der:.2%}", *shares, f"{errors.speech:,.1f} s", speakers]

        rows = [["Recording", "DER", "Missed", "False alarm", "Confusion", "Speech", "Speakers found"]]
        if len(self.errors) <= _ROWS_SHOWN:
            rows += [
                row(name, self.errors[name], f"{found} of {true}") for name, (true, found) in self.speakers.items()
            ]
        if len(self.errors) > 1:
            rows.append(row(f"All {len(self.errors):,}", self.total, f"right in {self.right_count:.0%}"))
        collar = f"A collar of {self.collar:g} s on each side of a boundary" if self.collar else "No collar"
        return f"{aligned(rows)}\n{collar}; overlapped speech is {'left out' if self.skip_overlap else 'scored'}."


def evaluate_turns(
    turns: Turns, reference: Turns, *, collar: float = 0.0, skip_overlap: bool = False
) -> DiarizationResult:
    """Judge `turns` on the recordings of the `reference`, under the best pairing of their speakers.

    `collar` seconds on each side of the reference's boundaries are not scored; pyannote.metrics counts both sides in
    its own. `skip_overlap` leaves out the time in which the reference has several speakers.
    """
    if not 0 <= collar < math.inf:
        raise InputError(f"the collar must be 0 s or more, not {collar}.")
    true, found = reference.by_recording(), turns.by_recording()
    rows = locate(as_text(true), as_text(found))
    if not true or (found and (rows < 0).all()):
        raise InputError(
            f"the turns and the reference share no recording: they have {some(found, 3) or 'none'}, "
            f"and {some(true, 3) or 'none'}. Name the recordings alike."
        )
    if (rows < 0).any():
        log.warning(f"There are no turns for {some(as_text(true)[rows < 0])}, so all speech there counts as missed.")
    if len(found) > (rows >= 0).sum():
        log.warning(f"The reference lacks {some(np.delete(as_text(found), rows[rows >= 0]))}, which are not scored.")
    candidates = [*found.values(), Turns.concat([])]  # the last for row −1
    pairs = {name: (true[name], candidates[row]) for name, row in zip(true, rows, strict=True)}
    errors = {name: _errors(*pair, collar, skip_overlap) for name, pair in pairs.items()}
    speakers = {name: (len(set(own.speaker)), len(set(other.speaker))) for name, (own, other) in pairs.items()}
    return DiarizationResult(errors, speakers, collar, skip_overlap)


def _errors(reference: Turns, turns: Turns, collar: float, skip_overlap: bool) -> Errors:
    """Time is cut at every boundary, so that nothing changes within a piece."""
    from scipy.optimize import linear_sum_assignment

    boundaries = reference.times[reference.end > reference.start].reshape(-1, 1)
    collars = boundaries + np.array([-collar, collar])
    edges = np.unique(np.vstack([reference.times, turns.times, collars]))

    def talking(side: Turns) -> np.ndarray:
        """(speakers, pieces)"""
        rows = [cover(own.times, edges[:-1]) for own in side.by_speaker().values()]
        return np.array(rows, np.float64).reshape(len(rows), len(edges) - 1)

    true, found = talking(reference), talking(turns)
    true_count, found_count = true.sum(axis=0), found.sum(axis=0)
    seconds = np.diff(edges) * (cover(collars, edges[:-1]) == 0)
    if skip_overlap:
        seconds *= true_count < 2
    ours, theirs = linear_sum_assignment((true * seconds) @ found.T, maximize=True)
    both, right = np.minimum(true_count, found_count), np.minimum(true[ours], found[theirs]).sum(axis=0)
    return Errors(*(np.array([true_count, true_count - both, found_count - both, both - right]) @ seconds).tolist())
