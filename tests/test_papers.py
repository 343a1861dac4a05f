"""The recipes with networks, end to end at toy size."""

import re
from pathlib import Path

import numpy as np
import pytest
from networks import toy

import voxbayes as vb
from voxbayes.data.formats.reader import Reader
from voxbayes.experiments.datasets import Datasets
from voxbayes.experiments.recipe import Recipe
from voxbayes.experiments.sections import DataFiles
from voxbayes.experiments.settings import RECIPES
from voxbayes.experiments.simulation import simulate_corpus
from voxbayes.frontend.neural.crops import CropSampler

TOY = (
    "--jobs 1 --set trunk.width=4 --set pooling.hidden=32 --set pooling.embedding=16 --set training.epochs=3 "
    "--set training.epoch_crops=32 --set training.batch=16 --set training.crop_seconds=0.5 "
)
TUNING = "--set finetuning.epochs=1 --set finetuning.epoch_crops=32 --set finetuning.crop_seconds=1 "


@pytest.fixture(scope="module")
def unlabeled(tmp_path_factory):
    simulate_corpus(folder := tmp_path_factory.mktemp("unlabeled"), 8, sessions=2, takes=3, seconds=2, seed=3)
    return folder


@pytest.fixture
def run(cli, here, corpus, monkeypatch):
    """Toy networks learn nothing, so their calibrations would rightly be refused, as test_recipes.py shows."""
    monkeypatch.setattr(vb.Calibration, "_validate", lambda *_: None)

    def recipe(name, *words, **options):
        data = ("--train", corpus / "train/list.tsv", "--eval", corpus / "eval/list.tsv")
        return cli(f"run {name} -o out", *data, *words, **options)

    return recipe


def table():
    header, *rows = (re.split(r"  +", line) for line in Path("out/table.txt").read_text().splitlines())
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def check_system(corpus):
    """The stored system gives the stored ratios from audio, and each row's figures are its own scores'."""
    scores, system = vb.load("out/scores.h5"), vb.load("out/system.h5")
    again = system.score(vb.read_utterances(corpus / "eval/list.tsv"), vb.read_trials("out/key.txt"))
    np.testing.assert_allclose(again.values, scores.values, atol=1e-3)
    assert system.verify(corpus / "eval/sim2-000/0/0.wav", corpus / "eval/sim2-000/1/0.wav").llr is not None
    rows = table()
    rates = [100 * vb.evaluate(vb.load(path)).eer for path in sorted(Path("out/rows").iterdir())]
    assert rows["EER %"] == tuple(f"{rate:.2f}" for rate in rates)
    for rate, against, change in zip(rates, rows["Against row"], rows["Change in EER [95%]"], strict=True):
        assert against == "-" or change.startswith(f"{rate - rates[int(against) - 1]:+.2f} [")


@pytest.mark.parametrize("name", [name for name in RECIPES.shipped if name not in ("ivector", "sre16", "backend")])
def test_every_recipes_networks_are_its_configs_also_from_a_copy(name, tmp_path, corpus):
    lists = [str(corpus / "train/list.tsv")]
    data = Datasets.read(DataFiles(lists, unlabeled=lists if "dku" in name else ()), Reader())
    recipe = Recipe(vb.Settings.of_recipe(name), data)
    (copy := tmp_path / "settings.toml").write_text(recipe.used.to_toml())
    again = Recipe(vb.Settings.of_recipe(copy), data)
    expected = {config: vb.Settings.of_config(config).network().fingerprint for config in recipe.study.networks}
    assert {own.name: own.model.fingerprint for own in again.extractors} == expected
    assert again.used.to_toml() == copy.read_text()


def test_dku(run, cli, corpus, unlabeled, monkeypatch):
    words = (TOY, TUNING, "--set pseudo.min_duration=1.5 --set normalization.min_duration=1.8 --unlabeled", unlabeled)
    original = CropSampler.__getitem__

    def killed(self, step):
        if step == 5:
            raise SystemExit(9)
        return original(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(CropSampler, "__getitem__", killed)
        run("dku-small", *words, status=9)
    result = run("dku-small", *words)
    assert "Resuming after step 4 of 6" in result.stderr
    assert table()["Against row"] == ("-", "1", "1", "3", "4", "4", "6", "-", "8", "9", "10", "7")
    assert table()["System"][5:7] == ("++ AS-norm", "+++ QMF")
    assert Path("out/table.txt").read_text() in result.stdout
    check_system(corpus)

    labels, vectors = vb.read_labels("out/small.labels.tsv"), vb.load("out/small.unlabeled.emb.h5")
    assert np.array_equal(labels["speaker"] == "-", short := vectors.facts["duration"] < 1.5) and short.any()
    base, plain, adapted, mixed = (vb.load(f"out/small{name}.h5") for name in ("", ".arcface", ".adapted", ".mixed"))
    assert set(adapted.speakers_) == set(labels["speaker"]) - {"-"}
    assert set(mixed.speakers_) == set(adapted.speakers_) | set(base.speakers_)
    assert (plain.centers_.shape[1], adapted.centers_.shape[1]) == (1, 3)
    cohort = vb.load("out/system.h5").backends[0].normalization_
    assert set(cohort.ids_) == set(vectors.ids[vectors.facts["duration"] >= 1.8])
    assert "Training" not in run("dku-small", *words).stderr
    assert "fuses several" in cli.fails("embed out/system.h5 -o x.h5", unlabeled)
    assert "one from each" in cli.fails("score out/system.h5 out/small.eval.emb.h5 --trials out/key.txt -o x.txt")
    assert "--unlabeled" in run("dku-small", TOY, status=2).stderr


def test_bilibili(run, corpus):
    pytest.importorskip("xgboost")
    run("bilibili-small", TOY, TUNING)
    assert table()["System"][:4] == ("small-r1", "+ large-margin fine-tuning", "++ AS-norm", "+++ QMF")
    assert table()["System"][-1] == "Fusion"
    check_system(corpus)
    base, tuned, system = map(vb.load, ("out/small-r1.h5", "out/small-r1.large-margin.h5", "out/system.h5"))
    assert (len(base.augmentation.speeds), base.loss.top_k, base.loss.subcenters) == (5, 5, 3)
    assert (len(tuned.augmentation.speeds), tuned.loss.top_k, tuned.loss.subcenters, tuned.loss.margin) == (
        1,
        0,
        3,
        0.5,
    )
    assert len(system.backends[0].normalization_.vectors_) == len(base.speakers_)
    assert system.calibration.model == "xgboost"


def test_graph(run, corpus):
    run("graph-small", TOY, "--set normalization.method=as")
    assert vb.load("out/system.h5").backend.normalization_.method == "as"
    assert table()["Against row"] == ("-", "1", "-", "3")
    check_system(corpus)


def test_darts(run, corpus):
    run("darts-small", TOY, "--set search.width=2 --set search.epochs=1 --set trunk.blocks=3")
    rows = table()
    assert rows["Against row"] == ("-", "1", "1", "3")
    check_system(corpus)
    network = vb.load("out/searched-small-autospeech-lstm.h5")
    assert network.trunk.normal == vb.load("out/search.h5").normal_
    probes, train = (
        vb.load(f"out/searched-small-autospeech-lstm.{name}.emb.h5") for name in ("identification", "train")
    )
    sessions = [set(zip(part.facts["speaker"], part.facts["session"], strict=True)) for part in (probes, train)]
    assert len(sessions[0]) == len(network.speakers_) and not sessions[0] & sessions[1]
    centers = network.centers_[:, 0] / np.linalg.norm(network.centers_[:, 0], axis=1, keepdims=True)
    right = network.speakers_[(probes.vectors @ centers.T).argmax(axis=1)] == probes.facts["speaker"]
    assert rows["Top-1 %"][3] == f"{100 * right.mean():.1f}"


def test_a_trained_network_is_shared_unless_it_heard_the_dev_speakers(run, cli, corpus, utterances, unlabeled):
    toy().fit(utterances).save("mine/extractor.h5")
    shared = "--set study.networks=mine/extractor.h5"
    assert "share the speakers" in run("neural", shared, status=2).stderr
    assert "Training" not in run("neural", shared, "--dev", unlabeled).stderr
    assert table()["System"] == ("mine", "+ calibration")
    check_system(corpus)
    cli("run out/settings.toml -o again")
    assert Path("again/scores.txt").read_text() == Path("out/scores.txt").read_text()


def test_a_table_that_a_recipe_does_not_use_is_refused(run):
    assert "[trunk] has no effect" in run("ivector --set trunk.width=8", status=2).stderr
    assert "[ubm] has no effect" in run("neural --set ubm.components=8", status=2).stderr
    assert "'nonsense'" in run("graph-small --set normalization.method=as --set pseudo.nonsense=1", status=2).stderr
    assert "[adaptation] has no effect" in run("graph-small --set adaptation.method=coral", status=2).stderr
