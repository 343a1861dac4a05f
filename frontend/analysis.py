"""From one recording to its features and quality, on the CPU. A long recording goes in parts, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from voxbayes.data.frames import SECONDS_PER_FRAME, Frames
from voxbayes.data.quality import Quality
from voxbayes.data.utterances import Recordings, Utterances
from voxbayes.errors import InputError, about
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.speech.quality import LEAST_SPEECH

PART_SECONDS = 300  # the last part takes the rest too, so a recording of up to twice this is one part
_NO_FRAMES = np.empty((0, 0), np.float32)


class Recording(NamedTuple):
    """A recording or a part of one: its (frames, features), its length in seconds and its sample rate."""

    frames: np.ndarray
    duration: float
    rate: float
    quality: Quality | None = None  # known only of audio

    def without_frames(self) -> "Recording":
        return self._replace(frames=_NO_FRAMES)


def analyse_samples(samples: np.ndarray, rate: int, features: Features) -> Recording:
    """The features and the quality of one channel's float32 samples, taken whole."""
    speech = features.find_speech(samples, rate)
    return Recording(features.frames(samples, rate, speech.mask), len(samples) / rate, rate, speech.quality)


def analyse(utterances: Recordings, row: int, features: Features | None) -> Iterator[Recording]:
    """The parts of one recording, each normalised by itself. A part that holds no speech has no frames.

    A fault of the recording is an InputError, which may come after some parts.
    """
    if isinstance(utterances, Frames):
        matrix = np.array(utterances.matrix(row), np.float32, order="C")  # Numba compiles anew for a read-only one
        yield Recording(matrix, len(matrix) * SECONDS_PER_FRAME, np.nan)
        return
    assert features and isinstance(utterances, Utterances)
    has_speech = False
    for samples, rate, is_whole in in_parts(utterances.read_blocks(row)):
        with about(utterances.facts["path"][row]):
            part = analyse_samples(samples, rate, features) if is_whole else _analyse_part(samples, rate, features)
        has_speech |= len(part.frames) > 0
        yield part
    if not has_speech:
        raise InputError(f"{utterances.facts['path'][row]}: holds no speech, or too little, in any part of it.")


def joined(parts: Sequence[Recording]) -> Recording:
    """The whole recording, without frames. Lengths add up, and other measures are averaged over the speech."""
    whole = parts[0].without_frames()
    qualities = [part.quality for part in parts if part.quality]
    if len(parts) == 1:
        return whole
    seconds = np.array([quality.net_speech for quality in qualities])
    mean = Quality(*np.average(qualities, axis=0, weights=seconds + 1e-9).tolist())
    duration = sum(part.duration for part in parts)
    return whole._replace(duration=duration, quality=mean._replace(net_speech=float(seconds.sum())))


def _analyse_part(samples: np.ndarray, rate: int, features: Features) -> Recording:
    """Minutes without speech are no fault in a long recording, and get no benefit of the doubt."""
    with suppress(InputError):
        part = analyse_samples(samples, rate, features)
        if not features.vad or (part.quality and part.quality.net_speech >= LEAST_SPEECH):
            return part
    return Recording(_NO_FRAMES, len(samples) / rate, rate)


def in_parts(blocks: Iterable[tuple[np.ndarray, int]]) -> Iterator[tuple[np.ndarray, int, bool]]:
    """Consecutive blocks of samples as parts: the samples, their rate, and whether that is the whole recording."""
    held, count, is_whole = [], 0, True
    for block, rate in blocks:
        held.append(block)
        count, size = count + len(block), PART_SECONDS * rate
        while count > 2 * size:
            samples, is_whole = _concatenated(held), False
            held, count = [samples[size:]], count - size
            yield samples[:size], rate, is_whole
    yield _concatenated(held), rate, is_whole


def _concatenated(blocks: list[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
