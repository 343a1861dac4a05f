"""The i-vector front end. Both sides have Kaldi's 60 features, the same models and the same recordings."""

from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import voxbayes as vb
from voxbayes.compute import parallel
from voxbayes.data.formats import kaldi, kaldi_models
from voxbayes.experiments.benchmarks.harness import Bench, Row, Run, kaldi_jobs, run_kaldi, timed, write_halves
from voxbayes.experiments.benchmarks.kaldi_recipe import ALIGN, KaldiRecipe, extractor_update
from voxbayes.experiments.benchmarks.peers import TorchIVectors
from voxbayes.frontend.ivector.extractor import batch_rows, batches
from voxbayes.frontend.ivector.variability import Accumulator, Posterior

_FEATURES = vb.Features.preset("kaldi-16k", cepstra=20)
_FRAMES = 600_000  # of speech, that are read; larger workloads repeat them
_SHORT, _LONG = 800, 6_000  # frames in an utterance, and in a call
_KALDI_DATA = "ark:feats.$half ark:post.$half"


def statistics_of_audio(bench: Bench) -> Iterator[Row]:
    """Kaldi has no program that gives statistics, so its side stops at the posteriors, and writes those."""
    audio = vb.read_utterances(bench.wav_list("libri-train")).take(slice(0, None, 3))
    vb.write_labels("some.tsv", audio.facts)
    write_halves("some.wav", list(audio.ids + " " + audio.facts["path"]))
    ubm = _ubm(bench, 512)
    ubm.transform(audio.take(slice(1)))  # compiles the kernels, if this is their first use
    _write_kaldi_ubm(ubm)
    features = KaldiRecipe(cepstra=20, dither=0).feature_script("some")
    peer = bench.kaldi(f"{features}{ALIGN} ubm scp:some.scp.$half ark:post.$half")
    command = bench.command("stats ubm512.h5 some.tsv -o stats.h5")
    hours = vb.load("stats.h5", vb.Stats).facts["duration"].sum() / 3600
    workload = f"512 components; {len(audio):,} WAV files, {hours:.1f} hours"
    yield Row("`stats`", workload, None, command, {"Kaldi": peer})


def statistics(bench: Bench) -> Iterator[Row]:
    """The same from stored features, at the size of NIST's systems."""
    _write_kaldi_ubm(ubm := _ubm(bench, 2048))
    for count, length in ((750, _SHORT), (300, _LONG)):
        _write_features(utterances := _utterances(bench, count, length))
        command = bench.command("stats ubm2048.h5 feats.ark -o stats.h5")
        peer = bench.kaldi(f"{ALIGN} ubm {_KALDI_DATA}")
        workload = f"2,048 components; features of {count} × {length // 100} s"
        call = timed(partial(ubm.transform, utterances), 1) if length == _SHORT else None
        yield Row("`stats`", workload, call, command, {"Kaldi": peer})


def variability(bench: Bench) -> Iterator[Row]:
    yield from _variability(bench, 512, 200, 1024, commands=True)
    yield from _variability(bench, 2048, 400, 256, commands=False)


def large_variability(bench: Bench) -> Iterator[Row]:
    for rank in (400, 600):
        yield from _variability(bench, 2048, rank, 2048, commands=True)


def variability_on_gpu(bench: Bench) -> Iterator[Row]:
    """Calls alone: with the statistics on the card already, and then with their way there from the host's memory."""
    for components, rank in ((512, 200), (2048, 400), (2048, 600)):
        stats = _ubm(bench, components).transform(_utterances(bench, 8192, _SHORT))
        extractor = _extractor(stats, rank)
        for place in ("card", "host"):
            ours = _our_seconds(extractor, stats, sent=place == "card")
            theirs = _torch_seconds(bench, extractor, stats, sent=place == "card")
            workload = f"{components:,} × rank {rank}; {len(stats):,} × {_SHORT // 100} s, on the {place}"
            for stage, own, torch in zip(("E-step", "Extraction"), ours, theirs, strict=True):
                yield Row(stage, workload, own, None, {"batched torch": torch})


def system_file(bench: Bench) -> str:
    """An uncalibrated i-vector system of 512 × rank 200."""
    if not Path("ivector-system.h5").exists():
        stats = _ubm(bench, 512).transform(_utterances(bench, 400, _SHORT))
        extractor = _extractor(stats, 200)
        backend = vb.Backend(scorer="kaldi-plda").fit(extractor.transform(stats), np.arange(len(stats)) // 4)
        vb.System(extractor, backend).save("ivector-system.h5")
    return "ivector-system.h5"


def _variability(bench: Bench, components: int, rank: int, count: int, *, commands: bool) -> Iterator[Row]:
    """Calls leave out preparing the model, on both sides. Our commands read statistics, and Kaldi's its posteriors."""
    utterances, ubm = _utterances(bench, count, _SHORT), _ubm(bench, components)
    stats = ubm.transform(utterances)
    extractor = _extractor(stats, rank)
    calls, torch = _our_seconds(extractor, stats), _torch_seconds(bench, extractor, stats)
    ours: list[Run | None] = [None, None]
    theirs: list[Run | None] = [None, None]
    if commands:
        stats.save("stats.h5")
        settings = f"--set ivector.rank={rank} --set ivector.iterations=1"
        ours[0] = bench.command(f"train-ivector stats.h5 -o extractor.h5 {settings}")
        ours[1] = bench.command("embed extractor.h5 stats.h5 -o vectors.ark")
        theirs = _kaldi_runs(bench, extractor, utterances)
    workload = f"{components:,} × rank {rank}; {count:,} × {_SHORT // 100} s"
    for k, stage in enumerate(("`train-ivector`, one iteration; the call is its E-step", "`embed` from statistics")):
        yield Row(stage, workload, calls[k], ours[k], {"Kaldi": theirs[k], "batched torch": torch[k]})


def _our_seconds(extractor: vb.IVectorExtractor, stats: vb.Stats, *, sent: bool = False) -> list[float]:
    """Of the E-step and of extraction. Statistics that are `sent` go to the device before the clock starts."""
    shape, ubm = extractor.loadings_.shape, vb.UBM.from_node(stats.ubm)  # type: ignore[arg-type]
    posterior, sums = Posterior(extractor.subspace, extractor.covariances_), Accumulator(*shape)
    sums.second[...] = sums.cross[...] = 0  # touches their pages, as torch does for its own

    read = partial(batches, stats, ubm, batch_rows(len(stats), shape))
    ready = list(read()) if sent else None

    def over_batches(accumulate: bool) -> None:
        for batch in ready or read():
            sums.add(posterior, batch) if accumulate else posterior.ivectors(batch)
        float(sums.prior_second[0])  # waits for a GPU

    with parallel.serial_blas():
        return [timed(partial(over_batches, accumulate)) for accumulate in (True, False)]


def _torch_seconds(
    bench: Bench, extractor: vb.IVectorExtractor, stats: vb.Stats, *, sent: bool = False
) -> list[float | None]:
    """The same, each by the faster of its two ways to solve."""
    if not (bench.peers and find_spec("torch")):
        return [None, None]
    zeroth, first = stats.read(slice(None))
    means, deviations = extractor.means_.astype(np.float32), np.sqrt(extractor.covariances_, dtype=np.float32)
    whitened = (first - zeroth[:, :, None] * means) / deviations
    peer = TorchIVectors(extractor.loadings_ / deviations[:, :, None])
    run = partial(peer.run, *(peer.put(part) if sent else part for part in (zeroth, whitened)))
    return [
        min(timed(partial(run, accumulate=accumulate, triangular=triangular)) for triangular in (False, True))
        for accumulate in (True, False)
    ]


def _kaldi_runs(bench: Bench, extractor: vb.IVectorExtractor, utterances: list[np.ndarray]) -> list[Run | None]:
    """One iteration of training, which like ours updates no variances; and extraction."""
    if not bench.has_kaldi:
        return [None, None]
    assert extractor.ubm_
    _write_features(utterances)
    _write_kaldi_ubm(extractor.ubm_)
    run_kaldi(f"{ALIGN} ubm {_KALDI_DATA}")
    # Kaldi spends one of its dimensions on the mean.
    parameters = extractor.ubm_.weights_, extractor.means_, extractor.loadings_[:, :, 1:], extractor.covariances_
    kaldi_models.write_extractor("ie", *parameters, binary=True)
    options = "--num-threads=1 --update-variances=false --compute-auxf=false"
    e_step = bench.kaldi(f"ivector-extractor-acc-stats {options} ie {_KALDI_DATA} sums.$half")
    m_step = bench.kaldi(extractor_update("next.ie"), halves=False)
    extraction = bench.kaldi(f"ivector-extract --compute-objf-change=false ie {_KALDI_DATA} ark:vectors.$half")
    assert e_step and m_step
    return [Run(e_step.seconds + m_step.seconds), extraction]


@cache
def _frames(listing: Path) -> np.ndarray:
    """(frames, 60) from every third recording."""
    audio = vb.read_utterances(listing).take(slice(0, None, 3))
    return np.concatenate(parallel.run(lambda row: _FEATURES.transform(*audio.read(row)), range(len(audio))))[:_FRAMES]


def _utterances(bench: Bench, count: int, length: int) -> list[np.ndarray]:
    frames = _frames(bench.wav_list("libri-train"))
    return [frames[start : start + length] for start in np.arange(count) * length % (len(frames) - length + 1)]


def _ubm(bench: Bench, components: int) -> vb.UBM:
    """Trained once, and kept in the working folder."""
    if not (path := Path(f"ubm{components}.h5")).exists():
        ubm = vb.UBM(
            components, iterations=2, frames_per_component=300, features=_FEATURES, aligning_features=_FEATURES.dim
        )
        ubm.fit(_frames(bench.wav_list("libri-train"))).save(path)
    return vb.UBM.load(path)


def _extractor(stats: vb.Stats, rank: int) -> vb.IVectorExtractor:
    """With random loadings, which are as fast as any."""
    extractor = vb.IVectorExtractor(rank)
    extractor.ubm_ = ubm = vb.UBM.from_node(stats.ubm)  # type: ignore[arg-type]
    loadings = np.random.default_rng(0).standard_normal((*ubm.means_.shape, rank), np.float32)
    extractor.loadings_ = loadings * np.sqrt(0.1 * ubm.covariances_ / rank, dtype=np.float32)[:, :, None]
    extractor.means_, extractor.covariances_ = ubm.means_, ubm.covariances_
    return extractor


def _write_features(utterances: list[np.ndarray]) -> None:
    entries = [(f"u{row:05d}", frames) for row, frames in enumerate(utterances)]
    kaldi.write_archive("feats.ark", entries)
    for half in range(kaldi_jobs()):
        kaldi.write_archive(f"feats.{half}", entries[half :: kaldi_jobs()])


def _write_kaldi_ubm(ubm: vb.UBM) -> None:
    kaldi_models.write_gmm("ubm", *ubm.aligning_mixture, binary=True)
