"""The back end's stages, on sampled vectors."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import voxbayes as vb
from voxbayes.data.formats.table_writer import write_table
from voxbayes.data.ids import Categories, as_text
from voxbayes.experiments.benchmarks.harness import Bench, Row, timed
from voxbayes.experiments.benchmarks.peers import llreval_metrics, sorted_cohort_statistics


def sample_vectors(count: int, speakers: int, dim: int, seed: int = 0, noise: float = 1.5) -> vb.Embeddings:
    rng = np.random.default_rng(seed)
    owner = np.sort(
        np.arange(count) % speakers
        if count < 3 * speakers
        else np.r_[np.arange(speakers), rng.integers(speakers, size=count - speakers)]
    )
    vectors = rng.standard_normal((count, dim), dtype=np.float32)
    vectors *= noise * np.geomspace(1.4, 0.5, dim, dtype=np.float32)
    voices = rng.standard_normal((speakers, dim), dtype=np.float32) * np.geomspace(0.3, 1.2, dim, dtype=np.float32)
    for start in range(0, count, 1 << 16):
        vectors[start : start + (1 << 16)] += voices[owner[start : start + (1 << 16)]]
    ids = [f"id{seed}{speaker:05d}-{row:08d}" for row, speaker in enumerate(owner)]
    return vb.Embeddings(vectors, ids, speaker=[name[:8] for name in ids])


def sample_key(data: vb.Embeddings, count: int) -> vb.Trials:
    return vb.draw_trials(data.facts.without("session"), targets=count // 100, nontargets=count - count // 100)


def training(bench: Bench) -> Iterator[Row]:
    for count, speakers in ((5_000, 300), (200_000, 6_000)):
        (data := sample_vectors(count, speakers, 200)).save("train.h5")
        vb.write_embeddings("train.ark", data)
        groups = np.split(data.ids, np.flatnonzero(np.diff(data.facts.categories("speaker").codes)) + 1)
        Path("spk2utt").write_text("".join(f"{ids[0][:8]} {' '.join(ids)}\n" for ids in groups))
        peers = {"Kaldi": bench.kaldi("ivector-compute-plda ark:spk2utt ark:train.ark plda", halves=False)}
        fixed = "--set backend.transforms=none --scorer"
        for stage, backend, options in (
            (
                "Joint Bayesian training, fixed settings",
                vb.Backend([], vb.JointBayesian(0, 0)),
                f"{fixed} jb --set scorer.within_shrinkage=0 --set scorer.between_shrinkage=0",
            ),
            ("PLDA training, Kaldi's ten iterations", vb.Backend([], vb.KaldiPLDA()), f"{fixed} kaldi-plda"),
            ("Self-tuning back end", vb.Backend(), ""),
        ):
            command = bench.command(f"train-backend train.h5 -o backend.h5 {options}")
            yield Row(
                stage,
                f"{count:,} vectors of 200, {speakers:,} speakers",
                timed(partial(backend.fit, data)),
                command,
                peers,
            )
    for dim in (128, 1024, 4096):
        (data := sample_vectors(240, 30, dim)).save("train.h5")
        command = bench.command("train-backend train.h5 -o backend.h5")
        yield Row("Self-tuning back end", f"240 vectors of {dim:,}", timed(partial(vb.Backend().fit, data)), command)
    data = sample_vectors(1000, 200, 200)
    pair, trial = data.take(slice(2)), vb.Trials.from_ids(data.ids[:1], data.ids[1:2])
    yield Row("One trial", "200 dimensions", timed(partial(vb.Backend().fit(data).score, pair, trial)))


def normalization(bench: Bench) -> Iterator[Row]:
    for count, members in ((3_000, 1_000), (20_000, 6_000)):
        data = sample_vectors(count, count, 256)
        cohort = sample_vectors(members, members, 256, seed=1)
        scorer = vb.Cosine()
        model = vb.Normalization("as", top=300).fit(cohort)
        nobody = np.empty(0, int)

        def statistics(
            data: vb.Embeddings = data, cohort: vb.Embeddings = cohort, model: vb.Normalization = model
        ) -> None:
            model.statistics(scorer, scorer.prepare(data), scorer.prepare(cohort), nobody, nobody)  # noqa: B023

        peers = {"plain NumPy": bench.peer(partial(sorted_cohort_statistics, data.vectors, cohort.vectors, 300))}
        peers["GEMM"] = 2 * 256 * count * members / bench.gemm_rate
        yield Row(
            "AS-norm statistics",
            f"{count:,} vectors of 256, cohort {members:,}, top 300",
            timed(statistics),
            None,
            peers,
        )


def metrics(bench: Bench) -> Iterator[Row]:
    yield Row("voxbayes --help", "-", None, bench.command("--help"))
    for count in (20_000, 10_000_000):
        rng, side = np.random.default_rng(0), int(count**0.5) + 1
        labels = rng.random(count) < 0.05
        names = vb.Facts([f"recording{k:05d}" for k in range(side)])
        rows = np.arange(count)
        key = vb.Trials(names, names, rows // side, rows % side, labels)
        scores = vb.Scores(key, 3 * (rng.standard_normal(count) + 3 * labels - 1.5))
        vb.write_trials("key", key)
        vb.write_scores("scores", vb.Scores(key, scores.values.astype(np.float32)))
        write_table(
            "labelled",
            [scores.values.astype(np.float32), Categories(labels.view(np.int8), as_text(["nontarget", "target"]))],
            delimiter=" ",
        )
        peers = {
            "llreval": bench.peer(partial(llreval_metrics, scores.values, labels)),
            "Kaldi, EER only from text": bench.kaldi("compute-eer labelled", halves=False),
        }
        yield Row(
            "All metrics",
            f"{count:,} scores",
            timed(partial(vb.evaluate, scores.values, labels)),
            bench.command("eval scores --key key"),
            peers,
        )


def calibration(bench: Bench) -> Iterator[Row]:
    for count in (50_000, 2_000_000):
        data = sample_vectors(count // 100, count // 2000, 64, noise=2.5)
        key = sample_key(data, count)
        (scores := vb.Backend(scorer=vb.Cosine()).fit(data).score(data, key)).save("scores.h5")
        key.save("key.h5")

        def plain(scores: vb.Scores = scores) -> None:
            from sklearn.linear_model import LogisticRegression

            LogisticRegression(class_weight="balanced").fit(scores.values[:, None], scores.trials.labels)

        seconds = timed(partial(vb.Calibration("logistic").fit, scores))
        command = bench.command("calibrate scores.h5 --key key.h5 -o calibration.h5 --set calibration.model=logistic")
        yield Row("Logistic calibration", f"{count:,} trials", seconds, command, {"scikit-learn": bench.peer(plain)})
        seconds = timed(partial(vb.load("calibration.h5", vb.Calibration).apply, scores))
        yield Row("Applying it", f"{count:,} trials", seconds, bench.command("apply calibration.h5 scores.h5 -o llrs"))
