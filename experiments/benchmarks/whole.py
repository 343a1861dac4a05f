"""Whole systems and large jobs, as commands."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import voxbayes as vb
from voxbayes.experiments.benchmarks.back import sample_vectors
from voxbayes.experiments.benchmarks.harness import Bench, Row

PARTITIONS = ["num_enroll_segs", "gender", "age_group"]


def system(bench: Bench) -> Iterator[Row]:
    """Train on libri-train and ocean-unlabeled, then score ocean-eval, from WAV; Kaldi by peers/kaldi_baseline.sh."""
    if bench.speech is None:
        return
    train, unlabeled, test = (bench.wav_list(name).name for name in ("libri-train", "ocean-unlabeled", "ocean-eval"))
    for name in ("key", "enrollment"):
        shutil.copyfile(bench.speech / f"ocean-eval.{name}.tsv", f"{name}.tsv")
    shutil.rmtree("system", ignore_errors=True)
    data = f"--train {train} --unlabeled {unlabeled} --eval {test} --key key.tsv --enroll enrollment.tsv"
    run = bench.command(f"run ivector -o system {data} --set ubm.components=512 --set ivector.rank=200", repeat=False)
    peers = dict[str, float | None]()
    outputs = {"EER": "system/scores.txt"}
    if bench.has_kaldi:
        Path("times.tsv").unlink(missing_ok=True)
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        for mode, *rest in (["train"], ["score", "ocean-eval"]):
            script = bench.speech.parent / "peers" / "kaldi_baseline.sh"
            subprocess.run(["bash", script, mode, bench.work, bench.speech, *rest], check=True, env=environment)
        peers["Kaldi"] = sum(float(line.split()[-1]) for line in Path("times.tsv").read_text().splitlines())
        outputs["Kaldi's"] = "ocean-eval.scores"
    key = vb.read_trials("key.tsv")
    errors = (
        f"{name} {vb.evaluate(vb.read_scores(path), key, by=PARTITIONS).headline.eer:.2%}"
        for name, path in outputs.items()
    )
    yield Row("Whole i-vector system from WAV", f"512 × rank 200, 9.6 hours; {', '.join(errors)}", None, run, peers)


def sre16(bench: Bench) -> Iterator[Row]:
    if bench.speech is None:
        return
    shutil.rmtree("sre16", ignore_errors=True)
    Path("speech").unlink(missing_ok=True)
    Path("speech").symlink_to(bench.speech)
    names = {"train": "libri-train", "unlabeled": "ocean-unlabeled", "eval": "ocean-eval", "key": "ocean-eval.key"}
    names |= {
        "enroll": "ocean-eval.enrollment",
        "dev": "ocean-dev",
        "dev-key": "ocean-dev.key",
        "dev-enroll": "ocean-dev.enrollment",
    }
    data = " ".join(f"--{option} speech/{name}.tsv" for option, name in names.items())
    yield Row(
        "The sre16 recipe from Opus", "10.6 hours", None, bench.command(f"run sre16 -o sre16 {data}", repeat=False)
    )


def growth(bench: Bench) -> Iterator[Row]:
    """The front end at one and at ten times the size: time should grow in line, and memory should not."""
    utterances = vb.read_utterances(bench.wav_list("libri-train")).take(slice(1500))
    for times in (1, 10):
        copies = [utterances.with_facts(utterances.facts.assign(id=utterances.ids + f"-{k}")) for k in range(times)]
        vb.Utterances.concat(copies).save("audio.h5")
        for stage, line in (
            ("train-ubm", "audio.h5 -o ubm.h5"),
            ("stats", "ubm.h5 audio.h5 -o stats.h5"),
            ("train-ivector", "stats.h5 -o extractor.h5 --set ivector.iterations=2"),
            ("embed", "extractor.h5 audio.h5 -o emb.h5"),
        ):
            yield Row(
                f"Growth: {stage}",
                f"{times * len(utterances):,} recordings",
                None,
                bench.command(f"{stage} {line}", repeat=False),
            )


def large(bench: Bench) -> Iterator[Row]:
    sample_vectors(1_100_000, 6_000, 256).save("train.h5")
    line = "train-backend train.h5 -o backend.h5 --set normalization.method=as --set normalization.cohort=speakers"
    yield Row("Self-tuning back end", "1,100,000 vectors of 256", None, bench.command(line, repeat=False))
    (data := sample_vectors(100_000, 1_000, 256, seed=1, noise=3)).save("test.h5")
    i = np.repeat(np.arange(len(data), dtype=np.int32), 500)
    j = (i + 1 + 37 * np.tile(np.arange(500, dtype=np.int32), len(data))) % len(data)
    speakers = data.facts.categories("speaker").codes
    vb.write_trials("key", vb.Trials(data.facts, data.facts, i, j, speakers[i] == speakers[j]))
    for stage, line in (
        ("Scoring with AS-norm", "score backend.h5 test.h5 --trials key -o scores"),
        ("All metrics", "eval scores --key key"),
    ):
        yield Row(stage, f"{len(i):,} trials, as text", None, bench.command(line, repeat=False))


def clustering(bench: Bench) -> Iterator[Row]:
    for count in (5_000, 200_000):
        (data := sample_vectors(count, count // 40, 256, noise=1.3)).take(
            np.random.default_rng(0).permutation(count)
        ).save("unlabeled.h5")
        run = bench.command("pseudo-label unlabeled.h5 -o labels.tsv", repeat=False)
        found = data.facts.without("speaker").join(vb.read_labels("labels.tsv"))["speaker"]
        nmi = normalized_mutual_info_score(data.facts["speaker"], found)
        outcome = f"{len(set(found)):,} of {count // 40:,} speakers found, NMI {nmi:.3f}"
        yield Row("Pseudo-labels", f"{count:,} vectors of 256; {outcome}", None, run)
    sample_vectors(20_000, 1_000, 256).save("train.h5")
    line = (
        "train-ladder train.h5 --unlabeled train.h5 -o ladder.h5 --set ladder.epochs=5 --set ladder.pseudo_labels=false"
    )
    yield Row(
        "Ladder network, five epochs", "20,000 vectors of 256, 1,000 speakers", None, bench.command(line, repeat=False)
    )
