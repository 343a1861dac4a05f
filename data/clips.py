"""Recordings as a program holds them: paths, the bytes of audio files, or samples with their rate."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Self, TypeAlias, TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.core import limits
from voxbayes.core.files import PathLike, reading, sha256_of
from voxbayes.core.tree import Node
from voxbayes.data import audio
from voxbayes.data.audio.source import CHANNEL_INDEX, joined, one_channel
from voxbayes.data.facts import Facts
from voxbayes.data.ids import as_text, repeated
from voxbayes.data.stretches import cut
from voxbayes.data.utterances import Utterances
from voxbayes.errors import InputError, about, some

Clip: TypeAlias = PathLike | bytes | bytearray | memoryview | tuple[ArrayLike, float]
Audio: TypeAlias = Clip | Sequence[Clip] | Mapping[str, Clip]
Channels: TypeAlias = str | Sequence[str | None] | None
Samples: TypeAlias = tuple[np.ndarray, int]
_MOST_CHANNELS = 64


class Clips(Utterances):
    """Audio that a program holds, for use wherever a list of audio is asked for.

    A recording is a path, the bytes of an audio file, or (samples, rate). Samples are floats in [−1, 1], or integers at
    their type's full scale; of two axes, the shorter is the channels.

    Args:
        recordings: One, a list of them, or a mapping from ids to them. Without a mapping, a path is its own id, and the
            others are "recording 1" and so on.
        channel: "a", "b" or "mix" for all recordings, or a list with one for each.

    Examples:
        >>> stereo = np.zeros((16000, 2), np.int16)
        >>> Clips(["known.wav", (stereo, 8000)], channel=[None, "b"]).ids.tolist()
        ['known.wav', 'recording 2']
    """

    def __init__(self, recordings: Audio, channel: Channels = None) -> None:
        clips = as_list(recordings)
        channels = _channels(channel, len(clips))
        keys = list(map(str, recordings)) if isinstance(recordings, Mapping) else None
        names = keys or [f"recording {k + 1}" for k in range(len(clips))]
        paths = [os.fspath(clip) if _is_path(clip) else name for clip, name in zip(clips, names, strict=True)]
        self._held = {name: clip for clip, name in zip(clips, names, strict=True) if not _is_path(clip)}
        shared = set(repeated(as_text(paths)))  # such as the two sides of a call
        ids = keys or [
            f"{path} ({side})" if side and path in shared else path for path, side in zip(paths, channels, strict=True)
        ]
        if twice := repeated(as_text(ids)) or shared & self._held.keys():
            raise InputError(f"{some(twice)} is given twice. Give each recording only once.")
        super().__init__(Facts(ids, path=paths, channel=channels))
        self._decoded: dict[audio.Source, Samples] = {}

    def read(self, row: int, part: tuple[float, float] | None = None) -> Samples:
        source = self.source(row)
        uncut = self._decoded.get(source._replace(stretches=""))
        if uncut is None and source.path not in self._held:
            return super().read(row, part)
        with about(source.path):
            uncut = uncut or _samples_of(self._held[source.path], source.channel)
            samples, rate = joined(cut([uncut], source.stretches))
        return samples[audio.Source("", "", *part or ()).span(len(samples), rate)], rate

    def read_blocks(self, row: int) -> Iterator[Samples]:
        source = self.source(row)
        in_memory = source._replace(stretches="") in self._decoded or source.path in self._held
        return iter([self.read(row)]) if in_memory else audio.read_blocks(source)

    def decoded(self) -> Self:
        """A copy that holds its samples, for work that reads them more than once."""
        clips = copy(self)
        uncut = self.with_facts(self.facts.without("stretches"))
        clips._decoded = {uncut.source(row): uncut.read(row) for row in range(len(self))}
        return clips

    def digest(self, row: int) -> str:
        """The SHA-256 of a file's bytes; for samples, that of the channel as little-endian float32."""
        path, channel, *_ = self.source(row)
        if path not in self._held:
            with reading(path):
                return sha256_of(path)
        clip = self._held[path]
        return hashlib.sha256(clip if _is_bytes(clip) else _samples_of(clip, channel)[0].astype("<f4").data).hexdigest()

    @property
    def fingerprint(self) -> str:
        rows = [row for row, path in enumerate(self.facts["path"]) if path in self._held]
        held = [(self.digest(row), self.read(row)[1]) for row in rows]
        return hashlib.sha256(f"{super().fingerprint}{held}".encode()).hexdigest()[:16]

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        facts = Facts.concat([part.facts for part in parts])
        clips = [cast(Clip, part._held.get(path, path)) for part in parts for path in part.facts["path"]]
        joined = cls(dict(zip(facts.ids, clips, strict=True)))
        return joined.with_facts(facts.assign(path=joined.facts["path"]))

    @classmethod
    def stored_name(cls) -> str:
        return Utterances.stored_name()

    def to_node(self) -> Node:
        refusal = "a list of audio holds paths only. Write the recordings to files first."
        return replace(super().to_node(), refusal=refusal if self._held else None)


def as_list(recordings: Audio) -> list[Clip]:
    if isinstance(recordings, Mapping):
        return list(recordings.values())
    if isinstance(recordings, Sequence) and not (_is_path(recordings) or _is_bytes(recordings)):
        has_rate = len(recordings) == 2 and any(isinstance(item, Real) for item in recordings)
        if not has_rate:
            return cast(list[Clip], list(recordings))
    return [cast(Clip, recordings)]


def _is_path(clip: object) -> TypeGuard[PathLike]:
    return isinstance(clip, str | os.PathLike)


def _is_bytes(clip: object) -> TypeGuard[bytes]:
    return isinstance(clip, bytes | bytearray | memoryview)


def _channels(channel: Channels, count: int) -> list[str]:
    given = list(channel) if isinstance(channel, list | tuple) else [channel] * count
    if len(given) != count:
        raise InputError(f"{len(given)} channels are named for {count} recordings. Name one for all, or one for each.")
    for own in given:
        if own not in (None, "") and str(own).lower() not in (*CHANNEL_INDEX, "mix"):
            raise InputError(f"{own!r} is no channel. The first is a, the second b, and their mean is mix.")
    return [str(own or "") for own in given]


def _samples_of(clip: object, channel: str) -> Samples:
    if _is_bytes(clip):
        return audio.decode(bytes(clip), channel)
    if not (isinstance(clip, Sequence) and len(clip) == 2 and isinstance(clip[1], Real) and clip[1] % 1 == 0):
        raise InputError("is neither a path, nor the bytes of an audio file, nor a pair of samples and their rate.")
    samples, rate = np.asarray(clip[0]), int(float(clip[1]))
    if samples.ndim not in (1, 2) or not samples.size or (samples.ndim == 2 and min(samples.shape) > _MOST_CHANNELS):
        raise InputError(f"has samples of shape {samples.shape}. Give (frames,) or (frames, channels).")
    samples = samples[:, None] if samples.ndim == 1 else samples.T if len(samples) < samples.shape[1] else samples
    limits.check_audio(len(samples), rate)
    return one_channel(_as_float(samples), channel), rate


def _as_float(samples: np.ndarray) -> np.ndarray:
    kind = samples.dtype
    if kind.kind == "i" and kind.itemsize <= 4:
        return np.multiply(samples, -1 / np.iinfo(kind).min, dtype=np.float32)
    if kind.kind != "f":  # unsigned ones may as well be µ-law, and 64-bit ones do not tell their scale
        raise InputError(f"has samples of type {kind}. Give floats in [−1, 1], int16 or int32.")
    if not np.isfinite(samples).all():
        raise InputError("holds NaN or infinite samples.")
    return samples.astype(np.float32, copy=False)
