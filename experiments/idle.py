"""Settings that act only if another one has the right value, or only on the right data."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from voxbayes.backend.adaptation import COVARIANCE_METHODS
from voxbayes.backend.clustering.speakers import SAMPLE
from voxbayes.backend.normalization import Normalization
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.scorers.base import Scorer
from voxbayes.core.component import Component
from voxbayes.core.registry import is_ours
from voxbayes.data.record import Record


class Need(NamedTuple):
    """The `keys` act only if the value of the setting `other` passes the test, which `words` describes."""

    keys: str
    other: str
    passes: Callable[[Any], bool]
    words: str


def _among(keys: str, other: str, *values: object) -> Need:
    return Need(keys, other, values.__contains__, "is " + " or ".join(str(value).lower() for value in values))


def _other_than(keys: str, other: str, *values: object) -> Need:
    words = "is not " + " or ".join(str(value).lower() for value in values)
    return Need(keys, other, lambda value: value not in values, words)


_DEGRADATIONS = [_other_than("snr_db noise_files", "noise", 0), _other_than("room_files", "reverb", 0)]
NEEDS: Mapping[str, list[Need]] = {
    "features": [
        _among("cepstra lifter energy", "kind", "mfcc", "plp"),
        _among("mels low_hz high_hz", "kind", "mfcc", "plp", "fbank"),
        _other_than("window preemphasis floor_db full_scale convention snip_edges", "kind", "waveform"),
        _among("snip_edges", "convention", "kaldi"),
        _other_than("floor_follows_db", "floor_db", 0),
        _other_than("delta_window", "deltas", 0),
        _other_than("normalization_window vad_first", "normalization", "none"),
        _among("vad_first", "vad", True),
        _other_than("vad_threshold vad_mean_scale", "vad", False),
    ],
    "ubm": [_among("preselect", "covariance", "full")],
    "pooling": [
        _other_than("hidden", "name", "mean", "deviation", "statistics"),
        _among("heads keep readout", "name", "graph"),
    ],
    "loss": [_other_than("scale margin ramp", "name", "softmax"), _other_than("top_k_penalty", "top_k", 0)],
    "augmentation": [*_DEGRADATIONS, _other_than("tempo_range", "tempo", 0), _other_than("gain_db", "gain", 0)],
    "field": [*_DEGRADATIONS, _other_than("voice_copies", "training_share", 0)],
    "pseudo": [_among("max_angle min_size", "purify", True)],
    "adaptation": [
        _among("within between", "method", "auto", *COVARIANCE_METHODS),
        _among("speakers", "method", "auto", "clusters"),
    ],
    "normalization": [
        _other_than("cohort size min_duration seed", "method", "none"),
        _among("top", "method", "auto", "as"),
    ],
    "calibration": [
        Need("quality_scale", "quality", bool, "names some"),
        Need("min_duration", "quality", lambda names: "duration" in names, "names duration"),
        _among("max_ratio", "guarded", True),
    ],
}


class Circumstance(NamedTuple):
    """The `keys` of a `section` act only if what `words` says is true of the data and of the rest of the run."""

    section: str
    keys: str
    words: str


FUSION = Circumstance("calibration", "greedy weights", "several systems are fused")
TUNING = Circumstance("backend", "seed", "the back end has its transforms or its scorer's settings to choose")
ADAPTING = Circumstance("adaptation", "within between speakers", "there is unlabelled data")
NORMALIZING = Circumstance("normalization", "top cohort size min_duration seed", "normalization.method names one")
DRAWN_COHORT = Circumstance("normalization", "seed", "the data offers more members than normalization.size")
SAMPLED_CLUSTERS = Circumstance("pseudo", "seed", f"there are over {SAMPLE:,} vectors")
UNLABELED_LADDER = Circumstance("ladder", "pseudo_labels", "there is unlabelled data")
COPYING = Circumstance(
    "field", "reverb noise line codec compression clipping snr_db noise_files room_files seed", "some copies are made"
)
NEW_VOICES = Circumstance("field", "voice_copies", "the run trains an i-vector extractor")
COPYING_FOR_CALIBRATION = Circumstance("field", "calibration_copies", "calibration.quality names acoustics")


def tunes_itself(backend: Backend) -> bool:
    """Whether it cross-validates anything. Only the data could tell that of a user's scorer, so that counts."""
    scorer: Scorer = Scorer.build(backend.scorer or {})
    if not is_ours(type(scorer)) or (backend.transforms is None and len(scorer.candidate_transforms()) > 1):
        return True
    return bool(scorer.grids(np.eye(2), np.arange(2)))  # ours leave the same settings open on any data


def may_normalize(backend: Backend, *, cohort: object, dev: object) -> bool:
    """Whether, with or without a cohort and dev data, "auto" can come to a normalisation."""
    scorer: Scorer = Scorer.build(backend.scorer or {})
    return bool(backend.normalization.method != "auto" or cohort or (dev and scorer.tunes_normalization))


def may_draw_cohort(normalization: Normalization, sources: Iterable[Record | None]) -> bool:
    """Whether all these sets together offer more members than the cohort takes."""

    def members(source: Record) -> int:
        by_speaker = normalization.cohort == "speakers" and source.facts.known("speaker").all()
        return len(set(source.facts["speaker"])) if by_speaker else len(source)

    return sum(map(members, filter(None, sources))) > normalization.size


def changed_keys(component: Component) -> list[str]:
    """The settings that differ from their defaults."""
    defaults = type(component)().to_settings()
    return [key for key, value in component.to_settings().items() if value != defaults[key]]


def idle_keys(section: str, component: Component) -> dict[str, str]:
    """The changed settings that cannot act, each with what it lacks."""
    unmet = [need for need in NEEDS.get(section, ()) if not need.passes(getattr(component, need.other))]
    changed = changed_keys(component) if unmet else []
    return {
        key: f"{section}.{need.other} {need.words}" for need in unmet for key in need.keys.split() if key in changed
    }
