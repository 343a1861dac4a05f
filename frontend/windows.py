"""A recording's speech in short windows, each with its vector: what diarization starts from."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from voxbayes.compute import parallel
from voxbayes.compute.device import PLAIN_CPU
from voxbayes.compute.resources import using
from voxbayes.data import stretches
from voxbayes.data.audio.source import Blocks
from voxbayes.errors import InputError
from voxbayes.frontend.analysis import in_parts
from voxbayes.frontend.extractor import Extractor
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.speech import masks, network
from voxbayes.frontend.speech.masks import STEPS_PER_SECOND
from voxbayes.frontend.speech.quality import LEAST_SPEECH

_PAUSE = 30  # steps of a mask; a shorter pause belongs to the speech around it
_SHORTEST = 0.4  # seconds of speech that get a window
_CEPSTRA = 20
_FLOOR = 1e-5  # of the mean band


class Windows(NamedTuple):
    """The (windows, 2) `times` in seconds with their `vectors`; and the speech's (frames, 2) times with `cepstra`."""

    times: np.ndarray
    vectors: np.ndarray
    frames: np.ndarray
    cepstra: np.ndarray


def windows_of(
    blocks: Blocks, extractor: Extractor, length: float, hop: float, speech: np.ndarray | None = None
) -> Windows | None:
    """Windows of about `length` seconds every `hop`, none across a pause; or None if there is no speech.

    `speech` gives its (stretches, 2) in place of the detector. Only minutes of samples are held at a time.
    """
    parts = list(_of_parts(blocks, extractor, length, hop, speech))
    return Windows(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def embed_windows(
    samples: np.ndarray, rate: int, times: np.ndarray, extractor: Extractor, mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The times of those windows that give features, and their vectors. Each is normalised as a recording would be."""
    features = front_end(extractor)

    def frames(window: np.ndarray) -> np.ndarray | None:
        start, stop = np.rint(window * rate).astype(int)
        first, last = np.rint(window * STEPS_PER_SECOND).astype(int)
        speech = np.ones(last - first, bool) if mask is None else mask[first:last]
        with suppress(InputError):  # Kaldi's energy rule may find no frame in it
            return features.frames(samples[start:stop], rate, speech)
        return None

    with using(PLAIN_CPU):
        pieces = parallel.run(frames, times)
    usable = [piece for piece in pieces if piece is not None]
    vectors = extractor.embed_frames(usable) if usable else np.empty((0, 0))
    return times[np.array([piece is not None for piece in pieces], bool)], vectors.astype(np.float32)


def front_end(extractor: Extractor) -> Features:
    """The features of an extractor that can embed windows."""
    if extractor.front_end is None:
        raise InputError(f"this {type(extractor).__name__} does not say which features it takes, so it cannot diarize.")
    return extractor.front_end


def mel_bands(samples: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The speech detector's (frames, bands) of power, and the (frames, 2) times that they stand for."""
    shift = round(rate * network.SHIFT_SECONDS)
    with using(PLAIN_CPU):
        margin = round(rate * network.FRAME_SECONDS) - shift
        blocks = parallel.blocks(max(1, (len(samples) - margin) // shift), 256)
        pieces = [samples[block.start * shift : block.stop * shift + margin] for block in blocks]
        bands = np.vstack(parallel.run(lambda piece: network.mel_bands(piece, rate), pieces))
    edges = (np.arange(len(bands) + 1) * shift + margin / 2) / rate
    edges[[0, -1]] = 0, len(samples) / rate  # so that the parts of a long recording meet
    return bands, np.column_stack([edges[:-1], edges[1:]])


def cepstra(bands: np.ndarray, count: int = _CEPSTRA) -> np.ndarray:
    """(frames, count), of which the first is the level."""
    return np.log(bands + (_FLOOR * bands.mean() + np.float32(1e-30))) @ _cosines(count)


@cache
def _cosines(count: int) -> np.ndarray:
    angles = np.pi / network.BANDS * np.outer(np.arange(network.BANDS) + 0.5, np.arange(count))
    return (np.cos(angles) * np.sqrt(2 / network.BANDS)).astype(np.float32)


def _of_parts(
    blocks: Blocks, extractor: Extractor, length: float, hop: float, speech: np.ndarray | None
) -> Iterator[Windows]:
    start = 0.0
    for samples, rate, _ in in_parts(blocks):
        if speech is None:
            mask = find_speech(samples, rate, extractor)
            talk = _across_short_pauses(mask)
        else:
            steps = np.arange(masks.mask_length(samples, rate))
            mask = talk = stretches.cover(speech, start + (steps + 0.5) / STEPS_PER_SECOND) > 0
        times = _tiled(masks.runs(talk) / STEPS_PER_SECOND, length, hop)
        times, vectors = embed_windows(samples, rate, times, extractor, mask)
        if len(times):
            bands, frames = mel_bands(samples, rate)
            heard = masks.at_times(talk, frames.mean(axis=1))
            yield Windows(start + times, vectors, start + frames[heard], cepstra(bands[heard]))
        start += len(samples) / rate


def find_speech(samples: np.ndarray, rate: int, extractor: Extractor) -> np.ndarray:
    """The mask of the extractor's detector, without the benefit of the doubt that one mumbled word gets."""
    with using(PLAIN_CPU):
        speech = front_end(extractor).detector.measure(samples, rate)
    return speech.mask & (speech.quality.net_speech >= LEAST_SPEECH)


def _across_short_pauses(mask: np.ndarray) -> np.ndarray:
    talk = mask.copy()
    for start, stop in masks.runs(~mask).tolist():
        talk[start:stop] = stop - start < _PAUSE and start > 0 and stop < len(mask)
    return talk


def _tiled(runs: np.ndarray, length: float, hop: float) -> np.ndarray:
    """(windows, 2). Length and hop are stretched alike, so that the windows fill each run of speech."""
    windows = [np.empty((0, 2))]
    for start, end in runs[runs[:, 1] - runs[:, 0] >= _SHORTEST].tolist():
        count = max(1, round((end - start - length) / hop) + 1)
        stretch = (end - start) / (length + (count - 1) * hop)
        windows.append(start + stretch * (hop * np.arange(count)[:, None] + np.array([0, length])))
    return np.vstack(windows)
