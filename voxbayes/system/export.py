"""Writing our models and records as other tools' files."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxbayes.backend.pipeline import Backend
from voxbayes.backend.scorers.bilinear import Cosine
from voxbayes.backend.transforms.length import LengthNorm
from voxbayes.backend.transforms.linear import Affine, Center
from voxbayes.compute import linalg
from voxbayes.core import registry
from voxbayes.core.checks import check_choice
from voxbayes.core.files import PathLike, write_bytes
from voxbayes.core.registry import is_ours, register
from voxbayes.core.stored import Stored
from voxbayes.data.formats import kaldi_models, sidekit
from voxbayes.data.formats.export_folder import exporting
from voxbayes.data.formats.exporters import Exporter
from voxbayes.errors import InputError, some
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.ivector.whitening import coloring
from voxbayes.frontend.neural.embedding import FrameExtractor
from voxbayes.system.system import System

log = logging.getLogger(__name__)

_EXTRACTOR_FILES = ("final.ubm", "final.dubm", "final.ie")
_BACKEND_FILES = ("mean.vec", "transform.mat", "plda")


def export(item: Stored, path: PathLike, to: str | None = None, *, text: bool = False, compress: bool = False) -> None:
    """Write a model or a record in another tool's format.

    Args:
        item: What to write.
        path: The file; or a folder, where the tool needs several files.
        to: "kaldi", "sidekit", "bosaris", "nist" or "voxsrc". Without it, the name's ending decides.
        text: Whether Kaldi's files get their text form.
        compress: Whether Kaldi's matrices of features get their compressed form.
    """
    known = registry.choices(Exporter).values()  # type: ignore[type-abstract]
    if to:
        check_choice("format", to, sorted({tool for cls in known for tool in cls.tools if tool}))
    for cls in sorted(known, key=lambda cls: not cls.suffixes):
        exporter = cls(to or None, text, compress)
        if exporter.accepts(item, Path(path)):
            exporter.write(item, Path(path))
            return
    kind = type(item).__name__
    if to:
        raise InputError(f"{path}: {to} has no file like that for {kind}. See `convert --help`.")
    raise InputError(f"{path}: {kind} cannot be written like that. End the name in .h5, or see `convert --help`.")


@register(short="onnx")
class OnnxExporter(Exporter[FrameExtractor | System]):
    takes = (FrameExtractor, System)
    suffixes = (".onnx",)

    def write(self, item: FrameExtractor | System, path: Path) -> None:
        network = item.extractor if isinstance(item, System) else item
        if not isinstance(network, FrameExtractor):
            raise InputError(f"{path}: ONNX takes one network, and this system's extractor is not one.")
        write_bytes(path, network.to_onnx())


@register(short="kaldi-gmm")
class KaldiGmmExporter(Exporter[UBM]):
    takes = (UBM,)
    tools = ("kaldi",)

    def write(self, item: UBM, path: Path) -> None:
        kaldi_models.write_gmm(path, *item.mixture, binary=not self.text)


@register(short="kaldi-extractor")
class KaldiExtractorExporter(Exporter[IVectorExtractor]):
    takes = (IVectorExtractor,)
    tools = ("kaldi",)

    def write(self, item: IVectorExtractor, path: Path) -> None:
        with exporting(path, _EXTRACTOR_FILES) as folder:
            _extractor_to_kaldi(item, folder, binary=not self.text)


@register(short="kaldi-backend")
class KaldiBackendExporter(Exporter[Backend | System]):
    """A back end, with the extractor if it is a system's."""

    takes = (Backend, System)
    tools = ("kaldi",)

    def write(self, item: Backend | System, path: Path) -> None:
        system = item if isinstance(item, System) else System(None, item)
        if len(system.backends) > 1:
            raise InputError("Kaldi takes one back end, and this system fuses several.")
        backend, extractor = system.backends[0], system.extractor
        steps = _kaldi_steps(backend)
        with exporting(path, (*_EXTRACTOR_FILES, *_BACKEND_FILES) if extractor else _BACKEND_FILES) as folder:
            added = _extractor_to_kaldi(extractor, folder, binary=not self.text) if extractor else 0
            programs = _backend_to_kaldi(backend, steps, added, folder, binary=not self.text)
        log.info(f"In Kaldi, apply in turn: {'; '.join(programs)}.")
        if backend.normalization_ or system.calibration:
            log.warning("Kaldi's files hold no score normalisation and no calibration, so they give the raw scores.")


@register(short="sidekit-mixture")
class SidekitMixtureExporter(Exporter[UBM]):
    takes = (UBM,)
    tools = ("sidekit",)

    def write(self, item: UBM, path: Path) -> None:
        sidekit.write_mixture(path, *item.mixture)


@register(short="sidekit-extractor")
class SidekitExtractorExporter(Exporter[IVectorExtractor]):
    takes = (IVectorExtractor,)
    tools = ("sidekit",)

    def write(self, item: IVectorExtractor, path: Path) -> None:
        if not item.ubm_ or item.covariances_.ndim != item.ubm_.covariances_.ndim:
            raise InputError("SIDEKIT takes an extractor with its UBM, and the same kind of covariances in both.")
        if not np.array_equal(item.means_, item.ubm_.means_):
            log.warning("SIDEKIT uses the UBM's means and variances, so its i-vectors will be offset and scaled.")
        whitened = np.linalg.solve(coloring(item.covariances_), item.loadings_).reshape(item.means_.size, -1)
        sidekit.write_factor_analyser(path, np.zeros(len(whitened)), whitened, np.zeros(len(whitened)))


@register(short="sidekit-plda")
class SidekitPldaExporter(Exporter[Backend]):
    takes = (Backend,)
    tools = ("sidekit",)

    def write(self, item: Backend, path: Path) -> None:
        gaussian = item.scorer_.gaussian
        if gaussian is None or not is_ours(type(item.scorer_)):  # a subclass may compute something else
            raise InputError(f"SIDEKIT has no file for {type(item.scorer_).__name__}. It takes our Gaussian scorers.")
        if item.transforms_ or item.normalization_:
            log.warning(
                "A FactorAnalyser holds the scorer alone. Give SIDEKIT the vectors that Backend.transform returns."
            )
        within, between = gaussian.covariances
        values, directions = linalg.spectrum(between)
        sidekit.write_factor_analyser(path, gaussian.parameters[0], directions * np.sqrt(values), within)


class _KaldiSteps(NamedTuple):
    """A back end's transforms, as Kaldi applies them."""

    mean: np.ndarray
    affine: np.ndarray  # (D + 1, d), with the offset last
    length_norm: bool


def _kaldi_steps(backend: Backend) -> _KaldiSteps:
    steps = list(backend.transforms_)
    length_norm = bool(steps) and isinstance(steps[-1], LengthNorm)
    if length_norm:
        steps.pop()
    outsiders = [type(part).__name__ for part in (*backend.transforms_, backend.scorer_) if not is_ours(type(part))]
    if outsiders:
        raise InputError(f"Kaldi has no form of {some(outsiders)}.")
    is_linear = all(isinstance(step, Center | Affine) for step in steps)
    if not is_linear or not (backend.scorer_.gaussian or isinstance(backend.scorer_, Cosine)):
        raise InputError("Kaldi takes linear transforms, then length normalisation, then a Gaussian scorer or cosine.")
    mean = np.zeros(backend.n_features_in_)
    if steps and isinstance(steps[0], Center):
        mean, steps = steps[0].mean_, steps[1:]
    images = np.eye(len(mean) + 1, len(mean))  # of the unit vectors, and of the origin
    for step in steps:
        images = step.apply(images)
    return _KaldiSteps(mean, np.vstack([images[:-1] - images[-1], images[-1]]), length_norm)


def _extractor_to_kaldi(extractor: object, folder: Path, *, binary: bool) -> int:
    """Returns how many dimensions Kaldi's i-vectors have in front of ours."""
    if not isinstance(extractor, IVectorExtractor) or not extractor.ubm_:
        raise InputError("Kaldi takes an i-vector extractor with its UBM, and this is not one.")
    ubm = extractor.ubm_
    aligning = ubm.aligning_mixture  # Kaldi aligns by all features, and has no temperature
    kaldi_models.write_gmm(folder / ("final.ubm" if aligning.full else "final.dubm"), *aligning, binary=binary)
    parameters = ubm.weights_, extractor.means_, extractor.loadings_, extractor.covariances_
    added = kaldi_models.write_extractor(folder / "final.ie", *parameters, binary=binary)
    if added:
        log.info("Kaldi's i-vectors will be ours with a zero in front, because it keeps the means in that dimension.")
    if ubm.features_ and _beyond_kaldi(ubm.features_):
        log.warning("Kaldi cannot compute these features. To use them there, train with features.preset=kaldi-16k.")
    return added


def _beyond_kaldi(features: Features) -> bool:
    energy_rule = features.vad_threshold is not None or features.vad_mean_scale is not None
    detected = features.vad == "pauses" or (features.vad is True and not energy_rule)
    return detected or features.floor_db > 0 or features.normalization == "channel"


def _backend_to_kaldi(backend: Backend, steps: _KaldiSteps, added: int, folder: Path, *, binary: bool) -> list[str]:
    """Returns the Kaldi programs that give the back end's scores from these files."""
    scorer = backend.scorer_
    kaldi_models.write_array(folder / "mean.vec", np.pad(steps.mean, (added, 0)), binary=binary)
    kaldi_models.write_array(folder / "transform.mat", np.pad(steps.affine.T, ((0, 0), (added, 0))), binary=binary)
    programs = ["ivector-subtract-global-mean mean.vec", "transform-vec transform.mat"]
    if scorer.gaussian is None:
        return [*programs, "ivector-normalize-length --scaleup=false", "ivector-compute-dot-products"]
    kaldi_models.write_plda(folder / "plda", scorer.gaussian.parameters[0], *scorer.gaussian.covariances, binary=binary)
    if steps.length_norm:
        programs.append("ivector-normalize-length")
    return [*programs, f"ivector-plda-scoring --normalize-length={str(scorer.kaldi_rescaling).lower()} plda"]
