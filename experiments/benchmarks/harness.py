"""Timing a stage beside its peers: a command against their command, and a call against their call."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import voxbayes as vb
from voxbayes.compute import parallel
from voxbayes.compute.resources import current
from voxbayes.data import audio
from voxbayes.experiments.simulation import simulate_corpus

_PEAK_MEMORY = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
from voxbayes.cli import main
main()
"""
_ON_DEVICE = "run", "stats", "embed", "score", "train-ubm", "train-ivector", "train-backend", "train-neural"
_COMMAND_BUDGET = 2.0  # seconds for repeats, ours and the peers' alike
COLUMNS = "Stage", "Workload", "Command", "Against the peer's command", "Call", "Against the peer's call"


@dataclass(frozen=True)
class Run:
    """A process from its start to its end, with its files; and its peak memory, if that was measured."""

    seconds: float
    megabytes: float | None = None


@dataclass(frozen=True)
class Row:
    """Our warm call's seconds and our command. A peer's `Run` is set against the command, its seconds against the call.

    The peer "GEMM" is the time that the call's arithmetic would take at the rate of a large matrix product.
    """

    stage: str
    workload: str
    api: float | None
    command: Run | None = None
    peers: Mapping[str, object] = field(default_factory=dict)

    def cells(self) -> list[str]:
        """One for each of COLUMNS."""
        command, commands, calls = "", [], []
        if self.command:
            command = f"{self.command.seconds:.3g} s, {self.command.megabytes:,.0f} MB"
        for name, peer in self.peers.items():
            if isinstance(peer, Run) and self.command:
                commands.append(f"**{peer.seconds / self.command.seconds:.1f} ×** {name} ({peer.seconds:.3g} s)")
            elif isinstance(peer, float) and self.api and name == "GEMM":
                calls.append(f"{peer / self.api:.0%} of the GEMM rate")
            elif isinstance(peer, float) and self.api:
                calls.append(f"**{peer / self.api:.1f} ×** {name} ({peer:.3g} s)")
        call = f"{self.api:.3g} s" if self.api else ""
        return [self.stage, self.workload, command, "; ".join(commands), call, "; ".join(calls)]


def counts_processor_time() -> bool:
    """On one core, processor time is the wall clock less waiting, and does not depend on what else runs there."""
    return len(os.sched_getaffinity(0)) == 1 and current().device.name == "cpu"


def now() -> float:
    """Seconds by the wall clock; or, on one core, the processor time of this process and its finished children."""
    if not counts_processor_time():
        return time.perf_counter()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work: Callable[[], object], budget: float = 2.0, prepare: Callable[[], object] = lambda: None) -> float:
    """The best of a warm-up and as many more runs as fit the budget: at least one, unless the first was long."""
    seconds: list[float] = []
    while not seconds or (len(seconds) < 7 and sum(seconds) < (budget if len(seconds) > 1 else 3 * budget)):
        prepare()
        start = now()
        work()
        seconds.append(now() - start)
    return min(seconds)


def kaldi_jobs() -> int:
    """Kaldi's programs are fastest as one single-threaded job for each core. The benchmarks use two cores, or one."""
    return min(2, current().jobs)


def run_kaldi(script: str, *, halves: bool = True) -> None:
    """A bash script; with `halves`, once for each of the `kaldi_jobs`, side by side, with its number in $half."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "LC_ALL": "C"}
    with Path("kaldi.log").open("w") as log:
        jobs = [
            subprocess.Popen(
                ["bash", "-o", "pipefail", "-ec", script], stdout=log, stderr=log, env=environment | {"half": str(half)}
            )
            for half in range(kaldi_jobs() if halves else 1)
        ]
        failures = [job.wait() for job in jobs]
    if any(failures):
        raise RuntimeError(f"{script} failed:\n{Path('kaldi.log').read_text(errors='replace')[-2000:]}")


def write_halves(name: str, lines: Sequence[str]) -> None:
    """Share the lines between the files `name`.$half."""
    for half, share in enumerate(np.array_split(np.array(lines, object), kaldi_jobs())):
        Path(f"{name}.{half}").write_text("".join(f"{line}\n" for line in share))


@dataclass
class Bench:
    """Where the inputs are, and what to run. All relative paths are under `work`, the working directory."""

    work: Path
    speech: Path | None
    peers: bool = True
    campplus: Path | None = None  # the pretrained model's ONNX file

    @cached_property
    def gemm_rate(self) -> float:
        """Float32 operations per second, with the BLAS library's own threads."""
        device = current().device
        matrix = device.put(np.random.default_rng(0).random((4096, 4096)))
        return 2 * 4096**3 / timed(lambda: device.to_host((matrix @ matrix)[:1, :1]))

    def command(self, line: str, *, repeat: bool = True, **environment: str) -> Run:
        """A voxbayes command in a new process, with these variables set. Its words are split at spaces."""
        words, peaks = line.split(), []
        if words[0] in _ON_DEVICE:
            words += ["--device", current().device.name]

        def run() -> None:
            program = [sys.executable, "-c", _PEAK_MEMORY, *words]
            result = subprocess.run(program, capture_output=True, text=True, env=os.environ | environment)
            if result.returncode:
                raise RuntimeError(f"voxbayes {line} failed:\n{result.stderr}")
            peaks.append(int(result.stderr.split()[-1]) / 1024)

        def remove_output() -> None:
            """Freeing an earlier run's large file is no part of the work."""
            if "-o" in words and (output := Path(words[words.index("-o") + 1])).is_file():
                output.unlink()

        return Run(timed(run, _COMMAND_BUDGET if repeat else 0, remove_output), max(peaks))

    def kaldi(self, script: str, *, halves: bool = True) -> Run | None:
        """What `run_kaldi` takes for the script; None without Kaldi."""
        return Run(timed(lambda: run_kaldi(script, halves=halves), _COMMAND_BUDGET)) if self.has_kaldi else None

    @property
    def has_kaldi(self) -> bool:
        return self.peers and bool(shutil.which("ivector-extract"))

    def peer(self, work: Callable[[], object]) -> float | None:
        """Seconds for a peer in Python; None if it is not installed."""
        try:
            return timed(work) if self.peers else None
        except ImportError:
            return None

    def wav_list(self, name: str) -> Path:
        """A list of WAV copies of one of the speech sets; or, without those, of simulated voices."""
        if not (listing := self.work / f"{name}.tsv").exists():
            if self.speech is None:
                utterances = simulate_corpus(self.work / "wav" / name, 300, seconds=8)
            else:
                source = vb.read_utterances(self.speech / f"{name}.tsv")
                utterances = vb.Utterances(
                    source.facts.assign(path=parallel.run(partial(self._wav, source), range(len(source))))
                )
            vb.write_labels(listing, utterances.facts)
        return listing

    def _wav(self, source: vb.Utterances, row: int) -> str:
        if audio.is_pcm16_wav(source.facts["path"][row]):
            return source.facts["path"][row]
        path = self.work / "wav" / f"{source.ids[row]}.wav"
        if not path.exists():
            audio.write(path, *source.read(row))
        return str(path)
