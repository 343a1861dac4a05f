"""Which voice of a recording is meant: one that the user names, or any of those in it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias, TypedDict, get_args

import numpy as np

from voxbayes.backend.diarization.speakers import Diarization
from voxbayes.backend.pipeline import Backend
from voxbayes.compute import parallel
from voxbayes.core.checks import check_choice
from voxbayes.core.files import PathLike
from voxbayes.data import stretches
from voxbayes.data.facts import Facts
from voxbayes.data.formats.rttm import as_turns, rttm_names
from voxbayes.data.formats.speaker_rows import Audio, recording_names, turns_by_row, with_voices
from voxbayes.data.ids import as_text, categorize, locate, ranks_within
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.data.turns import Turns
from voxbayes.data.utterances import LOCATION, Utterances
from voxbayes.errors import InputError, some
from voxbayes.frontend.extractor import Extractor
from voxbayes.system.diarization import diarize_audio
from voxbayes.system.second_voice import several_voices

MultiSpeaker: TypeAlias = Literal["ask", "test", "ignore"]
Speakers: TypeAlias = str | Sequence[str] | None
_WHOLE = np.empty((0, 2))  # the stretches of a row that is not cut
_LEAST_VOICE = 1.0  # seconds
_SHOWN = 5  # recordings in a message


class WhichVoice(TypedDict, total=False):
    """The keywords that choose among a recording's voices. Without them, several voices raise `SeveralVoices`."""

    multi_speaker: MultiSpeaker  # "test": is the person any of the questioned voices? "ignore": take all as one
    turns: Turns | PathLike | None  # the stretches to use, such as an RTTM file
    speaker: Speakers  # the voice that is meant, as `turns` or else `diarize` names it


class SeveralVoices(InputError):
    """Some recordings hold several voices, and nothing says which is meant. `turns` says who speaks when in them."""

    turns: Turns


@dataclass(frozen=True)
class Voices:
    """Cuts recordings to the voice that is meant, with the first extractor and back end, as `WhichVoice` says."""

    extractor: Extractor
    backend: Backend
    multi_speaker: MultiSpeaker = "ask"
    turns: Turns | PathLike | None = None
    speaker: Speakers = None

    def __post_init__(self) -> None:
        check_choice("multi-speaker rule", self.multi_speaker, get_args(MultiSpeaker))

    def of_case(self, audio: Audio) -> Audio:
        """The known rows, each cut to one voice; and then the last, questioned row as one or, for "test", several."""
        last = len(audio) - 1
        if self.multi_speaker != "test":
            return self.of_known(audio)
        turns = self._turns(audio)
        if self._named(turns.get(last)):
            return self._one_each(audio, turns, range(len(audio)))
        known = self._one_each(audio, turns, range(last))
        voices = _split(last, turns[last]) if last in turns else self._found(audio, [last])[0]
        return audio.with_facts(Facts.concat([known.facts, with_voices(audio, voices).facts]))

    def of_known(self, audio: Audio) -> Audio:
        """Each row, cut to one voice."""
        return self._one_each(audio, self._turns(audio), range(len(audio)))

    def of_trials(self, audio: Utterances, trials: Trials, enrollment: Enrollment | None) -> "VoiceTrials":
        """A trial for each voice that is found in each trial's test recording."""
        tests = locate(trials.test.ids, audio.ids, sided=trials.sided)
        if (tests < 0).any():
            raise InputError(f"there is no audio for {some(trials.test.ids[tests < 0])}. Add it to the list.")
        wanted, sided = (enrollment.segments, enrollment.sided) if enrollment else (trials.enroll.ids, False)
        known = np.setdiff1d(locate(categorize(wanted).levels, audio.ids, sided=sided), [-1])
        found = self._found(audio, tests.tolist())
        voices = with_voices(audio, [voice for own in found for voice in own]).facts
        counts = np.array([len(own) for own in found])
        owners = np.repeat(np.arange(len(trials)), counts[trials.j])
        j = (np.cumsum(counts) - counts)[trials.j[owners]] + ranks_within(owners)
        facts = trials.test.join(audio.facts.take(tests).without(*LOCATION).assign(id=trials.test.ids))
        return VoiceTrials(
            audio.with_facts(Facts.concat([audio.facts.take(known), voices])),
            Trials(trials.enroll, Facts(voices.ids), trials.i[owners], j),
            replace(trials, test=facts.assign(voices=counts * 1.0)),
        )

    def _found(self, audio: Utterances, rows: list[int]) -> list[list[tuple[int, str, np.ndarray]]]:
        """The voices of each row. One that has a single voice stays whole, and so scores as it does otherwise."""
        voices = {row: _split(row, turns) for row, turns in self._diarized(audio, rows).items()}
        return [voices[row] if len(voices.get(row, ())) > 1 else [(row, "all", _WHOLE)] for row in rows]

    def _diarized(self, audio: Utterances, rows: list[int]) -> dict[int, Turns]:
        names = recording_names(audio)[rows]
        chosen = audio.with_facts(audio.facts.take(rows).assign(id=names))
        found = diarize_audio(self.extractor, self.backend, chosen, Diarization()).by_recording()
        return {row: found[name] for row, name in zip(rows, names, strict=True) if name in found}

    @property
    def _speakers(self) -> list[str]:
        return rttm_names([self.speaker] if isinstance(self.speaker, str) else self.speaker or ()).tolist()

    def _turns(self, audio: Utterances) -> dict[int, Turns]:
        """The user's turns; or else our own, of the recordings whose speakers the user names."""
        if self.turns is not None:
            turns = turns_by_row(audio, as_turns(self.turns))
        else:
            meant = [name.rpartition("-")[0] for name in self._speakers]
            rows = np.flatnonzero(np.isin(rttm_names(recording_names(audio)), meant)).tolist()
            turns = self._diarized(audio, rows) if rows else {}
        used = {name for own in turns.values() for name in self._named(own)}
        if unknown := [name for name in self._speakers if name not in used]:
            there = some({name: None for own in turns.values() for name in own.speaker})
            remedy = f"They have {there}." if there else "Give the turns that name them, with `turns=`."
            raise InputError(f"these recordings have no speaker {some(unknown)}. {remedy}")
        return turns

    def _named(self, turns: Turns | None) -> dict[str, str]:
        """The speakers of one recording that the user names, by how they are named: alone, or as recording/speaker."""
        if turns is None:
            return {}
        forms = {
            form: name for name in turns.by_speaker() for form in rttm_names([name, f"{turns.recording[0]}/{name}"])
        }
        return {form: forms[form] for form in self._speakers if form in forms}

    def _one_each(self, audio: Audio, turns: dict[int, Turns], rows: range) -> Audio:
        names = recording_names(audio)

        def meant(row: int) -> str | Turns:
            """The row's stretches; or its turns, if it has several voices to choose from."""
            if row not in turns:
                return audio.source(row).stretches or self._noticed(audio, row, names[row]) or ""
            own, named = turns[row], list(self._named(turns[row]).values())
            if not named and _count(own) > 1 and self.multi_speaker != "ignore":
                return own
            chosen = np.isin(own.speaker, named or own.speaker)
            times = stretches.joined(own.times[chosen], without=own.times[~chosen])
            if not len(times):
                raise InputError(f"that speaker never talks alone in {audio.ids[row]}. Choose another, or other turns.")
            return stretches.as_text(times)

        found = parallel.run(meant, rows)
        if unclear := {row: own for row, own in enumerate(found) if isinstance(own, Turns)}:
            raise _which(audio, unclear)
        kept = audio.facts.take(slice(len(rows)))
        return audio.with_facts(kept.assign(stretches=as_text(found)) if any(found) else kept)

    def _noticed(self, audio: Utterances, row: int, name: str) -> Turns | None:
        if self.multi_speaker != "ignore" and self.extractor.front_end:
            with suppress(InputError):  # a bad recording is reported, with all others, when it is embedded
                return several_voices(self.extractor, self.backend, audio, row, name)
        return None


class VoiceTrials(NamedTuple):
    """`trials` has, for each of the `original` trials in turn, one for each voice of its test recording."""

    audio: Utterances
    trials: Trials
    original: Trials

    def pooled(self, scores: Scores) -> Scores:
        """The original trials' scores, with the `stretches` of each one's best voice as a condition."""
        counts = self.original.test["voices"].astype(np.intp)[self.original.j]
        values, best = pool(scores.values, counts, calibrated=bool(scores.calibrated))
        heard = categorize(self.audio.facts["stretches"][-len(self.trials.test) :]).take(self.trials.j[best])
        conditions = {**self.original.conditions, "stretches": heard}
        trials = replace(self.original, enroll=scores.trials.enroll, conditions=conditions)
        return Scores(trials, values, source=scores.source, calibrated=scores.calibrated)


def pool(values: np.ndarray, counts: np.ndarray, *, calibrated: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """For consecutive groups of so many voices' scores: each group's score, and the position of its best voice.

    The person is as likely to be one voice as another, so the likelihood ratio is the mean of theirs. The largest,
    which raw scores have to take, would favour recordings of many voices.
    """
    starts = np.cumsum(counts) - counts
    best = np.lexsort((-values, np.repeat(starts, counts)))[starts]
    return np.logaddexp.reduceat(values, starts) - np.log(counts) if calibrated else values[best], best


def _count(turns: Turns | None) -> int:
    return 0 if turns is None else len(set(turns.speaker))


def _split(row: int, turns: Turns) -> list[tuple[int, str, np.ndarray]]:
    """The voices that talk alone for long enough to be judged."""
    voices = [(row, name, turns.alone(name)) for name in turns.by_speaker()]
    return [voice for voice in voices if stretches.seconds(voice[2]) >= _LEAST_VOICE]


def _which(audio: Utterances, turns: dict[int, Turns]) -> SeveralVoices:
    lines = []
    for row, own in list(turns.items())[:_SHOWN]:
        lines += [f"{audio.ids[row]} holds more than one voice:", *(f"  {line}" for line in str(own).splitlines())]
    if len(turns) > _SHOWN:
        lines.append(f"So do {some(audio.ids[list(turns)[_SHOWN:]])}.")
    error = SeveralVoices(
        "\n".join(lines) + "\nWhich is meant? Name it with `speaker=`. Or give your own stretches with `turns=`. "
        "To ask whether the person is any of a questioned recording's voices, pass `multi_speaker='test'`. "
        "If it is all one person, pass `multi_speaker='ignore'`."
    )
    error.turns = Turns.concat(list(turns.values()))
    return error
