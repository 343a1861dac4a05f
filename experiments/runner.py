"""Running a recipe: train a system, calibrate it, score the evaluation trials and measure them."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.drawing import draw_trials, testable_speakers
from voxbayes.backend.folds import LEAST_SPEAKERS, Dev, Fold
from voxbayes.backend.metrics import protocols
from voxbayes.backend.metrics.conditions import condition
from voxbayes.backend.metrics.evaluation import Evaluation, evaluate
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.sets import NO_SPEAKER
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.formats.files import PathLike, check_output, protecting_inputs, write_text
from voxbayes.data.formats.labels import write_skipped
from voxbayes.data.formats.reader import Reader
from voxbayes.data.formats.trial_lists import write_scores, write_trials
from voxbayes.data.model import Model
from voxbayes.data.scores import Scores
from voxbayes.data.utterances import Utterances
from voxbayes.experiments.datasets import Datasets, TrialSet
from voxbayes.experiments.front import Vectors, make_vectors
from voxbayes.experiments.settings import DataFiles, Reporting, Settings
from voxbayes.experiments.stages import Stages, Stamped
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.system.system import System

log = logging.getLogger(__name__)
_AUDIO_QUALITY = ["duration", "segments"]  # known of every trial, if a system starts from audio


@dataclass(frozen=True)
class Result:
    """`evaluation` is None if the trials have no labels."""

    system: System
    scores: Scores
    evaluation: Evaluation | None
    vectors: Vectors


def run_recipe(settings: Settings, folder: PathLike, reader: Reader | None = None, *, skip_bad: bool = False) -> Result:
    """Leave scores.txt, key.txt, system.h5, metrics.json and settings.toml in `folder`, beside each stage's output."""
    folder, files, backend = Path(folder), settings.build(DataFiles, "data"), settings.backend()
    models: dict[str, Model] = {
        "ivector": settings.build(IVectorExtractor, "ivector"),
        "backend": backend,
        "adaptation": backend.adaptation,
        "normalization": backend.normalization,
        "calibration": (calibration := settings.build(Calibration, "calibration")),
        "evaluation": (reporting := settings.build(Reporting, "evaluation")),
    }
    settings.ubm()  # every setting is checked before any work
    with protecting_inputs():
        data = Datasets.read(files, replace(reader or Reader(), labels=files.labels))
        for name in ("scores.txt", "scores.h5", "key.txt", "system.h5", "metrics.json", "settings.toml"):
            check_output(folder / name)
        protocol = protocols.choose(data.eval.trials, reporting.preset, reporting.p_target, reporting.by)
        for name in protocol.by:
            condition(data.eval.trials, name)  # a misspelt column, too, should be found now
        if type(data.train.value) is Utterances and "quality" not in settings.tables.get("calibration", {}):
            calibration.set_params(quality=_AUDIO_QUALITY)
        stages = Stages(folder, {} if skip_bad else None)
        vectors = make_vectors(settings, data, stages)
        system = train_system(
            backend, calibration, data, vectors, stages, ", ".join(Path(p).name for p in files.dev or files.train)
        )
        test = data.eval.usable(vectors.eval.value)
        scores = system.score(vectors.eval.value, test.trials, test.enrollment)
        evaluation = None if test.trials.target is None else evaluate(scores, **reporting.get_params())

        system.save(folder / "system.h5")
        write_trials(folder / "key.txt", test.trials)
        write_scores(folder / "scores.h5", scores)
        write_scores(folder / "scores.txt", scores)
        write_text(folder / "metrics.json", json.dumps(evaluation and evaluation.to_dict(), indent=2) + "\n")
        write_skipped(folder / "skipped.tsv", stages.skipped)
        if type(data.train.value) is Utterances and vectors.extractor and not files.ubm:
            models |= {"ubm": vectors.extractor.ubm_, "features": vectors.extractor.ubm_.features_}
        write_text(folder / "settings.toml", settings.with_defaults(**models).to_toml())
    return Result(system, scores, evaluation, vectors)


def train_system(
    backend: Backend, calibration: Calibration, data: Datasets, vectors: Vectors, stages: Stages, population: str
) -> System:
    dev = _dev(data.dev, vectors.dev)
    unlabeled, train, pilot = vectors.unlabeled and vectors.unlabeled.value, vectors.train.value, vectors.pilot
    inputs = (backend, vectors.train, vectors.unlabeled, vectors.dev, *(dev[1:] if dev else ()))
    fitted = stages.run("backend", Backend, lambda _: backend.clone().fit(train, unlabeled=unlabeled, dev=dev), *inputs)
    log.info(f"Back end: {fitted.value.summary()}.")
    if not (dev or pilot) and (vectors.extractor or len(testable_speakers(train.facts)) < LEAST_SPEAKERS):
        log.warning("Too few speakers give target trials to calibrate on, so the scores are not likelihood ratios.")
        return System(vectors.extractor, fitted.value)

    def calibration_scores() -> Scores:
        if dev:
            return fitted.value.score(*dev)
        if pilot is None:
            return fitted.value.cross_scores(train)
        labelled = pilot.embeddings.value.facts["speaker"] != NO_SPEAKER
        early, held = pilot.embeddings.value.take(labelled), pilot.held[labelled]
        return fitted.value.cross_scores(
            early, [Fold(np.flatnonzero(~held), Dev(early.take(held), draw_trials(early.facts.take(held))))]
        )

    if unlabeled and not dev:
        log.warning("The calibration comes from the training speakers. For the unlabelled domain's own, give --dev.")
    name = population if dev else f"speakers held out of {population}"
    inputs = (calibration, fitted, pilot and pilot.embeddings, name)
    calibrated = stages.run(
        "calibration", Calibration, lambda _: calibration.clone().fit(calibration_scores(), population=name), *inputs
    )
    return System(vectors.extractor, fitted.value, calibrated.value)


def _dev(trials: TrialSet | None, vectors: Stamped[Embeddings] | None) -> Dev | None:
    if not (trials and vectors):
        return None
    usable = trials.usable(vectors.value)
    return Dev(vectors.value, usable.trials, usable.enrollment)
