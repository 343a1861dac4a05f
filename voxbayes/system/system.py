"""An extractor, a back end and a calibration that belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal, Unpack, cast

import numpy as np

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.calibration.support import Departure
from voxbayes.backend.diarization.speakers import Diarization
from voxbayes.backend.identification import Identification
from voxbayes.backend.metrics.curve import bayes_threshold
from voxbayes.backend.pipeline import Backend, Models
from voxbayes.compute import parallel
from voxbayes.core.checks import check_choice
from voxbayes.core.component import Component, register
from voxbayes.core.files import PathLike
from voxbayes.data.clips import Audio, Channels, Clip, Clips, as_list
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.formats.reader import Data
from voxbayes.data.formats.rttm import read_segments
from voxbayes.data.record import Record
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.data.turns import Turns
from voxbayes.data.utterances import Utterances
from voxbayes.errors import InputError, with_options
from voxbayes.frontend.extractor import Extractor
from voxbayes.frontend.recordings import Skipped
from voxbayes.system.diarization import diarize_audio, diarize_vectors
from voxbayes.system.duplicates import refuse_copies
from voxbayes.system.verdict import Exhibit, Verdict, Voice, as_ratio, shrunk
from voxbayes.system.voices import Voices, WhichVoice, pool

SHORTLIST = 100  # the models of a large gallery that are given a ratio, chosen by the first back end's score
_LEAST_ACCEPTED = float(np.log(2))  # audio that a calibration cannot judge gets a ratio near 1, which must not pass


@register
@dataclass(eq=False)
class System(Component):
    """All the trained parts from audio to a likelihood ratio. `pretrained`, `load` and `run_recipe` give one.

    Args:
        extractor: One for all back ends, or one for each. With None, the system starts from embeddings.
        backend: One, or several that the calibration fuses.
        calibration: Without it, the system gives raw scores only.
        recalibration: A second one, trained on the first one's output.

    Examples:
        >>> rng, who = np.random.default_rng(0), np.arange(400) // 5
        >>> data = Embeddings(rng.normal(size=(80, 16))[who] + 0.3 * rng.normal(size=(400, 16)), speaker=who)
        >>> backend = Backend(["center"], "cosine").fit(data.take(who < 30))
        >>> scores = backend.score(data, draw_trials(data.take(who >= 32).facts))  # of other speakers
        >>> system = System(None, backend, Calibration().fit(scores))
        >>> llrs = system.score(data, Trials.from_ids([150, 150], [151, 155]))  # the same speaker, and another
        >>> (llrs.values > 0).tolist()
        [True, False]
    """

    extractor: Extractor | Sequence[Extractor] | None
    backend: Backend | Sequence[Backend]
    calibration: Calibration | None = None
    recalibration: Calibration | None = None  # trained on the calibration's output

    def __post_init__(self) -> None:
        if len(self.extractors) not in (0, 1, len(self.backends)):
            raise InputError(
                f"{len(self.extractors)} extractors need a back end each, not {len(self.backends)} in all."
            )
        for backend in self.backends:
            backend.require_fitted()
        for backend, extractor in zip(self.backends, cycle(self.extractors)):
            if backend.extractor_ not in (None, extractor.origin):
                raise InputError(
                    f"the back end was trained on extractor {backend.extractor_}, not on {extractor.origin}."
                )
        sources = [scale.source for scale in self.calibration.scales_] if self.calibration else [None]
        ours = {None, *(backend.fingerprint for backend in self.backends)}
        if len(sources) != len(self.backends) or not ours.issuperset(sources):
            raise InputError("the calibration was trained on other scores than this system's. Calibrate its own.")

    @property
    def extractors(self) -> list[Extractor]:
        """`extractor` as a list, which may be empty."""
        return [self.extractor] if isinstance(self.extractor, Extractor) else list(self.extractor or ())

    @property
    def backends(self) -> list[Backend]:
        """`backend` as a list."""
        return [self.backend] if isinstance(self.backend, Backend) else list(self.backend)

    @property
    def last_calibration(self) -> Calibration:
        """The one that gives the system's ratios, and so holds their population, bounds and validation."""
        calibration = self.recalibration or self.calibration
        if calibration is None:
            raise InputError("that needs a calibrated system, and this one gives raw scores only.")
        return calibration

    def calibrated_by(self, calibration: Calibration) -> "System":
        """With a user's calibration, which was trained on the back end's scores or on this system's ratios."""
        sources = [scale.source for scale in calibration.scales_]
        if self.calibration and sources == [self.calibration.fingerprint]:
            return replace(self, recalibration=calibration)
        if self.calibration and None in sources:
            raise InputError(
                "it was trained on a text file, which does not say whether it held this system's raw scores or its "
                "likelihood ratios. Score to a .h5 file, and calibrate that."
            )
        return replace(self, calibration=calibration, recalibration=None)

    def embed(self, data: Data | Audio, *, channel: Channels = None) -> Embeddings:
        """One vector for each recording.

        Args:
            data: A list of audio, statistics, or audio in any form that `Clips` takes.
            channel: As in `Clips`. A list of audio names its own.
        """
        if len(self.extractors) > 1:
            raise InputError(
                "this system fuses several extractors, so it has no one embedding. Take each one's own file."
            )
        return self.embeddings(data, channel=channel)[0]

    def embeddings(self, data: Data | Audio | list[Embeddings], *, channel: Channels = None) -> list[Embeddings]:
        """What `embed` gives for `data` and `channel`, from each extractor. Embeddings pass as they are."""
        given = data if isinstance(data, list) else [data]
        if given and all(isinstance(own, Embeddings) for own in given):
            needed = max(1, len(self.extractors))
            if len(given) != needed:
                raise InputError(f"this system takes audio, or {needed} sets of embeddings: one from each extractor.")
            return cast(list[Embeddings], given)
        _ = self._first_extractor
        recordings = _as_record(data, channel)
        distinct = {extractor.origin: extractor for extractor in self.extractors}  # some branches may share one
        try:
            found = {origin: own.transform(cast(Utterances, recordings)) for origin, own in distinct.items()}
        except InputError as error:  # without the advice to skip bad recordings, which a system cannot do
            raise InputError(with_options(str(error), {"channel": "`channel=`"})) from None
        return [found[extractor.origin] for extractor in self.extractors]

    def score(
        self,
        data: Data | Audio | list[Embeddings],
        trials: Trials,
        enrollment: Models | None = None,
        *,
        multi_speaker: Literal["ignore", "test"] = "ignore",
    ) -> Scores:
        """A score for each trial, which is a natural-log likelihood ratio if the system is calibrated.

        Args:
            data: Audio, statistics or embeddings. A system of several extractors takes audio, or a list with the
                embeddings of each.
            trials: The pairs to score, by id.
            enrollment: The segments of each model. Without it, a model is the recording of its own id.
            multi_speaker: With "test", each test recording is diarized, and the score says whether the model is any of
                its voices. The trials' condition `stretches` then tells where the best one speaks, unless it is the
                only one.
        """
        check_choice("multi-speaker rule", multi_speaker, ("ignore", "test"))
        if multi_speaker == "test":
            models = Enrollment.of(enrollment) if enrollment else None
            split = self.voices().of_trials(as_audio(data, None), trials, models)
            return split.pooled(self.score(split.audio, split.trials, enrollment))
        scores = self.raw_scores(self.embeddings(data), trials, enrollment)
        return self.apply(scores) if self.calibration else scores[0]

    def diarize(
        self,
        data: Data | Audio,
        *,
        speakers: int | None = None,
        segments: Facts | PathLike | None = None,
        settings: Diarization | None = None,
        channel: Channels = None,
        skipped: Skipped | None = None,
    ) -> Turns:
        """Who speaks when in each recording. A fusion diarizes with its first back end.

        Args:
            data: Audio, or the vectors of windows.
            speakers: How many there are in each recording, if that is known.
            segments: Kaldi's file, or facts with `recording`, `start` and `end`. For vectors they are the windows, and
                for audio they say where the speech is.
            settings: In place of the default ones.
            channel: As in `Clips`.
            skipped: If it is given, bad recordings are noted there and left out.
        """
        settings = settings or Diarization()
        listed = segments if segments is None or isinstance(segments, Facts) else read_segments(segments)
        if isinstance(data, Embeddings):
            return diarize_vectors(self.backends[0], data, listed, settings, speakers)
        audio = as_audio(data, channel)
        return diarize_audio(self._first_extractor, self.backends[0], audio, settings, speakers, listed, skipped)

    def voices(self, **which: Unpack[WhichVoice]) -> Voices:
        """What cuts recordings to the voice that is meant."""
        return Voices(self._first_extractor, self.backends[0], **which)

    @property
    def _first_extractor(self) -> Extractor:
        if self.extractor is None:
            raise InputError("this system has no extractor, so it takes embeddings only. Add one with `convert`.")
        return self.extractors[0]

    def raw_scores(self, embeddings: list[Embeddings], trials: Trials, enrollment: Models | None) -> list[Scores]:
        """Each back end's scores, from each extractor's `embeddings`. `trials` and `enrollment` are as in `score`."""
        return [backend.score(own, trials, enrollment) for backend, own in zip(self.backends, cycle(embeddings))]

    def apply(
        self, scores: Scores | Sequence[Scores], trials: Trials | None = None, *, names: Sequence[str] | None = None
    ) -> Scores:
        """The log likelihood ratios that `score` gives, from the scores of the back ends.

        `scores`, `trials` and `names` are as in `Calibration.apply`.
        """
        if self.calibration is None:
            raise InputError("this system has no calibration, so it gives no likelihood ratios.")
        llrs = self.calibration.apply(scores, trials, names=names)
        return self.recalibration.apply(llrs) if self.recalibration else llrs

    def assess(self, scores: list[Scores]) -> tuple[Scores, list[Departure]]:
        """What `apply` gives, and the reasons for which ratios were shrunk."""
        if self.calibration is None or self.recalibration is None:
            return self.last_calibration.assess(scores)
        first, departures = self.calibration.assess(scores)
        llrs, more = self.recalibration.assess(first)
        return llrs, departures + more

    def identify(
        self, data: Data | Audio | list[Embeddings], enrollment: Models, *, top: int = 5, threshold: float | None = None
    ) -> Identification:
        """Rank the enrolled models by what `score` gives, for every recording that is not part of one.

        `data` is as in `score`, and `enrollment`, `top` and `threshold` are as in `Backend.identify`.
        """
        embeddings = self.embeddings(data)
        if self.calibration is None:
            return self.backends[0].identify(embeddings[0], enrollment, top=top, threshold=threshold)
        shortlist = self.backends[0].identify(embeddings[0], enrollment, top=top and max(top, SHORTLIST))
        llrs = self.score(embeddings, shortlist.trials(), enrollment).values
        return shortlist.rescored(llrs, top, threshold)

    def threshold(self, *, false_accept: float | None = None, p_target: float | None = None, people: int = 1) -> float:
        """The log likelihood ratio from which to accept, for a rate of false accepts or for a prior. Give one of them.

        `false_accept` is the share of impostors who pass, as measured on the calibration's held-out speakers; its
        threshold is never under a ratio of 2. `p_target` is the prior of the same speaker, with equal costs. If a
        recording is compared with so many `people`, both count for being taken as any one of them.
        """
        calibration, asked = self.last_calibration, [own for own in (false_accept, p_target) if own is not None]
        if len(asked) != 1 or not 0 < asked[0] < 1 or people < 1:
            raise InputError("a decision needs either a false-accept rate or a target prior, between 0 and 1.")
        if p_target is not None:
            return bayes_threshold(p_target) + float(np.log(people))
        if calibration.validation_ is None:
            raise InputError(
                "this calibration holds no trials of held-out speakers, on which to find a false-accept rate. "
                "Calibrate again, on more speakers if they were few. Or decide by a prior, with `p_target=`."
            )
        return max(calibration.validation_.operating_point(asked[0] / people).threshold, _LEAST_ACCEPTED)

    @parallel.serial_blas()
    def verify(
        self,
        enroll: Audio,
        test: Clip,
        *,
        p_target: float | None = None,
        false_accept: float | None = None,
        channel: Channels = None,
        **which: Unpack[WhichVoice],
    ) -> Verdict:
        """Compare one or more recordings of a known speaker with one of an unknown speaker.

        Args:
            enroll: The known speaker's. Each is a path, the bytes of a file, or (samples, rate).
            test: The questioned one.
            p_target: With this prior of the same speaker, the verdict holds a decision: see `threshold`.
            false_accept: Or with this share of impostors who may pass.
            channel: "a", "b" or "mix", for all recordings or in a list with one for each.
            **which: For recordings of several voices. `speaker=` names the one that is meant, as `diarize` does or as
                your own `turns=` do, such as an RTTM file. `multi_speaker="test"` asks whether the known speaker is any
                of the questioned recording's voices, and "ignore" takes every recording as one voice.

        Raises:
            SeveralVoices: If a recording plainly holds several, and none is chosen.
        """
        known = as_list(enroll)
        if not known:
            raise InputError("give one or more enrolment recordings and then the test recording, each only once.")
        whole = Clips([*known, test], channel).decoded()
        audio = self.voices(**which).of_case(whole)
        embeddings = self.embeddings(audio)
        voices = len(audio) - len(known)

        def judge() -> Verdict:
            verdict = self.judge(embeddings, p_target=p_target, false_accept=false_accept, voices=voices)
            return verdict.about(Exhibit.all_of(audio, embeddings[0].facts))

        _, verdict = parallel.both(lambda: refuse_copies(whole), judge)
        return verdict

    def judge(
        self,
        embeddings: list[Embeddings],
        *,
        p_target: float | None = None,
        false_accept: float | None = None,
        voices: int = 1,
    ) -> Verdict:
        """`verify` on each extractor's `embeddings`, with `p_target` and `false_accept` as there.

        The last so many rows are questioned `voices`, and the rest are the known speaker's.
        """
        known, questioned = np.split(embeddings[0].ids, [-voices])
        scores = self.raw_scores(embeddings, Trials.from_ids(["known"] * voices, questioned), {"known": known.tolist()})
        score, threshold = float(scores[0].values.max()), None
        if p_target is not None or false_accept is not None:
            threshold = self.threshold(false_accept=false_accept, p_target=p_target)
        if self.calibration is None:
            return Verdict(score, voices=Voice.all_of(embeddings[0].facts, scores[0].values))

        calibration = self.last_calibration
        llrs, departures = self.assess(scores)
        intervals = calibration.intervals(self.calibration.assess(scores)[0] if self.recalibration else scores)
        (llr,), (best,) = (own.tolist() for own in pool(llrs.values, np.array([voices])))
        population = calibration.population_
        warnings = [shrunk(departure) for departure in departures if departure.noticeable[best]]
        if population.segments and len(known) > population.segments[1]:
            warnings.append(
                f"The enrolment has {len(known)} recordings; the calibration saw at most {population.segments[1]:.0f}."
            )
        return Verdict(
            score,
            llr,
            str(population),
            tuple(warnings),
            p_target=p_target,
            same_speaker=None if threshold is None else llr >= threshold,
            false_accept=false_accept,
            threshold=threshold,
            interval=None if intervals is None else (_mean_ratio(intervals[:, 0]), _mean_ratio(intervals[:, 1])),
            bounds=calibration.bounds,
            caveat=population.caveat or None,
            voices=Voice.all_of(embeddings[0].facts, llrs.values),
        )


def _mean_ratio(llrs: np.ndarray) -> float:
    return sum(map(as_ratio, llrs.tolist())) / len(llrs)


def _as_record(data: object, channel: Channels) -> Record:
    if isinstance(data, Record) and channel:
        raise InputError("a list of audio names its own channels. Choose them when you read it.")
    return data if isinstance(data, Record) else Clips(cast(Audio, data), channel)


def as_audio(data: object, channel: Channels) -> Utterances:
    """A list of audio as it is, and audio in any other form as `Clips`."""
    record = _as_record(data, channel)
    if not isinstance(record, Utterances):
        raise InputError(f"telling voices apart takes audio, not {type(record).__name__}.")
    return record
