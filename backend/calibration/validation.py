"""Cross-validation of a calibration that leaves out both speakers of each trial."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np

from voxbayes.backend.metrics.conditions import Speakers
from voxbayes.errors import InputError


def cross_predict(
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray], speakers: Speakers, labels: np.ndarray, groups: int = 8
) -> np.ndarray:
    """Each trial's value from `predict(training rows, test rows)`, where no training row has one of its speakers.

    Speakers are dealt into groups, most target trials first, and one model serves each pair of groups.
    """
    group = np.empty(speakers.count, np.int8)
    busiest = np.argsort(-np.bincount(speakers.enroll[labels], minlength=speakers.count), kind="stable")
    group[busiest] = np.arange(speakers.count) % groups
    enroll, test = group[speakers.enroll], group[speakers.test]
    low, high, values = np.minimum(enroll, test), np.maximum(enroll, test), np.empty(len(labels))
    for a, b in combinations_with_replacement(range(groups), 2):
        if (tested := np.flatnonzero((low == a) & (high == b))).size:
            trained = np.flatnonzero((low != a) & (low != b) & (high != a) & (high != b))
            if not 0 < labels[trained].sum() < len(trained):
                raise InputError(
                    f"{speakers.describe()} are too few to cross-validate: without the two speakers of a trial, "
                    "both target and non-target trials must remain. Add speakers."
                )
            values[tested] = predict(trained, tested)
    return values
