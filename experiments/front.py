"""The front half of a run: from audio or statistics to vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from voxbayes.backend.drawing import hold_out, testable_speakers
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.formats.reader import Data
from voxbayes.data.stats import Stats
from voxbayes.data.utterances import Utterances
from voxbayes.data.work import Work, stamp
from voxbayes.errors import InputError
from voxbayes.experiments.datasets import Datasets
from voxbayes.experiments.settings import DataFiles, Settings
from voxbayes.experiments.stages import Stages, Stamped
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.system.loading import load_part

_FINAL_ITERATIONS = 2
_PILOT_PARTS = 3
_LEAST_CALIBRATION_SPEAKERS = 6


@dataclass(frozen=True)
class Pilot:
    """The training vectors from an extractor that has not heard the speakers under `held`.

    An extractor makes its own training speakers look far cleaner than new ones, so a calibration must not use those.
    """

    embeddings: Stamped[Embeddings]
    held: np.ndarray


@dataclass(frozen=True)
class Vectors:
    train: Stamped[Embeddings]
    unlabeled: Stamped[Embeddings] | None
    dev: Stamped[Embeddings] | None
    eval: Stamped[Embeddings]
    extractor: IVectorExtractor | None = None
    pilot: Pilot | None = None


def make_vectors(settings: Settings, data: Datasets, stages: Stages) -> Vectors:
    sets: dict[str, Any] = {
        "train": data.train,
        "unlabeled": data.unlabeled,
        "dev": data.dev and data.dev.data,
        "eval": data.eval.data,
    }
    if isinstance(data.train.value, Embeddings):
        return Vectors(**sets)
    learned_from = [name for name in ("train", "unlabeled") if sets[name]]
    ubm = _ubm(settings, [sets[name] for name in learned_from], stages)
    for name in learned_from:
        if isinstance(audio := sets[name].value, Utterances):

            def align(work: Work, audio: Utterances = audio) -> Stats:
                return ubm.value.transform(audio, work=work, skipped=stages.skipped)

            sets[name] = stages.run(f"{name}.stats", Stats, align, ubm, sets[name])

    def train(
        name: str, model: IVectorExtractor, parts: list[Stamped[Stats]], start: Stamped[Any] | None = None
    ) -> Stamped[IVectorExtractor]:
        inputs = (model, ubm, parts, start)

        def fit(work: Work) -> IVectorExtractor:
            stats = _together([ubm.value.adopt(part.value) for part in parts])
            return model.clone().fit(
                stats, ubm.value, start=start.value if start else None, checkpoint=work.checkpoint(*inputs)
            )

        return stages.run(name, IVectorExtractor, fit, *inputs)

    def embed(name: str, extractor: Stamped[IVectorExtractor], source: Stamped[Data]) -> Stamped[Embeddings]:
        def transform(work: Work) -> Embeddings:
            return extractor.value.transform(source.value, work=work, skipped=stages.skipped)  # type: ignore[arg-type]

        return stages.run(f"{name}.emb", Embeddings, transform, extractor, source)

    model, parts, pilot = settings.build(IVectorExtractor, "ivector"), [sets[name] for name in learned_from], None
    model = model.clone(rank=model.rank_for(sum(len(part.value) for part in parts), ubm.value))
    if data.dev or len(testable_speakers(parts[0].value.facts)) < _LEAST_CALIBRATION_SPEAKERS:
        extractor = train("extractor", model, parts)
    else:  # the speakers that will calibrate join the training only for its last iterations
        held, final = hold_out(parts[0].value.facts, _PILOT_PARTS), min(_FINAL_ITERATIONS, -(-model.iterations // 2))
        rest = Stamped(parts[0].value.take(~held), stamp(parts[0], "pilot"))
        early = train("pilot", model.clone(iterations=max(1, model.iterations - final)), [rest, *parts[1:]])
        pilot = Pilot(embed("pilot", early, parts[0]), held)
        extractor = train("extractor", model.clone(iterations=final), parts, early)
        del early
    vectors: dict[str, Any] = {name: source and embed(name, extractor, source) for name, source in sets.items()}
    return Vectors(**vectors, extractor=extractor.value, pilot=pilot)


def _ubm(settings: Settings, parts: list[Stamped[Data]], stages: Stages) -> Stamped[UBM]:
    """The one that the user gave, or that any statistics carry, or else one trained on the audio."""
    if path := settings.build(DataFiles, "data").ubm:
        return Stamped(ubm := load_part(UBM, path), ubm.fingerprint)
    if stats := [part.value for part in parts if isinstance(part.value, Stats)]:
        if stats[0].ubm is None:
            raise InputError("the statistics carry no UBM. Give it with --ubm.")
        return Stamped(UBM.from_node(stats[0].ubm), stats[0].ubm.fingerprint())
    audio = _together([part.value for part in parts])
    model = settings.ubm(audio)

    def fit(work: Work) -> UBM:
        # Bad recordings are reported by the next stage, which reads them all.
        return model.clone().fit(
            audio, checkpoint=work.checkpoint(model, parts), skipped=None if stages.skipped is None else {}
        )

    return stages.run("ubm", UBM, fit, model, parts)


def _together(parts: list[Any]) -> Any:
    """The training and the unlabelled data as one. They are separate lists, so their ids may clash."""
    first, *others = parts
    if others and set(first.ids) & set(others[0].ids):
        others = [others[0].with_facts(others[0].facts.assign(id=others[0].ids + " (unlabelled)"))]
    return type(first).concat([first, *others])
