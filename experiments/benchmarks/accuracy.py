"""python -m voxbayes.experiments.benchmarks.accuracy SPEECH WORK [TABLE...]: the tables of docs/accuracy.md.

SPEECH is the folder of real speech; its sibling `embeddings` holds the neural embeddings.
"""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import soxr
import typer

import voxbayes as vb
from voxbayes.backend.drawing import testable_speakers
from voxbayes.backend.metrics.results import Evaluation
from voxbayes.backend.tuning.folds import Dev
from voxbayes.experiments.benchmarks.harness import Bench

Rows = Iterator[list[str]]
SETS = ("libri-train", "ocean-unlabeled", "ocean-dev", "ocean-eval", "libri-eval")
PRETRAINED = {"GE2E": "embeddings", "CAM++": "embeddings/campplus"}  # the folders of their vectors


def measure(scores: vb.Scores, replicates: int = 0) -> Evaluation:
    """Equalized over the key's columns, if it has any."""
    return vb.evaluate(scores, by="*", replicates=replicates)


def _eer_name(result: Evaluation) -> str:
    return "equalized.eer" if result.equalized else "eer"


def cell(result: Evaluation) -> str:
    low_high = "".join(
        f" [{100 * low:.2f}, {100 * high:.2f}]" for low, high in filter(None, [result.intervals.get(_eer_name(result))])
    )
    return f"{100 * result.headline.eer:.2f}{low_high} / {result.headline.min_cprimary:.3f}"


def gain(result: Evaluation, baseline: Evaluation) -> str:
    value, (low, high), _ = result.against(baseline)[_eer_name(result)]
    return f"{100 * value:+.2f} [{100 * low:+.2f}, {100 * high:+.2f}]"


@dataclass
class Study:
    speech: Path
    work: Path
    seed: int = 0  # of the UBM and the extractor
    _vectors: dict[str, dict[str, vb.Embeddings]] = field(default_factory=dict, init=False)

    def run(self, name: str, test: Path, key: Path, recipe: str = "ivector", **data: Any) -> Any:
        settings = vb.Settings.of_recipe(recipe).update(
            "data", **{"train": self.audio("libri-train")} | data, eval=str(test), key=str(key)
        )
        settings.update("ubm", seed=self.seed).update("ivector", seed=self.seed)
        return vb.run_recipe(settings, self.work / name)

    def audio(self, name: str) -> str:
        return str(Bench(self.work, self.speech).wav_list(name))

    def lists(self, name: str) -> tuple[Any, Any]:
        if name.startswith("libri"):
            return vb.read_trials(self.speech / f"{name}.trials"), None
        return vb.read_trials(self.speech / f"{name}.key.tsv"), vb.read_enrollment(
            self.speech / f"{name}.enrollment.tsv"
        )

    @cached_property
    def ocean_run(self) -> Any:
        data = {"unlabeled": self.audio("ocean-unlabeled"), "enroll": str(self.speech / "ocean-eval.enrollment.tsv")}
        return self.run("ocean", Path(self.audio("ocean-eval")), self.speech / "ocean-eval.key.tsv", **data)

    def vectors(self, kind: str) -> dict[str, vb.Embeddings]:
        """Each set's vectors of one of the PRETRAINED kinds, or "i-vectors"."""

        def read(name: str) -> vb.Embeddings:
            if kind == "i-vectors":
                return self.ocean_run.system.embed(vb.read_utterances(self.audio(name)))
            vectors = vb.read_embeddings(self.speech.parent / PRETRAINED[kind] / f"{name}.ark")
            return vectors.labelled(vb.read_labels(self.speech / f"{name}.tsv"))

        if kind not in self._vectors:
            self._vectors[kind] = {name: read(name) for name in SETS}
        return self._vectors[kind]

    def trials(self, kind: str, name: str) -> Dev:
        return Dev(self.vectors(kind)[name], *self.lists(name))

    def fit(self, backend: vb.Backend, kind: str, domain: str = "ocean") -> vb.Backend:
        data = self.vectors(kind)
        return backend.clone().fit(
            data["libri-train"], unlabeled=data["ocean-unlabeled"] if domain.startswith("ocean") else None
        )


def _channel_copy(study: Study) -> Path:
    channel = study.work / "channel" / "libri-eval-channel.tsv"
    if not channel.exists():
        script = study.speech / "random_channel.py"
        subprocess.run([sys.executable, script, study.speech / "libri-eval.tsv", channel.parent], check=True)
    return channel


def _system_scores(study: Study) -> dict[str, vb.Scores]:
    channel = _channel_copy(study)
    return {
        "libri-eval": study.run("libri", Path(study.audio("libri-eval")), study.speech / "libri-eval.trials").scores,
        "its random-channel copy": study.run("libri", channel, channel.with_suffix(".trials")).scores,
        "ocean-eval": study.ocean_run.scores,
    }


def system(study: Study) -> Rows:
    yield ["Set", "EER % [95% interval] / minCprimary", "Cllr", "minCllr"]
    for name, scores in _system_scores(study).items():
        result = measure(scores, 500)
        yield [name, cell(result), f"{result.cllr:.3f}", f"{result.min_cllr:.3f}"]


def seeds(study: Study) -> Rows:
    yield ["Seed", "libri-eval", "Its random-channel copy", "ocean-eval"]
    for seed in range(5):
        runs = _system_scores(replace(study, seed=seed)).values()
        yield [str(seed), *(f"{100 * measure(scores).headline.eer:.2f}" for scores in runs)]


def backends(study: Study) -> Rows:
    """The row of held-out speakers has the means of ten draws of 27 from libri-train, with the others for training."""
    yield ["Vectors", "Set", "Centred cosine", "With AS-norm", "Default back end", "Its EER less the better one's"]
    cosine = vb.Backend(scorer=vb.Cosine())
    rivals = (cosine, cosine.clone(normalization=vb.Normalization("as", top=200)), vb.Backend())
    for kind in PRETRAINED:
        data, draws = study.vectors(kind)["libri-train"], []
        for rng in map(np.random.default_rng, range(10)):
            held = np.isin(data.facts.categories("speaker").codes, rng.permutation(testable_speakers(data.facts))[:27])
            trials = Dev(data.take(held), vb.draw_trials(data.facts.take(held)))
            draws.append([measure(rival.clone().fit(data.take(~held)).score(*trials)) for rival in rivals])
        errors, costs = np.transpose([[(100 * own.eer, own.pooled.min_cprimary) for own in draw] for draw in draws])
        gains = errors[2] - errors[errors[:2].mean(axis=1).argmin()]
        cells = (f"{error.mean():.2f} / {cost.mean():.3f}" for error, cost in zip(errors, costs, strict=True))
        yield [kind, "held-out speakers", *cells, f"{gains.mean():+.2f}; lower in {(gains < 0).sum()} of 10"]
        for name in ("libri-eval", "ocean-dev", "ocean-eval"):
            results = [measure(study.fit(rival, kind, name).score(*study.trials(kind, name)), 500) for rival in rivals]
            better = min(results[:2], key=lambda result: result.headline.eer)
            yield [kind, name, *(cell(replace(result, resampled=None)) for result in results), gain(results[2], better)]


def speakers(study: Study) -> Rows:
    """Five random draws of libri-train's speakers at each size, scored on libri-eval."""
    yield ["Vectors", "Training speakers", "Centred cosine", "Default", "Difference: mean (worst draw)"]
    for kind in PRETRAINED:
        train = study.vectors(kind)["libri-train"]
        test = study.trials(kind, "libri-eval")
        codes = train.facts.categories("speaker").codes
        for count in (20, 40, 80, 160, 324):
            draws = [
                train.take(np.isin(codes, np.random.default_rng(seed).permutation(324)[:count]))
                for seed in range(5 if count < 324 else 1)
            ]
            errors = 100 * np.array(
                [
                    [measure(vb.Backend(scorer=s).fit(draw).score(*test)).eer for s in (vb.Cosine(), None)]
                    for draw in draws
                ]
            )
            yield [
                kind,
                str(count),
                *(f"{error:.2f}" for error in errors.mean(axis=0)),
                f"{np.diff(errors).mean():+.2f} ({np.diff(errors).max():+.2f})",
            ]


def decisions(study: Study) -> Rows:
    """Calibrated on ocean-dev, and applied to ocean-eval."""
    yield ["System", "Quality measures", "EER % / minCprimary", "Pooled Cllr", "Over minCllr"]
    cosine = vb.Backend(scorer=vb.Cosine())
    usual = ["duration", "segments"]
    members = {"cosine": (cosine, "GE2E"), "AS-norm": (cosine.clone(normalization=vb.Normalization("as")), "GE2E")}
    members |= {kind: (vb.Backend(), kind) for kind in ("GE2E", "i-vectors")}
    fitted = {name: (study.fit(backend, kind), kind) for name, (backend, kind) in members.items()}
    dev, test = (
        {name: backend.score(*study.trials(kind, part)) for name, (backend, kind) in fitted.items()}
        for part in ("ocean-dev", "ocean-eval")
    )
    for names, quality, model in (
        (["cosine"], [], "blend"),
        (["cosine"], usual, "blend"),
        (["cosine"], usual, "xgboost"),
        (["AS-norm"], [], "blend"),
        (["AS-norm"], [*usual, "magnitude", "cohort"], "blend"),
        (["GE2E"], [], "blend"),
        (["GE2E"], [], "logistic"),
        (["AS-norm", "GE2E"], [*usual, "magnitude", "cohort"], "blend"),
        (["i-vectors"], [], "blend"),
        (["i-vectors"], usual, "blend"),
        (["i-vectors"], [], "logistic"),
        (["GE2E", "i-vectors"], [], "blend"),
        (["GE2E", "i-vectors"], usual, "blend"),
    ):
        result = measure(
            vb.Calibration.from_settings({"model": model, "quality": quality})
            .fit([dev[name] for name in names])
            .apply([test[name] for name in names])
        )
        label = ", ".join(quality) + f" ({model})" * (model != "blend")
        yield [
            " + ".join(names),
            label or "-",
            cell(result),
            f"{result.cllr:.3f}",
            f"{result.cllr / result.min_cllr:.2f}",
        ]


def ladder(study: Study) -> Rows:
    """The mean of three seeds; an interval resamples speakers, with the seeds averaged in each replicate."""
    yield ["Vectors", "Features", "ocean-dev", "ocean-eval", "Seeds' range there", "Fused with no network, ocean-eval"]
    plain: dict[str, Any] = {"input_cost": 0, "layer_cost": 0, "pseudo_labels": False}
    variants = {
        "supervised": plain | {"center_cost": 0},
        "+ centre loss": plain,
        "+ ladder, unlabelled data": {"pseudo_labels": False},
        "+ pseudo-labels": {},
    }

    def mean_cell(runs: list[vb.Scores]) -> str:
        results = [measure(scores, 300) for scores in runs]
        assert results[0].resampled
        values = {
            "eer": np.mean([result.resampled.values["equalized.eer"] for result in results if result.resampled], axis=0)
        }
        low, high = replace(results[0].resampled, values=values).intervals()["eer"]
        return f"{100 * np.mean([result.headline.eer for result in results]):.2f} [{100 * low:.2f}, {100 * high:.2f}]"

    for kind in ("i-vectors", "GE2E"):
        data = study.vectors(kind)

        def scored(backend: vb.Backend, kind: str = kind) -> list[vb.Scores]:
            fitted = study.fit(backend, kind)
            return [fitted.score(*study.trials(kind, part)) for part in ("ocean-dev", "ocean-eval")]

        base = scored(vb.Backend())
        yield [kind, "no network", mean_cell(base[:1]), mean_cell(base[1:]), "-", "-"]
        for name, settings in variants.items():
            networks = (
                vb.Ladder(seed=seed, **settings).fit(data["libri-train"], unlabeled=data["ocean-unlabeled"])
                for seed in range(3)
            )
            dev, test = zip(
                *(scored(vb.Backend([network, vb.Center(), vb.LengthNorm()])) for network in networks), strict=True
            )
            fused = [
                measure(vb.Calibration().fit([base[0], a]).apply([base[1], b])).headline.eer
                for a, b in zip(dev, test, strict=True)
            ]
            errors = [100 * measure(scores).headline.eer for scores in test]
            yield [
                kind,
                name,
                mean_cell(list(dev)),
                mean_cell(list(test)),
                f"{min(errors):.2f} to {max(errors):.2f}",
                f"{100 * np.mean(fused):.2f}",
            ]


def clustering(study: Study) -> Rows:
    """Three draws of each size, with 4 to 30 recordings a speaker, or as many as there are."""
    yield ["Vectors", "Speakers from", "True", "Estimates", "Purity", "NMI"]
    for kind in PRETRAINED:
        data = study.vectors(kind)
        ocean = vb.Embeddings.concat([data["ocean-dev"], data["ocean-eval"]])
        for name, pool, count in (
            *(("ocean", ocean, n) for n in (15, 40, 100)),
            *(("libri-eval", data["libri-eval"], n) for n in (15, 40)),
        ):
            codes, found = pool.facts.categories("speaker").codes, []
            for rng in map(np.random.default_rng, range(3)):
                chosen = rng.permutation(codes.max() + 1)[:count]
                subset = pool.take(
                    np.concatenate(
                        [rng.permutation(np.flatnonzero(codes == code))[: rng.integers(4, 31)] for code in chosen]
                    )
                )
                labeler = vb.PseudoLabeler().fit(subset)
                found.append([labeler.count_, *labeler.agreement(subset.facts).values()])
            yield [
                kind,
                name,
                str(count),
                ", ".join(str(row[0]) for row in found),
                *(f"{value:.3f}" for value in np.mean(found, axis=0)[1:]),
            ]


def sre16(study: Study) -> Rows:
    import soundfile

    def telephone(name: str) -> str:
        source = vb.read_utterances(study.audio(name))
        (folder := study.work / "telephone").mkdir(exist_ok=True)
        paths = [folder / f"{key}.sph" for key in source.ids]
        for row, path in enumerate(paths):
            if not path.exists():
                soundfile.write(path, soxr.resample(*source.read(row), 8000).clip(-1, 1), 8000, "ULAW", format="NIST")
        vb.write_labels(folder / f"{name}.tsv", source.facts.assign(path=list(map(str, paths))))
        return str(folder / f"{name}.tsv")

    for title, audio in (("16 kHz", study.audio), ("8 kHz µ-law", telephone)):
        data = {role: audio(name) for role, name in zip(("train", "unlabeled", "dev"), SETS, strict=False)}
        lists = {"enroll": "eval.enrollment", "dev_key": "dev.key", "dev_enroll": "dev.enrollment"}
        data |= {role: str(study.speech / f"ocean-{name}.tsv") for role, name in lists.items()}
        header, *rows = study.run(
            f"sre16-{title[:2].strip()}",
            Path(audio("ocean-eval")),
            study.speech / "ocean-eval.key.tsv",
            "sre16",
            **data,
        ).table
        yield from [["Audio", *header]] * (title == "16 kHz") + [[title, *row] for row in rows]


def networks(study: Study) -> Rows:
    """The config `small` against two untrained baselines, and fused with i-vectors at equal weight."""
    channel = _channel_copy(study)
    train, *tests = map(vb.read_utterances, [study.audio("libri-train"), study.audio("libri-eval"), str(channel)])
    keys = vb.read_trials(study.speech / "libri-eval.trials"), vb.read_trials(channel.with_suffix(".trials"))
    small, features = (
        vb.Settings.of_config("small").network(),
        vb.Features.preset("16k", deltas=0, normalization="none"),
    )

    def moments(audio: vb.Utterances) -> vb.Embeddings:
        frames = (features.transform(*audio.read(row)) for row in range(len(audio)))
        return vb.Embeddings([np.r_[own.mean(axis=0), own.std(axis=0)] for own in frames], audio.facts)

    def scored(embed: Any) -> list[vb.Scores]:
        backend = vb.Backend().fit(embed(train))
        return [backend.score(embed(test), key) for test, key in zip(tests, keys, strict=True)]

    if not (path := study.work / "small" / "extractor.h5").exists():
        small.fit(train).save(path)
    systems = {
        "`small`": scored(vb.load(path, vb.NeuralExtractor).transform),
        "the same, untrained": scored(small.clone(training=small.training.clone(epochs=0)).fit(train).transform),
        "MFCC means and deviations": scored(moments),
        "i-vectors": scored(
            study.run("libri", Path(study.audio("libri-eval")), study.speech / "libri-eval.trials").system.embed
        ),
    }
    systems["`small` and i-vectors, fused"] = [
        vb.Scores(ours.trials, ours.values / ours.values.std() + theirs.values / theirs.values.std())
        for ours, theirs in zip(systems["`small`"], systems["i-vectors"], strict=True)
    ]
    results = {name: [measure(own, 1000) for own in scores] for name, scores in systems.items()}
    yield ["Vectors", "Against", "libri-eval", "Change in EER", "Its random-channel copy", "Change in EER"]
    for name, own in results.items():
        other = "i-vectors" if "fused" in name else "`small`"
        pairs = [(cell(a), gain(a, b) if name != other else "-") for a, b in zip(own, results[other], strict=True)]
        yield [name, other if name != other else "-", *pairs[0], *pairs[1]]


TABLES = {
    table.__name__: table
    for table in (system, seeds, backends, speakers, decisions, ladder, clustering, sre16, networks)
}


def main(
    speech: Path, work: Path, tables: Annotated[list[str] | None, typer.Argument(help=", ".join(TABLES))] = None
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    study = Study(speech.resolve(), work.resolve())
    for name in tables or TABLES:
        print(f"\n## {name}\n")
        for number, row in enumerate(TABLES[name](study)):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)


if __name__ == "__main__":
    typer.run(main)
