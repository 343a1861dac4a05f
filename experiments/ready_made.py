"""python -m voxbayes.experiments.ready_made NAME SPEECH WORK: train the arrays that a ready-made system ships with.

SPEECH holds libri-train.tsv, ocean-unlabeled.tsv and ocean-dev.tsv. WORK keeps the vectors between runs, and gets the
whole system as system.h5. The arrays replace NAME.h5 in the package.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import typer

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.clustering.speakers import find_speakers
from voxbayes.backend.drawing import speaker_folds
from voxbayes.backend.field_trials import draw_field_trials
from voxbayes.backend.normalization import Normalization
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.tuning.folds import pooled
from voxbayes.core.checks import check_choice
from voxbayes.core.work import Work
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.formats.corpus import read_utterances
from voxbayes.data.scores import Scores
from voxbayes.data.utterances import Utterances
from voxbayes.experiments.field import Field
from voxbayes.experiments.folder import OutputFolder
from voxbayes.experiments.stages import Stages
from voxbayes.frontend.neural.onnx import OnnxExtractor
from voxbayes.system.loading import load
from voxbayes.system.pretrained import MODELS, ReadyMade, shipped

_FOLDS = 3
_TARGETS = 2000  # in each fold of libri-train, and in each age group of ocean-dev
_POPULATION = (
    "adults who read English books (LibriSpeech), and Mandarin-speaking adults and children who read English into "
    "phones (speechocean762), as recorded and with simulated rooms, noises, lines and codecs"
)
_CAVEAT = (
    "The ratio was validated on read English only. It may mislead for conversation, other languages, relatives, "
    "disguised or synthetic voices, or recordings made years apart. For a court, calibrate on speakers like the case's."
)
_CREDITS = (
    "Trained on LibriSpeech (Panayotov, Chen, Povey and Khudanpur 2015, CC BY 4.0) and speechocean762 (Zhang et al. "
    "2021), both cut and coded anew."
)


@dataclass(frozen=True)
class Corpus:
    """The vectors of the three sets. `libri` and `ocean` include copies in which several speakers share a condition."""

    train: Embeddings  # libri-train, with a degraded copy of half of its recordings
    unlabeled: Embeddings
    libri: Embeddings
    ocean: Embeddings

    @classmethod
    def of(cls, speech: Path, extractor: OnnxExtractor, stages: Stages) -> Self:
        def embed(name: str, audio: Utterances | None) -> Embeddings:
            def transform(work: Work) -> Embeddings:
                assert audio
                return extractor.transform(audio, work=work, skipped={})

            return stages.run(f"{name}.emb", Embeddings, transform, extractor.origin, audio).value

        names, field = ("libri-train", "ocean-unlabeled", "ocean-dev"), Field()
        libri, _, ocean = lists = [read_utterances(speech / f"{name}.tsv") for name in names]
        train, unlabeled, dev = map(embed, names, lists)
        folds, ages = speaker_folds(libri.facts, _FOLDS), ocean.facts.categories("age_group").codes
        libri_copies = field.shared_copies(libri.take(folds >= 0), folds[folds >= 0], longest=20)
        ocean_copies = field.clone(calibration_copies=1000, seed=1).shared_copies(ocean, ages, longest=6)
        shared = Embeddings.concat([train, embed("libri-train.shared", libri_copies)])
        return cls(
            Embeddings.concat([train, embed("libri-train.copies", field.training_copies(libri))]),
            unlabeled,
            shared.with_facts(shared.facts.assign(age_group=["adult"] * len(shared))),
            Embeddings.concat([dev, embed("ocean-dev.shared", ocean_copies)]),
        )

    def training(self) -> Embeddings:
        """libri-train, and the clusters of ocean-unlabeled as model-labelled speakers: one back end serves both."""
        vectors = self.unlabeled.vectors
        clusters = find_speakers(vectors - vectors.mean(axis=0), None).labels
        speakers = [f"cluster {number}" for number in clusters]
        labels = Facts(self.unlabeled.ids, speaker=speakers, session=speakers, gender=["unknown"] * len(speakers))
        return Embeddings.concat([self.train, self.unlabeled.labelled(labels)])

    def held_out(self, backend: Backend, training: Embeddings) -> Scores:
        """Both sets' trials, scored without their speakers: libri-train's by a back end that is trained again."""
        # Speakers of one session give no target trial, but each adds pairs of speakers, which bound the ratios.
        folds = speaker_folds(self.libri.facts, _FOLDS)
        folds = np.where(folds >= 0, folds, self.libri.facts.categories("speaker").codes % _FOLDS)
        parts = []
        for fold in range(_FOLDS):
            held = self.libri.take(folds == fold)
            rest = training.take(~np.isin(training.facts["speaker"], held.facts["speaker"]))
            parts.append(backend.retrained(rest).score(held, *draw_field_trials(held.facts, _TARGETS)))
        for age in np.unique(self.ocean.facts["age_group"]):
            group = self.ocean.take(self.ocean.facts["age_group"] == age)
            parts.append(backend.chain.score(group, *draw_field_trials(group.facts, _TARGETS)))
        return pooled(parts)


def train(corpus: Corpus) -> tuple[Backend, Calibration]:
    """AS-norm is left out: it did no better on the held-out trials, and its cohort would have to ship."""
    training = corpus.training()
    backend = Backend(normalization=Normalization("none")).fit(training)
    backend.heard_ = None  # its hashes of names such as "103" would match a user's own speakers
    scores = replace(corpus.held_out(backend, training), source=backend.fingerprint)
    # Beyond some seconds the acoustics hardly tell lengths apart, and a voice in a call is often much longer.
    calibration = Calibration(quality=["acoustics", "duration", "degradation", "segments"], quality_scale=True)
    calibration.fit(scores, names=["the back end"], population=_POPULATION, groups=8)
    calibration.population_.caveat, calibration.population_.credits = _CAVEAT, _CREDITS
    return backend, calibration


def main(name: str, speech: Path, work: Path, weights: Path | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("voxbayes").setLevel(logging.INFO)
    check_choice("model", name, MODELS)
    file = MODELS[name].weights(weights)
    extractor = load(file, OnnxExtractor, family=MODELS[name].family)
    backend, calibration = train(Corpus.of(speech, extractor, Stages(OutputFolder(work))))
    ready = ReadyMade.of(extractor, backend, calibration)
    ready.save(shipped(name))
    ready.system(file).save(work / "system.h5")
    assert calibration.validation_
    print(f"{backend.summary()}\nBounds: {calibration.bounds}\nHeld out: {calibration.validation_.to_dict()}")


if __name__ == "__main__":
    typer.run(main)
