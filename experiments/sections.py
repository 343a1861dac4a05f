"""The sections of a recipe. Each is declared by a component, whose fields are its keys and give their types."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, get_args, get_type_hints

from voxbayes.backend.adaptation import Adaptation
from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.metrics.evaluation import evaluate
from voxbayes.backend.metrics.results import Evaluation
from voxbayes.backend.normalization import Normalization
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.scorers.base import Scorer
from voxbayes.core.component import Component, Prior, register
from voxbayes.data.scores import Scores
from voxbayes.errors import InputError
from voxbayes.experiments.field import Field
from voxbayes.frontend.augmentation.settings import Augmentation
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.neural.extractor import NeuralExtractor
from voxbayes.frontend.neural.search import Search
from voxbayes.frontend.neural.settings import Loss, Pooling, Training, Trunk
from voxbayes.ladder.model import Ladder
from voxbayes.ladder.pseudo_labels import PseudoLabeler


@register
@dataclass(eq=False)
class DataFiles(Component):
    """The files that a recipe reads. In a TOML file, their paths are relative to it."""

    train: Sequence[str] = ()
    unlabeled: Sequence[str] = ()
    eval: Sequence[str] = ()
    key: str | None = None
    enroll: str | None = None
    dev: Sequence[str] = ()
    dev_key: str | None = None
    dev_enroll: str | None = None
    labels: Sequence[str] = ()
    ubm: str | None = None
    channel: str | int | None = None
    dialect: Literal["kaldi", "voxceleb"] | None = None
    allow_shared_speakers: bool = False


@register
@dataclass(eq=False)
class ExtractorSource(Component):
    """`source` is "ivector", "none", a file, a Hugging Face name, or a class, whose settings are the other keys."""

    source: str = "ivector"
    family: str | None = None  # of an ONNX model that does not tell it


@register
@dataclass(eq=False)
class Study(Component):
    """`networks` are configs, or the files of trained extractors. `finetuning` is the config of the second stage."""

    paper: Literal["none", "dku", "bilibili", "graph", "darts"] = "none"
    networks: Sequence[str] = ("small",)
    finetuning: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.networks or (self.paper == "graph" and len(self.networks) % 2):
            raise InputError("networks must name at least one; with paper = graph, pairs of a baseline and its rival.")
        if self.paper in ("dku", "bilibili") and not self.finetuning:
            raise InputError(f"{self.paper} needs a finetuning config, such as adaptation or large-margin.")
        if self.paper not in ("dku", "bilibili") and self.finetuning:
            raise InputError("finetuning has no effect in this recipe. It is for the papers dku and bilibili.")


@register
@dataclass(eq=False)
class Fusion(Component):
    """`systems` are scorers' names, or Joint Bayesian on a "ladder" network's features or on i-vectors from "plp"."""

    systems: Sequence[str] = ()


@register
@dataclass(eq=False)
class Reporting(Component):
    """The options of `evaluate`."""

    p_target: Sequence[Prior] | None = None
    by: Sequence[str] | None = None
    preset: str | None = None
    eer: Literal["interpolated", "hull"] = "interpolated"

    def evaluate(self, scores: Scores) -> Evaluation:
        return evaluate(scores, p_target=self.p_target, by=self.by, preset=self.preset, eer=self.eer)


SECTIONS: dict[str, type[Component]] = {
    "data": DataFiles,
    "extractor": ExtractorSource,
    "study": Study,
    "features": Features,
    "ubm": UBM,
    "ivector": IVectorExtractor,
    "trunk": Trunk,
    "pooling": Pooling,
    "loss": Loss,
    "augmentation": Augmentation,
    "training": Training,
    "search": Search,
    "finetuning": Training,
    "field": Field,
    "pseudo": PseudoLabeler,
    "ladder": Ladder,
    "backend": Backend,
    "scorer": Scorer,
    "adaptation": Adaptation,
    "normalization": Normalization,
    "fusion": Fusion,
    "calibration": Calibration,
    "evaluation": Reporting,
}


def sections_within(kind: type[Component]) -> list[str]:
    """Those of a component's parts that are sections of their own."""
    hints = get_type_hints(kind)
    named_alike = [field.name for field in fields(kind) if field.name in SECTIONS]
    return [name for name in named_alike if SECTIONS[name] in (hints[name], *get_args(hints[name]))]


BACKEND_SECTIONS = ["backend", *sections_within(Backend)]
NETWORK_SECTIONS = sections_within(NeuralExtractor)
CONFIG_SECTIONS = [*NETWORK_SECTIONS, "search"]
