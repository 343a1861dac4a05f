"""Ready-made systems: a public model's weights, joined to the back end and the calibration that we trained on it.

Only our own small arrays ship, in NAME.h5 beside this file. To add a model, give it an entry in MODELS and run
`python -m voxbayes.experiments.ready_made`.
"""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.pipeline import Backend
from voxbayes.core.checks import check_choice
from voxbayes.core.component import Component, Fitted, register
from voxbayes.core.files import PathLike, reading, sha256_of
from voxbayes.data.formats.onnx import download_pinned, read_model
from voxbayes.errors import InputError, about
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.neural.onnx import OnnxExtractor
from voxbayes.system.system import System

_TOLERANCE = 0.01  # relative; another window or scale of the samples moves CAM++'s answer far more


class Model(NamedTuple):
    """A public ONNX model, and the one version of it that is fetched from Hugging Face."""

    description: str
    family: str
    repository: str
    revision: str
    file: str
    sha256: str

    def weights(self, given: PathLike | None = None) -> Path:
        """The `given` file, or else the pinned one, which is downloaded once."""
        if given:
            return Path(given)
        path = download_pinned(self.repository, self.revision, self.file)
        with reading(path):
            if sha256_of(path) != self.sha256:
                raise InputError(f"has another SHA-256 than the pinned model. Delete {path.resolve()} and try again.")
        return path


DEFAULT = "campplus"
MODELS = {
    "campplus": Model(
        "CAM++ by 3D-Speaker (Wang et al. 2023, Apache-2.0), 28 MB",
        family="3d-speaker",
        repository="csukuangfj/speaker-embedding-models",
        revision="0743f301363dec56491a490f6d6cbc9d67f9a3bf",
        file="3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
        sha256="aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
    ),
}


def pretrained(name: str = DEFAULT, *, weights: PathLike | None = None) -> System:
    """A calibrated system that needs no training. The first call downloads its network, unless that is given.

    Args:
        name: One that `voxbayes pretrained` lists.
        weights: The network's ONNX file. Any export of the same model serves; one that gives other vectors is refused.
    """
    check_choice("pretrained system", name, MODELS)
    return ReadyMade.load(shipped(name)).system(MODELS[name].weights(weights))


def shipped(name: str) -> Path:
    return Path(str(resources.files(__package__) / f"{name}.h5"))


@register
@dataclass(eq=False)
class ReadyMade(Component):
    """A system less its network's weights, with the vector by which those are recognised."""

    features_ = Fitted[Features]()
    answer_ = Fitted[np.ndarray]()
    backend_ = Fitted[Backend]()
    calibration_ = Fitted[Calibration]()

    @classmethod
    def of(cls, extractor: OnnxExtractor, backend: Backend, calibration: Calibration) -> Self:
        parts = cls()
        parts.features_, parts.answer_ = extractor.features, _answer(extractor)
        parts.backend_, parts.calibration_ = backend, calibration
        return parts

    def system(self, weights: Path) -> System:
        """Weights that give the known answer stand in for the file that the back end was trained on."""
        extractor = OnnxExtractor(self.features_)
        with about(weights):
            extractor.model_, extractor.dim_ = read_model(weights), len(self.answer_)
            extractor.exported_from_ = self.backend_.extractor_
            found, size = _answer(extractor), np.linalg.norm(self.answer_)
            if found.shape != self.answer_.shape or not np.linalg.norm(found - self.answer_) < _TOLERANCE * size:
                raise InputError(
                    "does not give the known vector for a test sound, so it is not the model that this system's back "
                    "end was trained on. Give that model's ONNX file."
                )
        return System(extractor, self.backend_, self.calibration_)


def _answer(extractor: OnnxExtractor) -> np.ndarray:
    """The vector of a gliding vowel that fades by 80 dB, which shows the features' window and their floor too."""
    rate = extractor.features.rate
    time, harmonics = np.arange(rate) / rate, np.arange(1, 41)[:, None]
    phase = 2 * np.pi * (110 * time + 40 * time**2)
    tone = (np.sin(harmonics * phase) * (1.1 + np.sin(harmonics / 2 + 9 * time)) / harmonics).sum(axis=0)
    return extractor.embed_sound(0.2 * tone * 1e-4 ** (time**3))
