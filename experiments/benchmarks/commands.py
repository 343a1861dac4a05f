"""The commands that users run most: scoring a list, embedding with a pretrained model, and verifying."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import soundfile

import voxbayes as vb
from voxbayes.experiments.benchmarks import front, sherpa
from voxbayes.experiments.benchmarks.back import sample_vectors
from voxbayes.experiments.benchmarks.harness import Bench, Row, Run, timed, write_halves


def score(bench: Bench) -> Iterator[Row]:
    """Both sides read the same archive, list and PLDA model, and write text. Trials are in order of their models."""
    backend = vb.Backend([], vb.KaldiPLDA()).fit(sample_vectors(5_000, 500, 200))
    backend.save("plda.h5")
    vb.export(backend, "kaldi", "kaldi")

    def call() -> None:
        scores = vb.load("plda.h5", vb.Backend).score(vb.read_embeddings("test.ark"), vb.read_trials("trials"))
        vb.write_scores("scores", scores)

    for count, vectors in ((200_000, 5_000), (2_000_000, 20_000)):
        vb.write_embeddings("test.ark", data := sample_vectors(vectors, vectors // 20, 200, seed=1))
        pairs = np.sort(np.random.default_rng(0).choice(vectors**2, count, replace=False))
        vb.write_trials("trials", vb.Trials(data.facts, data.facts, *np.divmod(pairs, vectors)))
        write_halves("trials", Path("trials").read_text().splitlines())
        command = bench.command("score plda.h5 test.ark --trials trials -o scores")
        peer = bench.kaldi("ivector-plda-scoring kaldi/plda ark:test.ark ark:test.ark trials.$half theirs.$half")
        yield Row("`score`", f"{count:,} trials of {vectors:,} vectors", timed(call, 0.5), command, {"Kaldi": peer})


def pretrained(bench: Bench) -> Iterator[Row]:
    """CAM++ from WAV files, on ONNX Runtime for both. Only voxbayes also finds the speech and measures its quality."""
    if bench.campplus is None:
        return
    audio = vb.read_utterances(bench.wav_list("libri-train")).take(slice(0, None, 60))
    vb.write_labels("some.tsv", audio.facts)
    model, paths = vb.load(bench.campplus, vb.OnnxExtractor), list(audio.facts["path"])
    peers: dict[str, object] = {"sherpa-onnx": _sherpa_command(bench, paths)}
    if peers["sherpa-onnx"]:
        peers["sherpa-onnx's call"] = timed(partial(sherpa.embedder(str(bench.campplus)), paths))
    workload = f"{len(audio)} recordings, {sum(soundfile.info(path).duration for path in paths):.0f} s"
    command = bench.command(f"embed {_linked(bench.campplus)} some.tsv -o some.h5")
    yield Row("`embed` with CAM++", workload, timed(partial(model.transform, audio)), command, peers)


def verify(bench: Bench) -> Iterator[Row]:
    """First use is with an empty cache of compiled kernels."""
    paths = list(vb.read_utterances(bench.wav_list("libri-train")).facts["path"][[0, 99]])
    files = " ".join(_linked(Path(path)) for path in paths)
    workload = f"two recordings, {sum(soundfile.info(path).duration for path in paths):.0f} s"
    systems: dict[str, tuple[str, Run | None]] = {"i-vectors": (front.system_file(bench), None)}
    if bench.campplus:
        systems["CAM++"] = _linked(bench.campplus), _sherpa_command(bench, paths)
    for name, (system, peer) in systems.items():
        line = f"verify {system} {files}"
        yield Row(f"`verify` with {name}", workload, None, bench.command(line), {"sherpa-onnx": peer})
        with tempfile.TemporaryDirectory() as empty:
            first = bench.command(line, repeat=False, NUMBA_CACHE_DIR=empty)
        yield Row(f"`verify` with {name}", "the same, on first use", None, first)


def long_recording(bench: Bench, lengths: Sequence[float] = (0.5, 2)) -> Iterator[Row]:
    """Memory should not grow with the hours of one recording."""
    audio = vb.read_utterances(bench.wav_list("libri-train"))
    speech = np.concatenate([audio.read(row)[0] for row in range(0, len(audio), len(audio) // 30)])
    six_minutes = np.resize(np.round(speech * 32767).astype(np.int16), 360 * 16000)
    for hours in lengths:
        with soundfile.SoundFile("long.wav", "w", 16000, 1, "PCM_16") as file:
            for _ in range(round(10 * hours)):
                file.write(six_minutes)
        run = bench.command(f"embed {front.system_file(bench)} long.wav -o long.h5", repeat=False)
        yield Row("`embed` with i-vectors", f"one recording of {hours:g} hours", None, run)
    Path("long.wav").unlink()


def ten_hours(bench: Bench) -> Iterator[Row]:
    yield from long_recording(bench, [10])


def _sherpa_command(bench: Bench, paths: Sequence[str]) -> Run | None:
    if not (bench.peers and find_spec("sherpa_onnx")):
        return None
    line = [sys.executable, "-P", sherpa.__file__, str(bench.campplus), "theirs.npy", *paths]
    return Run(timed(partial(subprocess.run, line, check=True)))


def _linked(path: Path) -> str:
    """A name for the file in the working folder, which holds no spaces."""
    link = Path(path.name.replace(" ", "_"))
    if not link.exists():
        link.symlink_to(path)
    return str(link)
