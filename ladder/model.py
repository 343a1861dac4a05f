"""The ladder network as a model over embeddings. Training needs torch; applying it does not."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.backend.chain import Chain
from voxbayes.backend.degradation import original_rows
from voxbayes.backend.drawing import draw_trials, hold_out, testable_speakers
from voxbayes.backend.metrics.curve import Curve
from voxbayes.backend.scorers.bilinear import Cosine
from voxbayes.backend.sets import Labels, Vectors, labelled_only, speaker_codes
from voxbayes.backend.transforms.base import Transform
from voxbayes.backend.transforms.length import unit_rows
from voxbayes.compute import parallel
from voxbayes.compute.em import Checkpoint
from voxbayes.core.component import Fitted, register
from voxbayes.core.stored import Weights
from voxbayes.core.work import Work
from voxbayes.data.embeddings import Embeddings, as_embeddings
from voxbayes.data.record import Record
from voxbayes.data.trials import Trials
from voxbayes.errors import InputError, about, import_extra
from voxbayes.frontend.extractor import Extractor
from voxbayes.ladder.pseudo_labels import PseudoLabeler
from voxbayes.ladder.settings import LadderSettings

log = logging.getLogger(__name__)
_HELD_OUT_PARTS = 5
_LEAST_CLUSTERS = 4  # two to hold out, and two to train on


@register
class Encoder(Weights):
    """The clean encoder in NumPy. Layer k has the arrays `weightk`, `biask` and `slopek`."""

    def apply(self, h: np.ndarray) -> np.ndarray:
        for k in range(len(self.arrays) // 3):
            h = h @ self.arrays[f"weight{k}"] + self.arrays[f"bias{k}"]
            h = np.maximum(h, 0) + self.arrays[f"slope{k}"] * np.minimum(h, 0)
        return h


@register
@dataclass(eq=False)
class Ladder(LadderSettings, Transform, Extractor):
    """Learns better vectors from labelled and unlabelled ones together, by classifying speakers and by denoising.

    Its features are the clean encoder's last hidden layer. Once trained, it can lead a Backend's transforms. The loss
    is the cross-entropy plus three weighted costs.

    Args:
        hidden: The sizes of the layers; by default, one as wide as the input.
        slope: The activations' first negative slope: 1 starts the network linear, and 0 with ReLUs.
        noise: The deviation that is added at each level.
        center_cost: The weight of the centre loss.
        input_cost: The weight of reconstructing the input.
        layer_cost: The weight of reconstructing each layer.
        pseudo_labels: Whether the clusters of the unlabelled vectors are speakers too.
        rate: Adam's learning rate.
        batch: The vectors in a step.
        epochs: The most epochs.
        patience: Training stops when the EER of held-out speakers has not improved for so many epochs.
        seed: Of the weights, the noise and the batches.
    """

    pretrained: ClassVar[bool] = True

    mean_ = Fitted[np.ndarray]()
    encoder_ = Fitted[Encoder]()
    errors_ = Fitted[np.ndarray]()  # the held-out EER before training, and after each epoch
    extractor_ = Fitted[str | None]()

    @parallel.serial_blas()
    def fit(
        self,
        data: Vectors,
        speakers: Labels | None = None,
        *,
        unlabeled: Vectors | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Self:
        """Train, and keep the epoch with the lowest EER on held-out speakers.

        Args:
            data: Embeddings with a `speaker` fact, or an (N, D) array.
            speakers: N labels, if `data` has none.
            unlabeled: Embeddings or (M, D) vectors from the domain that it will work in.
            checkpoint: Keeps each epoch, so that the call can resume.
        """
        import_extra("torch", "neural", "Training a ladder network")
        from voxbayes.ladder.training import train

        if self.batch < 4:
            raise InputError("a ladder network needs batches of 4 or more, for its batch statistics.")
        domains = [labelled_only(as_embeddings(data, speakers))]
        self.n_features_in_, self.extractor_ = domains[0].dim, domains[0].extractor
        if unlabeled is not None:
            with about("unlabeled"):
                domains.append(self._checked(unlabeled))
        # Each domain is centred on its own mean; later inputs are taken to be from the last.
        means = [domain.vectors.mean(axis=0, dtype=np.float64).astype(np.float32) for domain in domains]
        inputs = [
            Embeddings(_scaled(domain.vectors - mean), domain.facts, allow_zero=True)
            for domain, mean in zip(domains, means, strict=True)
        ]
        supervised = inputs[:1]
        if len(domains) > 1 and self.pseudo_labels:
            labels = PseudoLabeler(seed=self.seed).fit(domains[1], train=domains[0]).labels_
            if len(testable_speakers(labels)) >= _LEAST_CLUSTERS:
                supervised.append(labelled_only(Embeddings(inputs[1].vectors, labels, allow_zero=True)))
            else:
                log.info("The unlabelled data has too few clusters to hold some out, so it is used without labels.")
        masks = [hold_out(domain.facts, _HELD_OUT_PARTS) for domain in supervised]
        rest = [domain.take(~held) for domain, held in zip(supervised, masks, strict=True)]
        validate = _validator([domain.take(held) for domain, held in zip(supervised, masks, strict=True)])
        codes = [speaker_codes(domain) for domain in rest]
        labelled = np.concatenate([domain.vectors for domain in rest])
        classes = np.concatenate([codes[0], *(own + codes[0].max() + 1 for own in codes[1:])])
        everything = np.concatenate([rest[0].vectors, *(domain.vectors for domain in inputs[1:])])
        originals = np.r_[original_rows(rest[0].facts), len(rest[0]) : len(everything)]
        layers, self.errors_ = train(self, labelled, classes, everything, originals, validate, checkpoint)
        self.mean_, self.encoder_ = means[-1], Encoder(layers)
        log.info(
            f"Ladder network: held-out EER went from {self.errors_[0]:.2%} to {self.errors_.min():.2%} "
            f"in epoch {self.errors_.argmin()} of {len(self.errors_) - 1}."
        )
        return self

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        return self._encoded(vectors) if type(self).transform is Ladder.transform else super().apply(vectors)

    @overload
    def transform(
        self, data: Record, *, work: Work | None = ..., skipped: dict[str, str] | None = ...
    ) -> Embeddings: ...
    @overload
    def transform(self, data: ArrayLike) -> np.ndarray: ...
    def transform(
        self, data: Record | ArrayLike, *, work: Work | None = None, skipped: dict[str, str] | None = None
    ) -> Embeddings | np.ndarray:
        """The features of `data`: Embeddings for Embeddings, and an (N, D′) array for an (N, D) one.

        `work` and `skipped` are accepted, as by any extractor, and have no effect.
        """
        self.require_fitted()
        vectors = self._checked(data).vectors
        features = parallel.map_rows(lambda rows: self._encoded(vectors[rows]), len(vectors))
        if isinstance(data, Embeddings):
            return Embeddings(features, data.facts, extractor=self.origin, allow_zero=True)
        return features

    def check_source(self, embeddings: Embeddings) -> None:
        self._checked(embeddings)

    def _encoded(self, vectors: np.ndarray) -> np.ndarray:
        return self.encoder_.apply(_scaled(vectors - self.mean_))

    def _checked(self, data: Record | ArrayLike) -> Embeddings:
        if isinstance(data, Record) and not isinstance(data, Embeddings):
            raise InputError(f"a ladder network takes embeddings, not {type(data).__name__}. Extract those first.")
        embeddings = as_embeddings(data)
        embeddings.check_matches(self.n_features_in_, self.extractor_, "the ladder network's training data")
        return embeddings


def _scaled(vectors: np.ndarray) -> np.ndarray:
    return unit_rows(vectors, np.sqrt(vectors.shape[1]))


def _validator(domains: list[Embeddings]) -> Callable[[dict[str, np.ndarray]], float]:
    """A function from folded layers to their centred-cosine EER, averaged over these domains."""
    keys = [draw_trials(domain.facts, targets=5000, nontargets=20_000) for domain in domains]

    def error(encoder: Encoder, domain: Embeddings, key: Trials) -> float:
        features = encoder.apply(domain.vectors)
        centred = Embeddings(features - features.mean(axis=0), domain.ids, allow_zero=True)
        scores = Chain([], Cosine()).score(centred, key)
        return Curve.of(scores.values, key.labels).eer()

    return lambda layers: float(np.mean([error(Encoder(layers), *test) for test in zip(domains, keys, strict=True)]))
