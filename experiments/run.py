"""One run of a recipe, as it is once everything has been checked and before anything is trained."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from voxbayes.backend.metrics import protocols
from voxbayes.backend.metrics.conditions import condition
from voxbayes.data.facts import Facts
from voxbayes.data.formats.reader import Reader
from voxbayes.data.utterances import Utterances
from voxbayes.experiments.datasets import Datasets, check_disjoint, together
from voxbayes.experiments.extractors import ExtractorStage, Given, IVectors, TrainedHere
from voxbayes.experiments.recipe import Recipe
from voxbayes.experiments.sections import DataFiles
from voxbayes.experiments.settings import Settings
from voxbayes.experiments.stages import Stages
from voxbayes.experiments.table import ResultTable
from voxbayes.frontend.extractor import Extractor
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.recordings import report_bad

RESULTS = ("scores.txt", "scores.h5", "key.txt", "system.h5", "metrics.json", "settings.toml")


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    data: Datasets
    stages: Stages
    extractors: list[ExtractorStage]
    table: ResultTable

    @classmethod
    def checked(cls, settings: Settings, stages: Stages, reader: Reader) -> Self:
        """Refuses whatever can be known to be wrong now: in the settings, the data or the output folder."""
        labels = [str(Path(path).absolute()) for path in reader.labels]
        reading = {"labels": labels, "channel": reader.channel, "dialect": reader.dialect}
        settings = settings.overlaid(Settings({"data": {name: value for name, value in reading.items() if value}}))
        files = settings.build(DataFiles, "data")
        channel = None if files.channel is None else str(files.channel)
        data = Datasets.read(files, replace(reader, labels=files.labels, channel=channel, dialect=files.dialect))
        recipe = Recipe(settings, data)
        if recipe.needs_dev:
            data = data.with_dev()
        if recipe.field:
            data = data.with_copies(recipe.field, voices=recipe.trains_ivectors)
        run = cls(recipe, data, stages, _extractor_stages(recipe, data, stages), ResultTable(stages.folder))
        run._check_conditions()
        if not files.allow_shared_speakers:
            run._check_unheard()
        run._check_recordings()
        stages.folder.claim(*RESULTS, *(pattern for extractor in run.extractors for pattern in extractor.files()))
        if recipe.study or recipe.systems:
            stages.folder.claim(*ResultTable.FILES)
        if stages.skipped is not None:
            stages.folder.claim("skipped.tsv")
        return run

    def _check_conditions(self) -> None:
        trials, reporting = self.data.eval.trials, self.recipe.reporting
        for name in protocols.choose(trials, reporting.preset, reporting.p_target, reporting.by).by:
            condition(trials, name)

    def _check_unheard(self) -> None:
        """A given network names its training speakers. It may not be calibrated or evaluated on them."""
        sets = {"calibration": self.data.dev.data if self.data.dev else self.data.train, "eval": self.data.eval.data}
        for name, model, *_ in self.recipe.extractors:
            speakers = getattr(model, "speakers_", None)
            if speakers is not None:
                heard = Facts(speakers, speaker=speakers)
                for role, source in sets.items():
                    check_disjoint(f"training data of {name or 'the extractor'}", heard, role, source.value.facts)

    def _check_recordings(self) -> None:
        """If a file is missing from any list, name the bad recordings of all of them now, not after the training."""
        lists = [source.value for source in self.data.by_role().values() if isinstance(source.value, Utterances)]
        paths = (path for audio in lists for path in audio.facts["path"])
        if self.stages.skipped is None and not all(path.endswith("|") or os.path.exists(path) for path in paths):  # noqa: PTH110
            report_bad(together(lists), self.recipe.features or Features(), None)


def _extractor_stages(recipe: Recipe, data: Datasets, stages: Stages) -> list[ExtractorStage]:
    def stage(name: str, model: Extractor | None, given: bool, ubm: UBM | None) -> ExtractorStage:
        if given or model is None:
            return Given(name, data, stages, model)
        if isinstance(model, IVectorExtractor) and ubm:
            return IVectors(name, data, stages, model, ubm, recipe.field)
        return TrainedHere(name, data, stages, model)

    return [stage(*named) for named in recipe.extractors]
