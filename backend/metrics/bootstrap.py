"""Intervals by resampling speakers: trials that share a speaker are not independent, so trials are never resampled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from voxbayes.backend.metrics.conditions import Speakers, speakers_of
from voxbayes.compute import parallel, progress
from voxbayes.data.trials import Trials
from voxbayes.errors import InputError

LEVEL = 0.95
LEAST_SPEAKERS = 3


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Resampled:
    """Each measure's replicates. Plain percentiles are too narrow for few speakers, so Student's t widens them."""

    values: dict[str, np.ndarray]
    target_speakers: int
    speakers: str

    def __sub__(self, other: "Resampled") -> "Resampled":
        return replace(self, values={name: values - other.values[name] for name, values in self.values.items()})

    def intervals(self) -> dict[str, Interval]:
        from scipy.special import ndtr, stdtrit

        count = self.target_speakers
        tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 - LEVEL) / 2))
        return {name: Interval(*np.quantile(values, [tail, 1 - tail]).tolist()) for name, values in self.values.items()}

    def p_values(self) -> dict[str, float]:
        """Two-sided, against zero, and widened as the intervals are."""
        from scipy.special import ndtri, stdtr

        def p_value(values: np.ndarray) -> float:
            tail = (min((values <= 0).sum(), (values >= 0).sum()) + 0.5) / (len(values) + 1)
            return float(min(1, 2 * stdtr(count - 1, ndtri(tail) * np.sqrt((count - 1) / count))))

        count = self.target_speakers
        return {name: p_value(values) for name, values in self.values.items()}


def ceiling(name: str) -> float:
    """The most that a measure can be. None can be under 0."""
    return 1.0 if "min_" in name or name.endswith("eer") else np.inf


def fitted_to_measure(name: str, estimate: float, interval: Interval, trials: int) -> Interval:
    """A percentile interval, corrected for what is known of the measure. `trials` counts the smaller class."""
    from scipy.special import entr

    low, high = interval
    # No replicate can show an error where the sample has none, though a rate of 3/n easily goes unseen in n trials.
    unseen = min(3 / trials, 0.5)
    if any(rate in name for rate in ("eer", "dcf", "cprimary")):
        high = max(high, estimate + unseen)
    if name.endswith("min_cllr"):  # deciding with that error rate costs its entropy
        high = max(high, (entr(unseen) + entr(1 - unseen)) / np.log(2))
    if name.endswith("cllr") and low > 0:
        # A few hard speakers make up most of Cllr. A small sample tends to lack them, and its replicates then cannot
        # show them. So the interval reaches as many times over the estimate as it does under it, but 1 bit at most.
        high = max(high, min(estimate * estimate / low, estimate + 1))
    return Interval(*np.clip([low, high], 0, ceiling(name)).tolist())


def target_speakers(speakers: Speakers, labels: np.ndarray) -> int:
    return len(np.unique(speakers.enroll[labels]))


def can_resample(key: Trials) -> bool:
    return target_speakers(speakers_of(key), key.labels) >= LEAST_SPEAKERS


def weighed_sides(speakers: Speakers) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's two rows of the draws. The last row is always 1, because a trial's one speaker counts once."""
    return speakers.enroll, np.where(speakers.enroll == speakers.test, speakers.count, speakers.test)


def resample(
    measure: Callable[[np.ndarray], list[dict[str, float]]],
    speakers: Speakers,
    labels: np.ndarray,
    replicates: int,
    batch: int,
) -> Resampled:
    """A trial's weight is the product of how often its speakers were drawn. The draws depend on the key alone.

    `measure` takes (speakers + 1, draws), for up to `batch` draws at a time.
    """
    count = target_speakers(speakers, labels)
    if count < LEAST_SPEAKERS:
        raise InputError(f"intervals need target trials from {LEAST_SPEAKERS} speakers or more, not {count}.")
    first, second = weighed_sides(speakers)
    classes = [(first[own], second[own]) for own in (labels, ~labels)]
    samples = [(a[:: 1 + len(a) // 64], b[:: 1 + len(b) // 64]) for a, b in classes]

    def drawn(number: int) -> np.ndarray:
        rng = np.random.default_rng(number)
        while True:
            draws = np.bincount(rng.integers(speakers.count, size=speakers.count), minlength=speakers.count + 1)
            draws[-1] = 1
            # Both classes must be left some weight, which a sample of their trials nearly always shows.
            if any(all(draws[a] @ draws[b] for a, b in trials) for trials in (samples, classes)):
                return draws

    def measured(numbers: slice) -> list[dict[str, float]]:
        return measure(np.stack(list(map(drawn, range(replicates)[numbers])), axis=1, dtype=np.float32))

    results = []
    with progress.task("Bootstrap", replicates) as advance:
        for part in parallel.imap(measured, parallel.blocks(replicates, batch)):
            results += part
            advance(len(part))
    values = {name: np.array([result[name] for result in results]) for name in results[0]}
    for name, estimate in measure(np.ones((speakers.count + 1, 1), np.float32))[0].items():
        if "min_" in name:  # a minimum is biased low, and its replicates as much again
            values[name] = np.minimum(values[name] + 2 * max(estimate - values[name].mean(), 0), ceiling(name))
    return Resampled(values, count, speakers.describe())
