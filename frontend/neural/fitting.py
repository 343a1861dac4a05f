"""Setting up a training: its audio, its batches and its starting point."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch.nn import functional

from voxbayes.compute import parallel
from voxbayes.compute.resources import using
from voxbayes.data.facts import NO_SPEAKER
from voxbayes.data.ids import exact_rows, ranks_within
from voxbayes.data.utterances import Utterances
from voxbayes.errors import InputError
from voxbayes.frontend.augmentation.augmenter import Augmenter
from voxbayes.frontend.augmentation.pool import AudioPool
from voxbayes.frontend.augmentation.settings import Augmentation
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.neural.checkpoints import Arrays, load_arrays
from voxbayes.frontend.neural.crops import CropSampler
from voxbayes.frontend.neural.distributed import ProcessGroup
from voxbayes.frontend.neural.embedding import check_audio
from voxbayes.frontend.neural.layers import restate_normalization
from voxbayes.frontend.neural.losses import Classifier
from voxbayes.frontend.neural.network import Network, placed, torch_device
from voxbayes.frontend.neural.scopes import seeded
from voxbayes.frontend.neural.settings import Loss, Mixing, Pooling, Training, Trunk
from voxbayes.frontend.neural.training import Learner, Phase, Trainer
from voxbayes.frontend.recordings import Skipped, warn_of_low_rates

_NORMALIZING_CROPS = 32
_CROPS_PER_CENTER = 4


class Config(Protocol):
    """The settings of a neural extractor."""

    features: Features
    trunk: Trunk
    pooling: Pooling
    loss: Loss
    augmentation: Augmentation
    training: Training


@dataclass(frozen=True)
class TrainingSet:
    """`speakers` are the names of the classes, and `classes` has each recording's."""

    config: Config
    speech: AudioPool
    augmenter: Augmenter
    speakers: np.ndarray
    classes: np.ndarray

    @classmethod
    def read(cls, config: Config, data: Utterances, skipped: Skipped | None) -> Self:
        """From audio with a `speaker` fact. With `skipped`, bad recordings are noted there and left out."""
        facts = check_audio(data).facts
        data = data.take(facts.training_speakers() != NO_SPEAKER)
        torch_device()  # all that can be refused at once is, before the audio is read
        ProcessGroup.current().share(config.training.batch)
        _check_speakers(data)
        with using("cpu"):
            augmenter = Augmenter.of(config.augmentation, skipped)
            speech = AudioPool.read(data, "Reading speech", config.features, skipped)
        _check_speakers(speech.utterances)
        warn_of_low_rates(speech.utterances.ids, speech.rates, config.features)
        speakers = speech.utterances.facts.categories("speaker")
        return cls(config, speech, augmenter, speakers.levels, speakers.codes)

    @property
    def sources(self) -> list[Utterances | None]:
        """The speech, noises and rooms, which must be the same for a checkpoint to serve."""
        pools = self.speech, self.augmenter.noises, self.augmenter.rooms
        return [pool.utterances if pool else None for pool in pools]

    def crops(self, rows: np.ndarray | None = None) -> CropSampler:
        """This process's batches, drawn from these recordings or from all."""
        rows = np.arange(len(self.speech)) if rows is None else rows
        features, training = self.config.features, self.config.training
        share = ProcessGroup.current().share(training.batch)
        return CropSampler(self.speech, self.classes, rows, features, self.augmenter, training, share)

    def learner(self, mixing: Mixing | None = None) -> Learner:
        """With random weights."""
        config, classes = self.config, len(self.speakers) * len(self.config.augmentation.speeds)
        with seeded(config.training.seed, 0):
            network = Network(config.features, config.trunk, config.pooling, mixing)
            return Learner(network, Classifier(config.loss, classes, network.dim), config.training.precision)

    @torch.no_grad()
    def learner_from(self, weights: Arrays, speakers: np.ndarray, centers: np.ndarray) -> Learner:
        """With a trained network's weights, and the centres of the speakers that it knows."""
        learner = self.learner()
        load_arrays(learner.network, weights)
        if not len(speakers):
            self._prepare_imported(learner)
            return learner
        own, rows = learner.classifier.centers, exact_rows(self.speakers, speakers)
        known, subcenters = np.flatnonzero(rows >= 0), min(own.shape[1], centers.shape[1])
        own[known, :subcenters] = torch.tensor(centers[rows[known], :subcenters])
        return learner

    def _prepare_imported(self, learner: Learner) -> None:
        """Another tool's network has no classifier, and normalises by the statistics of other data, or by none.

        Either would undo its training in the first steps. So the centres start at their speakers' mean embeddings,
        and the normalisation is restated in this data's statistics.
        """
        device = torch_device()
        placed(learner, device).eval()
        training, features = self.config.training, self.config.features.clone(vad=False)
        rng, samples = np.random.default_rng(training.seed), round(training.crop_seconds * features.rate)

        def crops(rows: np.ndarray) -> torch.Tensor:
            frames = [features.transform(self.speech.crop(row, samples, features.rate, rng)) for row in rows]
            return torch.tensor(np.stack(frames), device=device)

        restate_normalization(learner.network, crops(rng.integers(len(self.speech), size=_NORMALIZING_CROPS)))
        by_speaker = np.argsort(self.classes, kind="stable")
        rows = by_speaker[ranks_within(self.classes[by_speaker]) < _CROPS_PER_CENTER]
        sums = torch.zeros(len(self.speakers), learner.network.dim, device=device)
        for batch in parallel.blocks(len(rows), _NORMALIZING_CROPS):
            classes = torch.tensor(self.classes[rows[batch]], dtype=torch.long, device=device)
            sums.index_add_(0, classes, functional.normalize(learner.network(crops(rows[batch]))))
        # The small random start stays, to set the sub-centres apart. Each speed begins at its speaker's centre.
        means = functional.normalize(sums).repeat(len(self.config.augmentation.speeds), 1)
        learner.classifier.centers.add_(means[:, None])
        learner.train()

    def trainer(self, learner: Learner) -> Trainer:
        """The loop that trains all of the learner's parameters on `crops`."""
        return Trainer(learner, lambda placed: [Phase.of_weights(list(placed.parameters()), self.crops())])


def _check_speakers(data: Utterances) -> None:
    if len(set(data.facts["speaker"])) < 2:
        raise InputError("a network learns to tell speakers apart, so it needs recordings of two or more.")
