"""Running a recipe: train a system, calibrate it, score the evaluation trials and measure them."""

import json
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.drawing import draw_trials, testable_speakers
from voxbayes.backend.metrics import protocols
from voxbayes.backend.metrics.conditions import condition
from voxbayes.backend.metrics.evaluation import evaluate
from voxbayes.backend.metrics.results import Evaluation, aligned
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.sets import NO_SPEAKER
from voxbayes.backend.tuning.folds import LEAST_SPEAKERS, Dev, Fold
from voxbayes.data.formats.files import PathLike, check_output, protecting_inputs, write_text
from voxbayes.data.formats.labels import write_skipped
from voxbayes.data.formats.reader import Reader
from voxbayes.data.formats.trial_lists import write_scores, write_trials
from voxbayes.data.model import Model
from voxbayes.data.scores import Scores
from voxbayes.data.utterances import Utterances
from voxbayes.errors import import_extra
from voxbayes.experiments import fusion
from voxbayes.experiments.datasets import Datasets
from voxbayes.experiments.front import Vectors, make_vectors
from voxbayes.experiments.settings import DataFiles, Reporting, Settings
from voxbayes.experiments.stages import Stages
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.ladder.model import Ladder
from voxbayes.system.system import System

log = logging.getLogger(__name__)
_AUDIO_QUALITY = ["duration", "segments"]  # known of every trial, if a system starts from audio
_OUTPUTS = ("scores.txt", "scores.h5", "key.txt", "system.h5", "metrics.json", "settings.toml")


@dataclass(frozen=True)
class Result:
    """`evaluation` is None if the trials have no labels. `table` compares the systems of a recipe that fuses."""

    system: System
    scores: Scores
    evaluation: Evaluation | None
    vectors: Vectors
    table: list[list[str]] = field(default_factory=list)

    def __str__(self) -> str:
        measures = str(self.evaluation or "The trials have no labels, so nothing is measured.")
        return f"{measures}\n\n{aligned(self.table)}" if self.table else measures


def run_recipe(settings: Settings, folder: PathLike, reader: Reader | None = None, *, skip_bad: bool = False) -> Result:
    """Leave scores.txt, key.txt, system.h5, metrics.json and settings.toml in `folder`, beside each stage's output."""
    folder, files, backend = Path(folder), settings.build(DataFiles, "data"), settings.backend()
    calibration, reporting = settings.build(Calibration, "calibration"), settings.build(Reporting, "evaluation")
    fused, ladder = settings.build(fusion.Fusion, "fusion"), settings.build(Ladder, "ladder")
    used: dict[str, Model] = {"ivector": settings.build(IVectorExtractor, "ivector"), "calibration": calibration}
    used |= {"backend": backend, "adaptation": backend.adaptation, "normalization": backend.normalization}
    settings.ubm()  # every setting is checked before any work
    if "ladder" in fused.systems:
        import_extra("torch", "neural", "The ladder network")
        used["ladder"] = ladder
    with protecting_inputs():
        data = Datasets.read(files, replace(reader or Reader(), labels=files.labels), needs_dev=bool(fused.systems))
        for name in _OUTPUTS:
            check_output(folder / name)
        for name in protocols.choose(data.eval.trials, reporting.preset, reporting.p_target, reporting.by).by:
            condition(data.eval.trials, name)  # a misspelt column, too, should be found now
        from_audio = type(data.train.value) is Utterances
        if from_audio and "quality" not in settings.tables.get("calibration", {}):
            calibration.set_params(quality=_AUDIO_QUALITY)

        stages, table = Stages(folder, {} if skip_bad else None), []
        vectors = make_vectors(settings, data, stages)
        dev, test = (
            data.dev.on(vectors.dev.value) if data.dev and vectors.dev else None,
            data.eval.on(vectors.eval.value),
        )
        population = ("" if files.dev else "speakers held out of ") + ", ".join(
            Path(path).name for path in files.dev or files.train
        )
        if fused.systems and dev:
            candidates = fusion.train_candidates(fused, backend, ladder, calibration, vectors, dev, stages, population)
            system = candidates[best := fusion.best_on_dev(candidates)].system
            log.info(f"scores.txt and system.h5 are those of {best}, which has the lowest cross-validated Cllr on dev.")
            by_set = {"dev": {name: candidate.dev_scores for name, candidate in candidates.items()}}
            by_set["eval"] = {name: candidate.system.score(*test) for name, candidate in candidates.items()}
            table = fusion.report(by_set, folder, reporting.get_params())
            write_text(folder / "table.txt", aligned(table) + "\n")
        else:
            system = _train_system(backend, calibration, vectors, dev, stages, population)
        scores = system.score(*test)
        evaluation = None if test.key.target is None else evaluate(scores, **reporting.get_params())

        system.save(folder / "system.h5")
        write_trials(folder / "key.txt", test.key)
        write_scores(folder / "scores.h5", scores)
        write_scores(folder / "scores.txt", scores)
        write_text(folder / "metrics.json", json.dumps(evaluation and evaluation.to_dict(), indent=2) + "\n")
        write_skipped(folder / "skipped.tsv", stages.skipped)
        if from_audio and vectors.extractor and not files.ubm:
            used |= {"ubm": vectors.extractor.ubm_, "features": settings.features(data.train.value)}  # type: ignore[arg-type]
        write_text(folder / "settings.toml", settings.with_defaults(**used).to_toml())
    return Result(system, scores, evaluation, vectors, table)


def _train_system(
    backend: Backend, calibration: Calibration, vectors: Vectors, dev: Dev | None, stages: Stages, population: str
) -> System:
    fitted, train, pilot = (
        fusion.train_backend("backend", backend, vectors, dev, stages),
        vectors.train.value,
        vectors.pilot,
    )
    if not (dev or pilot) and (vectors.extractor or len(testable_speakers(train.facts)) < LEAST_SPEAKERS):
        log.warning("Too few speakers give target trials to calibrate on, so the scores are not likelihood ratios.")
        return System(vectors.extractor, fitted.value)
    if vectors.unlabeled and not dev:
        log.warning("The calibration comes from the training speakers. For the unlabelled domain's own, give --dev.")

    def scores() -> Scores:
        if dev:
            return fitted.value.score(*dev)
        if pilot is None:
            return fitted.value.cross_scores(train)
        labelled = pilot.embeddings.value.facts["speaker"] != NO_SPEAKER
        early, held = pilot.embeddings.value.take(labelled), pilot.held[labelled]
        unheard = Dev(early.take(held), draw_trials(early.facts.take(held)))
        return fitted.value.cross_scores(early, [Fold(np.flatnonzero(~held), unheard)])

    inputs = (calibration, fitted, pilot and pilot.embeddings, population)
    calibrated = stages.run(
        "calibration", Calibration, lambda _: calibration.clone().fit(scores(), population=population), *inputs
    )
    return System(vectors.extractor, fitted.value, calibrated.value)
