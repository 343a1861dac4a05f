"""Decoding audio: libsndfile where it is sure to read the whole recording, and FFmpeg for all else."""

import io
import mimetypes
import os
import subprocess
import threading
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from voxbayes.core.files import PathLike, reading, replacing
from voxbayes.data.audio import ffmpeg, libsndfile
from voxbayes.data.audio.source import CUT_SHORT, Blocks, Source, joined, one_channel, one_channel_of
from voxbayes.data.stretches import cut
from voxbayes.errors import InputError

# Threads that want segments of one recording wait for a single decoding of it.
_decoding = [threading.Lock() for _ in range(64)]


def read(source: Source, *, run_commands: bool = False) -> tuple[np.ndarray, int]:
    """One channel of a recording or of a part of it, as float32 in [−1, 1], and the sample rate."""
    return joined(read_blocks(source, run_commands=run_commands))


def read_blocks(source: Source, *, run_commands: bool = False) -> Blocks:
    """What `read` gives, in consecutive blocks, so that a long file need not fit in memory. A fault may come last."""
    with reading(source.path) as path:
        yield from cut(one_channel_of(_blocks(path, source, run_commands), source.channel), source.stretches)


def _blocks(path: Path, source: Source, run_commands: bool) -> Blocks:
    is_command = source.path.endswith("|")
    if is_command and not run_commands:
        raise refuse_command(source.path)
    if is_command or source.offset is not None:
        yield _cut_from_whole(source)
        return
    with path.open("rb", buffering=0) as file:
        if (yield from libsndfile.blocks(file, source)):
            return
    if not source.is_whole:
        yield _cut_from_whole(source)
        return
    with path.open("rb") as file:
        yield from ffmpeg.blocks(file)


def decode(content: bytes, channel: str = "") -> tuple[np.ndarray, int]:
    """Like `read`, for the bytes of an audio file."""
    samples, rate = _decode_bytes(content, Source(""))
    return one_channel(samples, channel), rate


def write(path: PathLike, samples: np.ndarray, rate: int) -> None:
    """A 16-bit WAV file."""
    import soundfile

    with replacing(path) as temporary:
        soundfile.write(temporary, samples, rate, "PCM_16", format="WAV")


def holds_audio(path: PathLike) -> bool:
    """Whether a file with an unfamiliar extension is a recording, or a video with sound."""
    kind = mimetypes.guess_type(Path(path).name)[0] or ""
    may_be_mpeg_ts = Path(path).suffix.lower() == ".ts"  # which some systems list as a kind of text
    if (kind.startswith(("text/", "image/", "application/json")) and not may_be_mpeg_ts) or not Path(path).is_file():
        return False
    try:
        with Path(path).open("rb", buffering=0) as file:
            with libsndfile.opened(file) as sound:
                # It would take any MATLAB matrix or HTK feature file for samples.
                if sound is not None and sound.format not in ("MP3", "MAT4", "MAT5", "HTK"):
                    return True
            return ffmpeg.starts_well(file)
    except OSError:
        return False


def sample_rate(path: PathLike) -> int:
    """From the header alone."""
    with reading(path) as source, source.open("rb", buffering=0) as file:
        with libsndfile.opened(file) as sound:
            if sound is not None:
                return sound.samplerate
        with ffmpeg.opened(file) as stream:
            return stream.codec_context.rate


def is_pcm16_wav(path: PathLike) -> bool:
    """Whether Kaldi reads the file without a command."""
    with reading(path) as source, source.open("rb", buffering=0) as file, libsndfile.opened(file) as sound:
        return sound is not None and sound.format in ("WAV", "WAVEX") and sound.subtype == "PCM_16"


def refuse_command(command: str) -> InputError:
    return InputError(
        f"{command!r} is a shell command, and those are not run unasked. "
        "If you trust this list, pass `run_commands=True` to run it."
    )


def command_output(command: str) -> bytes:
    """What a Kaldi-style `command |` prints. Callers make sure that the user asked for this."""
    result = subprocess.run(command.removesuffix("|"), shell=True, capture_output=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        complaint = result.stderr.decode(errors="replace")[-300:].strip()
        raise InputError(f"failed with status {result.returncode}: {complaint}")
    return result.stdout


def _cut_from_whole(source: Source) -> tuple[np.ndarray, int]:
    """A part of a recording that can only be decoded whole. Its neighbours in the list reuse the decoding."""
    if source.is_whole:
        return _decode_whole(source.path, source.offset)
    files = source.path.split() if source.path.endswith("|") else [source.path]  # a command's words name its inputs
    states = tuple((os.path.realpath(name), Path(name).stat().st_mtime_ns) for name in files if os.path.isfile(name))  # noqa: PTH113 - Path.is_file raises on a long word
    with _decoding[hash(source.path) % len(_decoding)]:
        samples, rate = _decode_once(source.path, source.offset, states)
    return samples[source.span(len(samples), rate)].copy(), rate


@lru_cache(maxsize=4)
def _decode_once(path: str, offset: int | None, states: tuple[tuple[str, int], ...]) -> tuple[np.ndarray, int]:
    """`states` only serves to outdate the cache when a file changes."""
    return _decode_whole(path, offset)


def _decode_whole(path: str, offset: int | None) -> tuple[np.ndarray, int]:
    if path.endswith("|"):
        return _decode_bytes(command_output(path), Source(path))
    with Path(path).open("rb") as file:
        return ffmpeg.read(file) if offset is None else _decode_bytes(_archived_wav(file, offset), Source(path))


def _decode_bytes(content: bytes, source: Source) -> tuple[np.ndarray, int]:
    return joined(list(libsndfile.blocks(io.BytesIO(content), source)) or ffmpeg.blocks(io.BytesIO(content)))


def _archived_wav(archive: BinaryIO, offset: int) -> bytes:
    """A WAV file is "RIFF", the count of the bytes that follow, and those bytes."""
    size = archive.seek(0, io.SEEK_END)
    archive.seek(offset)
    head = archive.read(8)
    if not head.startswith(b"RIFF"):
        raise InputError(f"no WAV file starts at byte {offset:,}. If the archive was rewritten, make its list again.")
    count = int.from_bytes(head[4:], "little")
    if offset + 8 + count > size:
        raise InputError(CUT_SHORT)
    return head + archive.read(count)
