"""Measuring a recording's quality."""

from typing import NamedTuple

import numpy as np

from voxbayes.data.quality import Quality
from voxbayes.frontend.speech import masks
from voxbayes.frontend.speech.network import HIGH_HZ, Estimates

_LOWEST = 1000, -5, -30, 0  # bandwidth, SNR, reverberation and distortion
_HIGHEST = HIGH_HZ, 40, 10, 1
LEAST_SPEECH = 0.3  # seconds
_NEAR_PEAK = 0.99


class Speech(NamedTuple):
    mask: np.ndarray  # one boolean for each 10 ms
    quality: Quality

    @property
    def is_enough(self) -> bool:
        return int(np.count_nonzero(self.mask)) >= LEAST_SPEECH * masks.STEPS_PER_SECOND


def assess(samples: np.ndarray, rate: int, mask: np.ndarray, estimates: Estimates) -> Speech:
    """The network's measures are averaged over the speech or, where there is none, over everything."""
    heard = masks.at_times(mask, estimates.times)
    measures = (estimates.measures[heard] if heard.any() else estimates.measures).mean(axis=0)
    bandwidth, snr, reverberation, distortion = measures.clip(_LOWEST, _HIGHEST).tolist()
    seconds = int(np.count_nonzero(mask)) / masks.STEPS_PER_SECOND
    clipping = _clipped_share(masks.select(samples, rate, mask))
    return Speech(mask, Quality(seconds, min(bandwidth, rate / 2), snr, reverberation, clipping, distortion))


def _clipped_share(samples: np.ndarray) -> float:
    """Any signal has one highest and one lowest sample, which do not count."""
    if not len(samples):
        return 0.0
    extreme = (samples > _NEAR_PEAK * samples.max()) | (samples < _NEAR_PEAK * samples.min())
    return max(0, int(np.count_nonzero(extreme)) - 2) / len(samples)
