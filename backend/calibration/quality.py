"""Quality measures: what a calibration may know of a trial besides its scores.

Thienpondt, Desplanques and Demuynck, "The IDLab VoxSRC-20 submission: large margin fine-tuning and quality-aware score
calibration in DNN based speaker verification", ICASSP 2021.

A fact of each side enters as the smaller and the larger of the two values, so swapping the sides changes nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from voxbayes.data.facts import Facts
from voxbayes.data.ids import Categories, as_text, categorize
from voxbayes.data.scores import Scores
from voxbayes.errors import InputError, some

Columns = dict[str, np.ndarray]
MEASURES = ("duration", "acoustics", "degradation", "magnitude", "magnitude-ratio", "raw", "cohort", "segments")
_PER_SYSTEM = ("magnitude", "magnitude-ratio", "raw", "cohort")
_NEEDS = {"magnitude-ratio": "magnitude", "cohort": "cohort_mean", "acoustics": "snr"}
_REMEDIES = {
    "degradation": "Score to a .h5 file, with a back end that a recipe trained on degraded copies.",
    "acoustics": "They are measured on the audio by `embed`, and kept in .h5 files of vectors and scores.",
    **dict.fromkeys(("magnitude", "magnitude-ratio"), "Score to a .h5 file, which keeps it."),
    **dict.fromkeys(("raw", "cohort"), "Score to a .h5 file, with a back end that normalises its scores."),
}
# Each fact that is measured on the audio, as a handicap: 0 for a good recording, and about 1 for a very poor one.
_HANDICAPS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "brevity": ("net_speech", lambda seconds: 1 / np.sqrt(seconds.clip(0.3))),
    "narrowness": ("bandwidth", lambda hz: np.log2(6500 / hz.clip(2500, 6500))),
    "noise": ("snr", lambda db: 1 - db.clip(max=28) / 28),
    "reverberation": ("reverberation", lambda db: 1 + db.clip(-24) / 24),
    "clipping": ("clipping", np.sqrt),
    "distortion": ("distortion", lambda share: (share - 0.15).clip(0)),
}
_LEAST_EXCESS = 0.25  # seconds over d_min, so that the logarithm stays finite
_MAX_LEVELS = 32


def best_length(scores: Scores) -> str:
    """The fact behind the measure `duration`: the net speech, wherever that was measured."""
    measured = scores.trials.enroll.known("net_speech").all() and scores.trials.test.known("net_speech").all()
    return "net_speech" if measured else "duration"


def quality_columns(systems: Sequence[Scores], measures: Sequence[str], length: str, min_duration: float) -> Columns:
    """Named columns, one row per trial. Measures of a system's own are taken from each system that has them."""
    columns: Columns = {}
    for measure in measures:
        if measure in ("speaker", "id"):
            raise InputError(f"{measure!r} would give the answer away, so it cannot be a quality measure.")
        needed = length if measure == "duration" else measure
        able = [(k, scores) for k, scores in enumerate(systems) if _has(scores, needed)]
        if not able:
            measured = measure == "duration" and length == "net_speech"
            remedy = _REMEDIES.get("acoustics" if measured else measure, "Join it with `labels=`.")
            raise InputError(
                f"the scores lack the quality measure {measure!r}. {remedy} Built in: {', '.join(MEASURES)}."
            )
        for k, scores in able if measure in _PER_SYSTEM else able[:1]:
            suffix = f" of system {k + 1}" if len(systems) > 1 and measure in _PER_SYSTEM else ""
            for name, column in _columns(scores, measure, length, min_duration).items():
                columns[name + suffix] = column
    return columns


def _has(scores: Scores, measure: str) -> bool:
    trials, fact = scores.trials, _NEEDS.get(measure, measure)
    if measure == "raw":
        return scores.raw is not None
    if measure == "segments":
        return fact in trials.enroll or "num_enroll_segs" in trials.conditions
    return measure in trials.conditions or (fact in trials.enroll and fact in trials.test)


def _columns(scores: Scores, measure: str, length: str, min_duration: float) -> Columns:
    trials = scores.trials

    def sides(name: str, value: Callable[[Facts], np.ndarray]) -> Columns:
        enroll, test = value(trials.enroll)[trials.i], value(trials.test)[trials.j]
        return {f"smaller {name}": np.minimum(enroll, test), f"larger {name}": np.maximum(enroll, test)}

    def log_magnitude(facts: Facts) -> np.ndarray:
        return np.log(facts.numbers("magnitude").clip(1e-30))

    if measure == "raw":
        return {"raw score": np.asarray(scores.raw)}
    if measure == "segments":
        if "segments" in trials.enroll:
            return {"log segments": np.log(trials.enroll.numbers("segments"))[trials.i]}
        return {"log segments": np.log(_encoded("n", trials.conditions["num_enroll_segs"])["n"])}
    if measure in trials.conditions:
        return _encoded(measure, trials.conditions[measure])
    if measure == "duration":
        return sides(f"log {length}", lambda facts: np.log((facts.numbers(length) - min_duration).clip(_LEAST_EXCESS)))
    if measure == "acoustics":
        columns: Columns = {}
        for name in _HANDICAPS:
            columns |= sides(name, partial(_handicap, name))
        for side in ("smaller", "larger"):  # a second kind of damage adds less than the first
            intact = [1 - columns[f"{side} {name}"].clip(max=1) for name in _HANDICAPS if name != "brevity"]
            columns[f"{side} damage"] = 1 - np.prod(intact, axis=0)
        return columns
    if measure == "degradation":
        return sides(measure, lambda facts: facts.numbers(measure).clip(0))
    if measure == "magnitude":
        return sides("log magnitude", log_magnitude)
    if measure == "magnitude-ratio":
        smaller, larger = sides("", log_magnitude).values()
        return {"log magnitude ratio": larger - smaller}
    if measure == "cohort":
        means = sides("cohort mean", lambda facts: facts.numbers("cohort_mean"))
        return means | sides("cohort deviation", lambda facts: facts.numbers("cohort_std"))
    both = categorize(as_text(np.concatenate([trials.enroll.complete(measure), trials.test.complete(measure)])))
    enroll, test = both.take(trials.i), both.take(len(trials.enroll) + trials.j)
    first, second = _encoded(measure, enroll), _encoded(measure, test)
    if measure in first:
        pair = first[measure], second[measure]
        return {f"smaller {measure}": np.minimum(*pair), f"larger {measure}": np.maximum(*pair)}
    return {name: first[name] + second[name] for name in first} | {f"same {measure}": enroll.codes == test.codes}


def _handicap(name: str, facts: Facts) -> np.ndarray:
    fact, handicap = _HANDICAPS[name]
    return handicap(facts.numbers(fact))


def _encoded(name: str, column: Categories) -> Columns:
    """Numbers as they are, and text as one indicator per value."""
    with suppress(ValueError):
        if np.isfinite(numbers := column.levels.astype(np.float64)).all():
            return {name: numbers[column.codes]}
    if len(column.levels) > _MAX_LEVELS:
        raise InputError(
            f"the quality measure {name!r} must be numbers, or at most {_MAX_LEVELS} words: {some(column.levels)}."
        )
    return {f"{name} = {level}": (column.codes == code).astype(np.float32) for code, level in enumerate(column.levels)}
