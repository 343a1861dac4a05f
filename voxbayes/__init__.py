"""Speaker verification: from audio or embeddings to scores, likelihood ratios and decisions.

The imports below are the one list of public names. Type checkers follow them. At run time each name is imported on
its first use, so that a command loads only the libraries that it needs.
"""

from typing import TYPE_CHECKING

from voxbayes.version import __version__ as __version__

if TYPE_CHECKING:
    from voxbayes.backend.adaptation import Adaptation as Adaptation
    from voxbayes.backend.calibration.calibration import Calibration as Calibration
    from voxbayes.backend.clustering.speakers import SpeakerClustering as SpeakerClustering
    from voxbayes.backend.diarization.speakers import Diarization as Diarization
    from voxbayes.backend.drawing import draw_trials as draw_trials
    from voxbayes.backend.metrics.diarization import evaluate_turns as evaluate_turns
    from voxbayes.backend.metrics.evaluation import evaluate as evaluate
    from voxbayes.backend.metrics.evaluation import paired_test as paired_test
    from voxbayes.backend.normalization import Normalization as Normalization
    from voxbayes.backend.pipeline import Backend as Backend
    from voxbayes.backend.scorers.base import Grid as Grid
    from voxbayes.backend.scorers.base import Scorer as Scorer
    from voxbayes.backend.scorers.bilinear import Cosine as Cosine
    from voxbayes.backend.scorers.gaussian import DiagonalPLDA as DiagonalPLDA
    from voxbayes.backend.scorers.gaussian import JointBayesian as JointBayesian
    from voxbayes.backend.scorers.gaussian import KaldiPLDA as KaldiPLDA
    from voxbayes.backend.scorers.gaussian import SphericalPLDA as SphericalPLDA
    from voxbayes.backend.scorers.heavy_tailed import HeavyTailedPLDA as HeavyTailedPLDA
    from voxbayes.backend.scorers.psda import PSDA as PSDA
    from voxbayes.backend.scorers.subspace import PLDA as PLDA
    from voxbayes.backend.sets import Sets as Sets
    from voxbayes.backend.transforms.base import Transform as Transform
    from voxbayes.backend.transforms.length import LengthNorm as LengthNorm
    from voxbayes.backend.transforms.linear import LDA as LDA
    from voxbayes.backend.transforms.linear import WCCN as WCCN
    from voxbayes.backend.transforms.linear import Affine as Affine
    from voxbayes.backend.transforms.linear import Center as Center
    from voxbayes.backend.transforms.linear import Whiten as Whiten
    from voxbayes.compute.resources import using as using
    from voxbayes.core.component import Component as Component
    from voxbayes.core.component import Fitted as Fitted
    from voxbayes.core.component import derived as derived
    from voxbayes.core.registry import register as register
    from voxbayes.data.clips import Clips as Clips
    from voxbayes.data.embeddings import Embeddings as Embeddings
    from voxbayes.data.facts import Facts as Facts
    from voxbayes.data.formats.base import Format as Format
    from voxbayes.data.formats.corpus import read_utterances as read_utterances
    from voxbayes.data.formats.exporters import Exporter as Exporter
    from voxbayes.data.formats.labels import read_labels as read_labels
    from voxbayes.data.formats.labels import write_labels as write_labels
    from voxbayes.data.formats.rttm import read_turns as read_turns
    from voxbayes.data.formats.rttm import write_turns as write_turns
    from voxbayes.data.formats.trial_lists import read_enrollment as read_enrollment
    from voxbayes.data.formats.trial_lists import read_scores as read_scores
    from voxbayes.data.formats.trial_lists import read_trials as read_trials
    from voxbayes.data.formats.trial_lists import write_scores as write_scores
    from voxbayes.data.formats.trial_lists import write_trials as write_trials
    from voxbayes.data.formats.vectors import read_embeddings as read_embeddings
    from voxbayes.data.formats.vectors import write_embeddings as write_embeddings
    from voxbayes.data.frames import Frames as Frames
    from voxbayes.data.quality import Quality as Quality
    from voxbayes.data.scores import Scores as Scores
    from voxbayes.data.stats import Stats as Stats
    from voxbayes.data.trials import Enrollment as Enrollment
    from voxbayes.data.trials import Trials as Trials
    from voxbayes.data.turns import Turns as Turns
    from voxbayes.data.utterances import Recordings as Recordings
    from voxbayes.data.utterances import Utterances as Utterances
    from voxbayes.errors import InputError as InputError
    from voxbayes.experiments.comparison import compare as compare
    from voxbayes.experiments.runner import run_recipe as run_recipe
    from voxbayes.experiments.settings import Settings as Settings
    from voxbayes.experiments.sweep import sweep as sweep
    from voxbayes.frontend.augmentation.settings import Augmentation as Augmentation
    from voxbayes.frontend.extractor import AudioExtractor as AudioExtractor
    from voxbayes.frontend.extractor import Extractor as Extractor
    from voxbayes.frontend.features.pipeline import Features as Features
    from voxbayes.frontend.ivector.extractor import IVectorExtractor as IVectorExtractor
    from voxbayes.frontend.ivector.ubm import UBM as UBM
    from voxbayes.frontend.neural.extractor import NeuralExtractor as NeuralExtractor
    from voxbayes.frontend.neural.importing import import_network as import_network
    from voxbayes.frontend.neural.onnx import OnnxExtractor as OnnxExtractor
    from voxbayes.frontend.neural.search import Search as Search
    from voxbayes.frontend.neural.settings import Loss as Loss
    from voxbayes.frontend.neural.settings import Pooling as Pooling
    from voxbayes.frontend.neural.settings import Training as Training
    from voxbayes.frontend.neural.settings import Trunk as Trunk
    from voxbayes.frontend.speech.detector import NetworkDetector as NetworkDetector
    from voxbayes.frontend.speech.detector import SpeechDetector as SpeechDetector
    from voxbayes.ladder.model import Ladder as Ladder
    from voxbayes.ladder.pseudo_labels import PseudoLabeler as PseudoLabeler
    from voxbayes.reporting.case import case_record as case_record
    from voxbayes.reporting.case import write_case_report as write_case_report
    from voxbayes.reporting.cells import plot_cells as plot_cells
    from voxbayes.reporting.plots import plot_bayes_error as plot_bayes_error
    from voxbayes.reporting.plots import plot_det as plot_det
    from voxbayes.reporting.plots import plot_ece as plot_ece
    from voxbayes.reporting.plots import plot_histograms as plot_histograms
    from voxbayes.reporting.plots import plot_speaker_count as plot_speaker_count
    from voxbayes.reporting.plots import plot_tippett as plot_tippett
    from voxbayes.reporting.report import write_report as write_report
    from voxbayes.reporting.timeline import plot_timeline as plot_timeline
    from voxbayes.system.assembly import assemble as assemble
    from voxbayes.system.candidates import Candidates as Candidates
    from voxbayes.system.export import export as export
    from voxbayes.system.gallery import Gallery as Gallery
    from voxbayes.system.loading import load as load
    from voxbayes.system.pretrained import pretrained as pretrained
    from voxbayes.system.system import System as System
    from voxbayes.system.verdict import Verdict as Verdict
    from voxbayes.system.voices import SeveralVoices as SeveralVoices
else:
    import ast
    from importlib import import_module

    _TREE = ast.parse(__loader__.get_source(__name__))
    _IMPORTS = next(statement.body for statement in _TREE.body if isinstance(statement, ast.If))
    _HOMES = {alias.name: line.module for line in _IMPORTS for alias in line.names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'voxbayes' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
