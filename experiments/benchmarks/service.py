"""python -m voxbayes.experiments.benchmarks.service SPEECH [--weights FILE]: the timings of docs/pretrained.md.

The ready-made system, warm, beside its model: a plain ONNX Runtime session, with and without its filterbanks.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import typer

import voxbayes as vb
from voxbayes.compute import parallel
from voxbayes.compute.resources import current

_REPEATS = 25


def best(*works: Callable[[], object], clock: Callable[[], float], repeats: int = _REPEATS) -> np.ndarray:
    """Each one's least milliseconds. They take turns, so that a busy machine slows them alike."""

    def once(work: Callable[[], object]) -> float:
        start = clock()
        work()
        return 1000 * (clock() - start)

    return np.min([list(map(once, works)) for _ in range(repeats)], axis=0)


def crowd(real: vb.Embeddings, people: int) -> vb.Embeddings:
    """One vector each, a blend of real ones with their quality."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((people, len(real)), np.float32) @ real.vectors / np.sqrt(len(real))
    names = [f"person {number}" for number in range(people)]
    facts = real.facts.take(rng.integers(len(real), size=people)).assign(id=names, speaker=names)
    return vb.Embeddings(vectors, facts, extractor=real.extractor)


def main(speech: Path, weights: Path | None = None, people: int = 100_000, cpu_time: bool = False) -> None:
    system, listing = vb.pretrained(weights=weights), vb.read_utterances(speech / "libri-eval.tsv")
    extractor, clock = system.extractor, time.process_time if cpu_time else time.perf_counter
    assert isinstance(extractor, vb.OnnxExtractor)
    import onnxruntime  # after ours, which turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = current().jobs
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads would slow ours
    session = onnxruntime.InferenceSession(extractor.to_onnx(), options)

    # A threaded BLAS would spin after the filterbanks, and slow the model.
    filterbanks = parallel.serial_blas()(extractor.features.clone(vad=False).transform)
    name = session.get_inputs()[0].name

    def model(*clips: tuple[np.ndarray, int]) -> tuple[Callable[[], object], Callable[[], object]]:
        """From the samples, and from features that are ready."""
        ready = [filterbanks(*clip)[None] for clip in clips]
        return (
            lambda: [session.run(None, {name: filterbanks(*clip)[None]}) for clip in clips],
            lambda: [session.run(None, {name: frames}) for frames in ready],
        )

    def lasting(seconds: float) -> list[tuple[np.ndarray, int]]:
        return [listing.read(row) for row in np.argsort(np.abs(listing.facts["duration"] - seconds))[:2]]

    print("| Call | Ours | The model, from the samples | Its network alone |\n|---|---|---|---|")
    for seconds in (3, 8, 20):
        pair = lasting(seconds)
        ours, *theirs = best(partial(system.verify, *pair), *model(*pair), clock=clock)
        cells = " | ".join(f"{own:.0f} ms; {ours / own:.2f} times" for own in theirs)
        print(f"| `verify`, twice {seconds} s | {ours:.0f} ms | {cells} |")

    gallery, vectors = vb.Gallery(system), crowd(system.embed(listing.take(slice(0, None, 60))), people)
    enrolling = best(partial(gallery.add_all, vectors), clock=clock, repeats=1)[0]
    first = best(partial(gallery.identify, lasting(3)[0]), clock=clock, repeats=1)[0]
    for seconds in (3, 8, 20):
        clip = lasting(seconds)[0]
        ours, *theirs = best(partial(gallery.identify, clip), *model(clip), clock=clock)
        cells = " | ".join(f"{own:.0f} ms; {ours - own:.0f} more" for own in theirs)
        print(f"| `identify`, {seconds} s among {people:,} | {ours:.0f} ms | {cells} |")

    def change() -> None:
        gallery.replace("person 0", vectors.take([0]))
        gallery.identify(clip)

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "gallery.h5")
        works = change, partial(gallery.save, file), partial(vb.load, file)
        changed, saved, loaded = best(*works, clock=clock, repeats=1)
    print(
        f"\nMilliseconds: add_all {enrolling:.0f}, the first identify {first:.0f}, replace and then the last identify"
    )
    print(f"{changed:.0f}, save {saved:.0f}, load {loaded:.0f}.")


if __name__ == "__main__":
    typer.run(main)
