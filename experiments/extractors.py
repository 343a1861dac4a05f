"""The front half of a branch: its extractor, whether trained here, given or absent, and the vectors that it gives."""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from glob import escape
from typing import NamedTuple

import numpy as np

from voxbayes.backend.drawing import hold_out, testable_speakers
from voxbayes.backend.tuning.folds import Dev
from voxbayes.core.work import Work, stamp
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.formats.reader import Data
from voxbayes.data.stats import Stats
from voxbayes.data.utterances import LOCATION, Utterances
from voxbayes.experiments.datasets import Datasets, TrialSet, together
from voxbayes.experiments.field import Field
from voxbayes.experiments.stages import Stages, Stamped, outside_code
from voxbayes.frontend.augmentation.copies import DegradedCopies
from voxbayes.frontend.extractor import Extractor
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.neural.extractor import NeuralExtractor

_FINAL_ITERATIONS = 1  # after the held-out speakers join
_PILOT_PARTS = 3  # with more held out, the pilot scores lower than the final extractor, and ratios lean to "same"
_LEAST_CALIBRATION_SPEAKERS = 6


class Unheard(NamedTuple):
    """An extractor that has not heard these training `speakers`; with None, it has heard none of them."""

    extractor: "ExtractorStage"
    speakers: np.ndarray | None


class ExtractorStage(ABC):
    """Nothing is trained or embedded until it is asked for. A `name` goes before the names of its files."""

    def __init__(self, name: str, data: Datasets, stages: Stages) -> None:
        self.name, self.data, self.stages = name, data, stages
        self._embedded: dict[str, Stamped[Embeddings]] = {}

    @property
    @abstractmethod
    def trained(self) -> Stamped[Extractor] | None:
        """The extractor, or None if the data is vectors already."""

    @abstractmethod
    def unheard(self) -> Unheard | None:
        """An extractor makes its own training speakers look far cleaner than new ones, so calibration needs this."""

    def files(self) -> list[str]:
        """The patterns of the files that it may write."""
        sets = [*self.data.by_role(), "copies", "shared-copies"]
        return [f"{escape(self.name)}.*.h5"] if self.name else [f"{name}.emb.h5" for name in sets]

    def file_stem(self, name: str) -> str:
        return f"{self.name}.{name}" if self.name else name

    def embed(self, name: str, source: Stamped[Data]) -> Stamped[Embeddings]:
        """The vectors of any recordings, kept as `name`.emb.h5."""
        if isinstance(source.value, Embeddings):
            return Stamped(source.value, source.stamp)
        if source.stamp not in self._embedded:
            extractor, ready = self.trained, self.prepared(source)
            assert extractor

            def transform(work: Work) -> Embeddings:
                assert not isinstance(ready.value, Embeddings)
                return extractor.value.transform(ready.value, work=work, skipped=self.skipped(source))

            stem = f"{self.file_stem(name)}.emb"
            self._embedded[source.stamp] = self.stages.run(stem, Embeddings, transform, extractor, ready)
        return self._embedded[source.stamp]

    def skipped(self, source: Stamped[Data]) -> dict[str, str] | None:
        """A copy in which no speech is left is simply dropped."""
        return {} if isinstance(source.value, DegradedCopies) else self.stages.skipped

    def prepared(self, source: Stamped[Data]) -> Stamped[Data]:
        """The form of these recordings that is quickest to embed."""
        return source

    def vectors(self, role: str) -> Stamped[Embeddings]:
        """Those of the train, unlabeled, dev or eval data."""
        return self.embed(role, self.data.by_role()[role])

    def trials(self, role: str) -> Dev:
        """The dev or the eval trials, with their vectors."""
        trial_set: TrialSet = getattr(self.data, role)
        return trial_set.on(self.vectors(role).value)


class Given(ExtractorStage):
    """An extractor that was trained elsewhere; or none, for data that is vectors."""

    def __init__(self, name: str, data: Datasets, stages: Stages, model: Extractor | None) -> None:
        super().__init__(name, data, stages)
        self.model = model

    @cached_property
    def trained(self) -> Stamped[Extractor] | None:
        if self.model is None:
            return None
        return Stamped(self.model, "".join([self.model.origin, *map(stamp, outside_code(self.model))]))

    def unheard(self) -> Unheard:
        return Unheard(self, None)

    def files(self) -> list[str]:
        return super().files() if self.model else []


class TrainedHere(ExtractorStage):
    """A network, or a user's extractor with a `fit`. It hears all of its audio, so it is calibrated on dev data."""

    def __init__(
        self,
        name: str,
        data: Datasets,
        stages: Stages,
        model: Extractor,
        audio: Stamped[Data] | None = None,
        start: ExtractorStage | None = None,
    ) -> None:
        super().__init__(name, data, stages)
        self.model, self.audio, self.start = model, audio or data.train, start

    @cached_property
    def trained(self) -> Stamped[Extractor]:
        start = self.start.trained if self.start else None
        is_network = isinstance(self.model, NeuralExtractor)

        def fit(work: Work) -> Extractor:
            options = {"start": start and start.value, "work": work, "skipped": self.stages.skipped}
            return self.model.clone().fit(self.audio.value, **options if is_network else {})  # type: ignore[attr-defined]

        sources = self.model.augmentation.sources() if isinstance(self.model, NeuralExtractor) else []
        inputs = (self.model, self.audio, start, *sources)
        return self.stages.run(self.name or "extractor", type(self.model), fit, *inputs, precious=True)

    def unheard(self) -> None:
        return None

    def files(self) -> list[str]:
        return [f"{escape(self.name or 'extractor')}.h5", *super().files()]


class IVectors(ExtractorStage):
    """A UBM, unless a trained one is given, and total variability, on the training and the unlabelled data.

    Both also hear degraded audio, so that they have components and directions to spare for rooms, noise and lines.
    """

    def __init__(
        self, name: str, data: Datasets, stages: Stages, model: IVectorExtractor, ubm: UBM, field: Field | None
    ) -> None:
        super().__init__(name, data, stages)
        self.model, self._ubm, self._field = model, ubm, field
        self.learns_from = {role: source for role, source in data.by_role().items() if role in ("train", "unlabeled")}
        if data.copies:
            self.learns_from["copies"] = data.copies
        self._statistics: dict[str, Stamped[Stats]] = {}

    @cached_property
    def ubm(self) -> Stamped[UBM]:
        if hasattr(self._ubm, "means_"):
            return Stamped(self._ubm, self._ubm.fingerprint)
        sources = [source for role, source in self.learns_from.items() if role != "copies"]
        inputs = (self._ubm, [_without_labels(source) for source in sources], self._field)

        def fit(work: Work) -> UBM:
            audio = together([source.value for source in sources])
            if self._field and isinstance(audio, Utterances):
                audio = self._field.partly_degraded(audio)
            # The next stage reports the bad recordings.
            return self._ubm.clone().fit(audio, checkpoint=work.checkpoint(*inputs), skipped={})  # type: ignore[arg-type]

        return self.stages.run(self.file_stem("ubm"), UBM, fit, *inputs)

    def statistics(self, name: str, source: Stamped[Data]) -> Stamped[Stats]:
        """Kept as `name`.stats.h5. From then on, this extractor and its pilot embed `source` from them."""

        def align(work: Work) -> Stats:
            return self.ubm.value.transform(source.value, work=work, skipped=self.skipped(source))  # type: ignore[arg-type]

        if source.stamp not in self._statistics:
            if isinstance(source.value, Stats):
                self._statistics[source.stamp] = Stamped(self.ubm.value.adopt(source.value), source.stamp)
            else:
                stem = self.file_stem(f"{name}.stats")
                self._statistics[source.stamp] = self.stages.run(stem, Stats, align, self.ubm, source)
        return self._statistics[source.stamp]

    def prepared(self, source: Stamped[Data]) -> Stamped[Data]:
        return self._statistics.get(source.stamp, source)

    @cached_property
    def trained(self) -> Stamped[IVectorExtractor]:
        if self.pilot is None:
            return self._train("extractor", self.model.iterations)
        return self._train("extractor", _FINAL_ITERATIONS, start=self.pilot)

    @cached_property
    def held_out_speakers(self) -> np.ndarray | None:
        """Without dev data, those who will calibrate. They join the training only for its last iterations."""
        facts = self.statistics("train", self.data.train).value.facts
        if self.data.dev or len(testable_speakers(facts)) < _LEAST_CALIBRATION_SPEAKERS:
            return None
        return np.unique(facts["speaker"][hold_out(facts, _PILOT_PARTS)])

    @cached_property
    def pilot(self) -> Stamped[IVectorExtractor] | None:
        """The extractor as it is before the held-out speakers join."""
        if self.held_out_speakers is None:
            return None
        iterations = max(1, self.model.iterations - _FINAL_ITERATIONS)
        return self._train("pilot", iterations, without=self.held_out_speakers)

    def unheard(self) -> Unheard | None:
        return None if self.pilot is None else Unheard(self._pilot_stage, self.held_out_speakers)

    def files(self) -> list[str]:
        aligned = [role for role, source in self.learns_from.items() if not isinstance(source.value, Stats)]
        ubm = [] if hasattr(self._ubm, "means_") else ["ubm.h5"]
        pilot = [] if self.data.dev else ["pilot.h5", "pilot.*.h5"]
        own = [*ubm, *(f"{role}.stats.h5" for role in aligned), *pilot, "extractor.h5"]
        return [*map(self.file_stem, own), *super().files()]

    @cached_property
    def _pilot_stage(self) -> "_Pilot":
        return _Pilot(self)

    def _train(
        self,
        name: str,
        iterations: int,
        *,
        start: Stamped[IVectorExtractor] | None = None,
        without: np.ndarray | None = None,
    ) -> Stamped[IVectorExtractor]:
        parts = {role: self.statistics(role, source).value for role, source in self.learns_from.items()}
        rank = self.model.rank_for(sum(map(len, parts.values())), self.ubm.value)
        model = self.model.clone(rank=rank, iterations=iterations)
        if without is not None:  # unlabelled data has other speakers, whatever their names
            for role in parts.keys() - {"unlabeled"}:
                parts[role] = parts[role].take(~np.isin(parts[role].facts["speaker"], without))
        heard = [stamp(_without_labels(self.learns_from[role]), Facts(part.ids)) for role, part in parts.items()]
        inputs = (model, self.ubm, heard, start)

        def fit(work: Work) -> IVectorExtractor:
            stats, earlier = together(list(parts.values())), start.value if start else None
            return model.clone().fit(stats, self.ubm.value, start=earlier, checkpoint=work.checkpoint(*inputs))

        return self.stages.run(self.file_stem(name), IVectorExtractor, fit, *inputs)


class _Pilot(ExtractorStage):
    def __init__(self, whole: IVectors) -> None:
        super().__init__(whole.file_stem("pilot"), whole.data, whole.stages)
        self.whole = whole

    @property
    def trained(self) -> Stamped[Extractor]:
        """A copy, so that the large matrices that embedding prepares are freed with it."""
        assert self.whole.pilot
        return Stamped(copy(self.whole.pilot.value), self.whole.pilot.stamp)

    def unheard(self) -> Unheard | None:
        return self.whole.unheard()

    def file_stem(self, name: str) -> str:
        return self.name if name == "train" else super().file_stem(name)

    def prepared(self, source: Stamped[Data]) -> Stamped[Data]:
        return self.whole.prepared(source)


def _without_labels(source: Stamped[Data]) -> str:
    """A stamp for the stages that use no labels. Any other kind of record may depend on all its facts."""
    audio = source.value
    if type(audio) is not Utterances:
        return source.stamp
    labels = [name for name in audio.facts if name not in ("id", *LOCATION)]
    return stamp(audio.with_facts(audio.facts.without(*labels)))
