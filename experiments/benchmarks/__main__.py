"""python -m voxbayes.experiments.benchmarks [STAGE...]: print the tables of docs/performance.md."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import voxbayes as vb
from voxbayes.core.checks import check_choice
from voxbayes.experiments.benchmarks import back, commands, front, neural, tools, whole
from voxbayes.experiments.benchmarks.harness import COLUMNS, Bench, counts_processor_time

_MAIN = [commands.score, front.statistics_of_audio, front.statistics, front.variability]
_MAIN += [commands.pretrained, commands.verify, commands.long_recording]
_ON_GPU = [front.variability_on_gpu, front.statistics, back.normalization, neural.embedding, neural.neural_training]
_OTHERS = [
    *(
        front.large_variability,
        whole.system,
        whole.system_alike,
        commands.ten_hours,
        back.training,
        back.metrics,
        back.calibration,
    ),
    *(tools.scorers, tools.tools, whole.sre16, whole.growth, whole.large, whole.clustering),
]
STAGES = {stage.__name__: stage for stage in (*_MAIN, *_ON_GPU, *_OTHERS)}


def main(
    stages: Annotated[
        list[str] | None, typer.Argument(help=f"By default, those of the main table. Any of: {', '.join(STAGES)}.")
    ] = None,
    speech: Annotated[
        Path | None, typer.Option(help="The folder of real speech; without it, voices are simulated.")
    ] = None,
    campplus: Annotated[Path | None, typer.Option(help="CAM++ in ONNX, with sherpa-onnx's metadata.")] = None,
    work: Annotated[Path | None, typer.Option(help="Keep the inputs here between runs.")] = None,
    device: Annotated[str, typer.Option(help="cpu, or cuda for the stages that run on a GPU.")] = "cpu",
    peers: Annotated[bool, typer.Option(help="Also time Kaldi (from PATH) and the other peers.")] = True,
) -> None:
    """On the CPU, both sides get two cores and the wall clock; or, if only one core is allowed, processor time."""
    for name in stages or ():
        check_choice("stage", name, STAGES)
    chosen = [STAGES[name] for name in stages] if stages else _MAIN if device == "cpu" else _ON_GPU
    if device == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            (work or Path(scratch)).resolve(), speech and speech.resolve(), peers, campplus and campplus.resolve()
        )
        bench.work.mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(bench.work), vb.using(device, cores := len(os.sched_getaffinity(0))):
            print("Processor time on one core.\n" if counts_processor_time() else f"Wall clock on {cores} cores.\n")
            print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
            for stage in chosen:
                for row in stage(bench):
                    print(f"| {' | '.join(row.cells())} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
