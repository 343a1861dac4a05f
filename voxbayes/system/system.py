"""An extractor, a back end and a calibration that belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.metrics.curve import bayes_threshold
from voxbayes.backend.pipeline import Backend, Models
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.formats.files import PathLike
from voxbayes.data.model import Model
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Trials
from voxbayes.data.utterances import Utterances
from voxbayes.errors import InputError
from voxbayes.frontend.extractor import Extractor
from voxbayes.system.verdict import Verdict


@dataclass(eq=False)
class System(Model):
    """A system without an extractor starts from embeddings; one without a calibration gives raw scores only."""

    extractor: Extractor | None
    backend: Backend
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        self.backend.require_fitted()
        if self.extractor and (trained_on := self.backend.extractor_) not in (None, self.extractor.fingerprint):
            raise InputError(
                f"the back end was trained on extractor {trained_on}, not on {self.extractor.fingerprint}."
            )
        if self.calibration:
            sources = [scale.source for scale in self.calibration.scales_]
            if sources not in ([None], [self.backend.fingerprint]):
                raise InputError("the calibration was trained on other scores than this back end's. Calibrate its own.")

    def embed(self, data: Any) -> Embeddings:
        if isinstance(data, Embeddings):
            return data
        if self.extractor is None:
            raise InputError("this system has no extractor, so it takes embeddings only. Add one with `convert`.")
        return self.extractor.transform(data)

    def score(self, data: Any, trials: Trials, enrollment: Models | None = None) -> Scores:
        """From audio, statistics or embeddings; as log likelihood ratios if the system is calibrated."""
        scores = self.backend.score(self.embed(data), trials, enrollment)
        return self.calibration.apply(scores) if self.calibration else scores

    def verify(
        self,
        enroll: PathLike | Sequence[PathLike],
        test: PathLike,
        *,
        p_target: float | None = None,
        channel: str | None = None,
    ) -> Verdict:
        """Compare the audio files of a known speaker with one of an unknown speaker."""
        paths = [
            str(Path(path).resolve())
            for path in ([enroll] if isinstance(enroll, str | Path) else list(enroll)) + [test]
        ]  # type: ignore[arg-type]
        if len(paths) < 2 or len(set(paths)) < len(paths):
            raise InputError("give one or more enrolment recordings and then the test recording, each only once.")
        if p_target is not None and not (self.calibration and 0 < p_target < 1):
            raise InputError("a decision needs a calibrated system, and a target prior between 0 and 1.")
        embeddings = self.embed(Utterances(Facts(paths, path=paths, channel=[channel or ""] * len(paths))))
        scores = self.backend.score(embeddings, Trials.from_ids(["known"], paths[-1:]), {"known": paths[:-1]})
        score = float(scores.values[0])
        if self.calibration is None:
            return Verdict(score)
        llr = float(self.calibration.apply(scores).values[0])
        durations, scale = embeddings.facts["duration"], self.calibration.scales_[0]
        warnings = self.calibration.population_.departures(
            {"enrolment": durations[:-1].sum(), "test": durations[-1]},
            embeddings.facts["sample_rate"].tolist(),
            len(paths) - 1,
        )
        if not scale.low <= score <= scale.high:
            warnings.append(f"The score is {score:.4g}; the calibration saw {scale.low:.4g} to {scale.high:.4g}.")
        population = self.calibration.population_
        if llr > np.log(population.nontargets) or llr < -np.log(population.targets):
            warnings.append(
                f"A ratio beyond 1/{population.targets:,} to {population.nontargets:,} is more than so many "
                "calibration trials can confirm."
            )
        same = None if p_target is None else llr >= bayes_threshold(p_target)
        return Verdict(score, llr, str(population), tuple(warnings), p_target, same)
