"""Intervals by resampling speakers: trials that share a speaker are not independent, so trials are never resampled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voxbayes.backend.metrics.conditions import Speakers
from voxbayes.compute import parallel, progress
from voxbayes.errors import InputError

LEVEL = 0.95


class Interval(NamedTuple):
    low: float
    high: float


def resample(
    measure: Callable[[np.ndarray], np.ndarray], speakers: Speakers, labels: np.ndarray, replicates: int, seed: int = 0
) -> np.ndarray:
    """(replicates, measures). A trial's weight is the product of how often each of its speakers was drawn."""
    if target_speakers(speakers, labels) < 3:
        raise InputError("intervals need target trials from three speakers or more.")
    different = np.where(speakers.enroll == speakers.test, speakers.count, speakers.test)

    def replicate(number: int) -> np.ndarray:
        rng = np.random.default_rng([seed, number])
        while True:
            draws = np.append(np.bincount(rng.integers(speakers.count, size=speakers.count), minlength=speakers.count), 1.0)
            weights = draws[speakers.enroll] * draws[different]
            if 0 < weights @ labels < weights.sum():
                return measure(weights)

    def batch(numbers: slice) -> list[np.ndarray]:
        return [replicate(number) for number in range(numbers.start, numbers.stop)]

    results: list[np.ndarray] = []
    with progress.task("Bootstrap", replicates) as advance:
        for part in parallel.imap(batch, parallel.blocks(replicates, 10)):
            results += part
            advance(len(part))
    return np.array(results)


def target_speakers(speakers: Speakers, labels: np.ndarray) -> int:
    return len(np.unique(speakers.enroll[labels]))


def _tail(count: int) -> float:
    """The share cut from each end. Plain percentiles are too narrow for few speakers, so Student's t widens them."""
    from scipy.special import ndtr, stdtrit

    return float(ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 - LEVEL) / 2)))


def interval(values: np.ndarray, count: int) -> Interval:
    """From one measure's replicates, and the number of speakers with target trials."""
    return Interval(*np.quantile(values, [_tail(count), 1 - _tail(count)]).tolist())


def p_value(differences: np.ndarray, count: int) -> float:
    """Two-sided, and widened as the interval is: under 0.05 just when the interval leaves out zero."""
    from scipy.special import ndtri, stdtr

    tail = (min((differences <= 0).sum(), (differences >= 0).sum()) + 0.5) / (len(differences) + 1)
    return float(min(1, 2 * stdtr(count - 1, ndtri(tail) * np.sqrt((count - 1) / count))))
