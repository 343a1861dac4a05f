"""A branch of a system: an extractor, and a back end that is trained on its vectors."""

import logging
from dataclasses import dataclass

import numpy as np

from voxbayes.backend.pipeline import Backend
from voxbayes.core.work import Work, stamp
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.ids import exact_rows
from voxbayes.data.scores import Scores
from voxbayes.experiments.extractors import ExtractorStage
from voxbayes.experiments.stages import Stamped
from voxbayes.frontend.augmentation.copies import as_other_speakers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Branch:
    name: str
    extractor: ExtractorStage
    backend: Stamped[Backend]

    def scores(self, role: str = "eval") -> Scores:
        """Those of the dev or the eval trials, uncalibrated."""
        return self.backend.value.score(*self.extractor.trials(role))


def training_vectors(extractor: ExtractorStage, without: np.ndarray | None = None) -> Stamped[Embeddings]:
    """What a back end on this extractor is trained on: the training data and its copies, `without` some speakers."""

    def kept(vectors: Stamped[Embeddings]) -> Stamped[Embeddings]:
        if without is None:
            return vectors
        rows = exact_rows(vectors.value.facts["speaker"], without) < 0
        return Stamped(vectors.value.take(rows), stamp(vectors, list(without)))

    train, copies = kept(extractor.vectors("train")), extractor.data.copies
    if copies is None:
        return train
    copied = kept(extractor.embed("copies", copies))
    return Stamped(Embeddings.concat([train.value, as_other_speakers(copied.value)]), stamp(train, copied))


def train_branch(
    extractor: ExtractorStage,
    backend: Backend,
    variant: str = "",
    *,
    train: Stamped[Embeddings] | None = None,
    cohort: Stamped[Embeddings] | None = None,
    adaptive: bool = True,
    tuned_on_dev: bool = False,
) -> Branch:
    """`variant` tells the back ends of one extractor apart. An `adaptive` one uses any unlabelled data."""
    data, vectors = extractor.data, train or training_vectors(extractor)
    unlabeled = extractor.vectors("unlabeled") if adaptive and data.unlabeled else None
    dev = extractor.trials("dev") if tuned_on_dev else None

    def fit(work: Work) -> Backend:
        in_domain, impostors = (own.value if own else None for own in (unlabeled, cohort))
        return backend.clone().fit(vectors.value, dev=dev, unlabeled=in_domain, cohort=impostors)

    stem = extractor.file_stem(f"backend.{variant}" if variant else "backend")
    tuned_on = (extractor.vectors("dev"), dev.key, dev.enrollment) if dev else ()
    fitted = extractor.stages.run(stem, Backend, fit, backend, vectors, unlabeled, cohort, *tuned_on)
    log.info(f"{stem}.h5: {fitted.value.summary()}.")
    return Branch(extractor.name or variant or "backend", extractor, fitted)
