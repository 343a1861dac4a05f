"""Writing a list of audio as a Kaldi data directory."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from voxbayes.core.files import first_bytes, write_text
from voxbayes.data import audio
from voxbayes.data.audio.source import CHANNEL_INDEX
from voxbayes.data.utterances import Utterances
from voxbayes.errors import InputError, some

# The files that describe a data directory's recordings, and so must all come from one list.
DATA_FILES = ("wav.scp", "segments", "utt2spk", "spk2utt", "utt2dur", "reco2dur", "spk2gender", "feats.scp", "vad.scp")


def write_data_directory(folder: Path, utterances: Utterances) -> None:
    """wav.scp, utt2spk and spk2utt; also segments and utt2dur where the list has times and durations."""
    facts, ids = utterances.facts, utterances.ids.tolist()
    speakers = [speaker or name for speaker, name in zip(facts.columns.get("speaker", ids), ids, strict=True)]
    if spaced := [name for name in dict.fromkeys([*ids, *speakers]) if len(name.split()) != 1]:
        raise InputError(f"Kaldi's names cannot hold spaces, as {some(spaced)} do. Rename them.")
    if facts.known("stretches").any():
        raise InputError("a row joins several stretches of a recording, which Kaldi's segments cannot. List each one.")

    def write(name: str, pairs: Iterable[tuple[str, object]]) -> None:
        in_byte_order = sorted(pairs, key=lambda pair: pair[0].encode())
        write_text(folder / name, "".join(f"{key} {value}\n" for key, value in in_byte_order))

    sources = [utterances.source(row) for row in range(len(ids))]
    entry_of = cache(_entry)
    entries = [entry_of(source.path, source.channel.lower(), source.offset) for source in sources]
    if "start" in facts or "end" in facts:
        recordings = {entry: f"recording{number:07d}" for number, entry in enumerate(dict.fromkeys(entries))}
        times = (
            f"{recordings[entry]} {source.start} {-1 if source.end is None else source.end}"
            for entry, source in zip(entries, sources, strict=True)
        )
        write("segments", zip(ids, times, strict=True))
        write("wav.scp", ((name, entry) for entry, name in recordings.items()))
    else:
        write("wav.scp", zip(ids, entries, strict=True))
    members = defaultdict(list)
    for name, speaker in sorted(zip(ids, speakers, strict=True)):
        members[speaker].append(name)
    write("utt2spk", zip(ids, speakers, strict=True))
    write("spk2utt", ((speaker, " ".join(names)) for speaker, names in members.items()))
    if facts.known("duration").all():
        write("utt2dur", zip(ids, facts["duration"], strict=True))


def _is_plain_wav(path: str) -> bool:
    """A file that is not here to be looked at goes by its name."""
    return audio.is_pcm16_wav(path) if Path(path).is_file() else path.lower().endswith(".wav")


def _is_16_bit_flac(path: str) -> bool:
    """The depth, less one, is the five bits that end at bit 172."""
    head = first_bytes(path, 22) if Path(path).is_file() else b""
    return head.startswith(b"fLaC") and (int.from_bytes(head[20:22]) >> 4) % 32 == 15


def _entry(path: str, channel: str, offset: int | None) -> str:
    """Kaldi reads only 16-bit WAV by itself, so other files get a command that decodes them."""
    index = CHANNEL_INDEX.get(channel)
    suffix = Path(path).suffix.lower()
    if "\n" in path or "\r" in path:
        raise InputError(f"the path {path!r} holds a line break, which wav.scp cannot.")
    takes_as_it_is = index is None and channel != "mix"
    if path.endswith("|") and takes_as_it_is:
        return path
    if offset is not None and takes_as_it_is:
        return f"{path}:{offset}"
    pick = ["-ac", "1"] if index is None else ["-af", f"pan=mono|c0=c{index}"]

    def decoding(source: str) -> str:
        return shlex.join(["ffmpeg", "-v", "error", "-i", source, *pick, "-c:a", "pcm_s16le", "-f", "wav", "-"]) + " |"

    if path.endswith("|"):
        return f"{path} {decoding('-')}"
    if offset is not None:
        return f"{shlex.join(['wav-copy', f'{path}:{offset}', '-'])} | {decoding('-')}"
    if takes_as_it_is and _is_plain_wav(path):
        return path
    if suffix == ".sph" and channel != "mix":
        return shlex.join(["sph2pipe", "-f", "wav", "-p", "-c", str((index or 0) + 1), path]) + " |"
    if not channel and _is_16_bit_flac(path):
        return shlex.join(["flac", "-c", "-d", "-s", path]) + " |"
    return decoding(path)
