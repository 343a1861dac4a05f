"""The recipe `backend`, users' own classes, sweeps, and the rule that every setting acts or is refused."""

import json
import sys
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import Population

import voxbayes as vb
from voxbayes.backend.calibration.calibration import Uninformative
from voxbayes.experiments.settings import RECIPES

SMALL = "--jobs 1 --set ubm.components=8 --set ivector.rank=10 --set ivector.iterations=2"


@pytest.fixture
def vectors(here):
    population = Population()
    for name, speakers in (("train", 30), ("eval", 12)):
        population.sample(speakers, prefix=name[0]).save(f"{name}.h5")
    return "--train train.h5 --eval eval.h5"


def used(folder="out"):
    return tomllib.loads(Path(folder, "settings.toml").read_text())


def test_the_help_lists_the_recipes(cli):
    text = "".join(cli("run --help").stdout.split())
    assert all(name in text for name in RECIPES.shipped)


def test_vectors_are_cross_validated_and_no_speaker_is_wasted(cli, vectors):
    cli("run backend -o out --set backend.scorer=plda", vectors)
    train, system = vb.load("train.h5"), vb.load("out/system.h5")
    assert system.backend.fingerprint == vb.Backend(scorer=vb.PLDA()).fit(train).fingerprint
    assert system.calibration and system.extractor is None
    assert used()["scorer"]["iterations"] == vb.PLDA().iterations
    assert used()["calibration"]["prior"] == 0.5
    assert not {"ubm", "features", "ivector"} & set(used())
    cli("run out/settings.toml -o again")
    assert Path("again/scores.txt").read_text() == Path("out/scores.txt").read_text()
    cli("run out/settings.toml -o cosine --set backend.scorer=cosine")

    assert "dev data is" not in cli("run backend -o fused --set fusion.systems=cosine,plda", vectors).stderr
    assert vb.load("fused/backend.plda.h5").fingerprint == system.backend.fingerprint
    assert Path("fused/nist/eval.fusion.tsv").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ivector --set ubm.components=8", "[ubm] has no effect on data that is embeddings"),
        ("backend --set features.mels=40", "features.mels"),
        ("backend --set pseudo.nonsense=1", "unknown setting 'nonsense'"),
        ("backend --set pseudo.rounds=2", "[pseudo] has no effect"),
        ("backend --set ladder.epochs=2", "[ladder] has no effect"),
        ("backend --set adaptation.method=coral", "without unlabelled data"),
        ("backend --set fusion.systems=plda,cosine --set scorer.iterations=2", "unless fusion.systems names"),
        ("backend --set extractor.size=2", "unknown setting of [extractor] 'size'"),
        ("backend --ubm train.h5", "data.ubm has no effect"),
        ("backend --extractor model.onnx", "embeddings already"),
        ("backend --set backend.scorer=jb|plad", "Did you mean 'plda'"),
    ],
)
def test_a_setting_that_would_not_act_is_refused(cli, vectors, words, message):
    assert message in cli.fails("run", words, "-o out", vectors)
    assert not Path("out").exists()


def test_a_refused_calibration_costs_the_ratios_and_not_the_run(cli, vectors, monkeypatch):
    def refuse(*_, **__):
        raise Uninformative("it says nothing.")

    cli("run backend -o out", vectors)
    monkeypatch.setattr(vb.Calibration, "fit", refuse)
    assert "not likelihood ratios" in cli("run backend -o out --set backend.scorer=cosine", vectors).stderr
    assert not vb.load("out/scores.h5").calibrated and not Path("out/calibration.h5").exists()
    assert "none could be calibrated" in cli("run backend -o fused --set fusion.systems=cosine,plda", vectors).stderr


def test_an_edit_to_a_users_class_redoes_its_stages(cli, vectors, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "import voxbayes as vb\nclass Mine(vb.Cosine):\n    pass\n"
    command = ("run backend -o out --set backend.scorer=edited_module:Mine", vectors)
    Path("edited_module.py").write_text(source)
    cli(*command)
    assert used()["backend"]["scorer"] == "edited_module:Mine"
    assert "backend.h5 is up to date" in cli(*command).stderr
    Path("edited_module.py").write_text(source + "    note = 1\n")
    assert "up to date" not in cli(*command).stderr


def test_a_trained_network_is_kept_when_another_takes_its_place(cli, here, corpus):
    pytest.importorskip("torch")
    vb.read_utterances(corpus / "eval/list.tsv").take(slice(12)).save("few.h5")
    command = "train-neural small few.h5 -o out --jobs 1 --set trunk.width=4 --set training.epochs=0"
    cli(command)
    first = vb.load("out/extractor.h5").fingerprint
    cli(command)
    assert not Path("out/earlier").exists()
    assert "is kept as" in cli(command, "--set training.seed=1").stderr
    assert vb.load("out/earlier/1/extractor.h5").fingerprint == first != vb.load("out/extractor.h5").fingerprint


def test_a_given_extractor(cli, here, corpus, extractor):
    extractor.save("mine.h5")
    data = ("--jobs 1 -o out --train", corpus / "eval/list.tsv")
    assert "--extractor" in cli.fails("run backend", *data)
    assert "knows its own" in cli.fails("run backend --extractor mine.h5 --set features.deltas=1", *data)
    cli("run backend --extractor mine.h5", *data)
    system, key = vb.load("out/system.h5"), vb.read_trials("out/key.txt")
    assert system.extractor.fingerprint == extractor.fingerprint
    again = system.score(vb.read_utterances(corpus / "eval/list.tsv"), key)
    np.testing.assert_allclose(again.values, vb.load("out/scores.h5").values, atol=1e-4)
    cli("run out/settings.toml -o again --jobs 1")
    assert Path("again/scores.txt").read_text() == Path("out/scores.txt").read_text()


def test_a_sweep_shares_its_stages_and_gives_one_table(cli, here, stats):
    stats.save("stats.h5")
    result = cli("run ivector -o out --train stats.h5 --set ivector.rank=8|10 --set backend.scorer=cosine|plda")
    names = [f"ivector.rank={rank}+backend.scorer={scorer}" for rank in (8, 10) for scorer in ("cosine", "plda")]
    assert result.stderr.count("extractor.h5 is that of") == 2
    rows = Path("out/table.txt").read_text().splitlines()[1:]
    for name, row in zip(names, rows, strict=True):
        assert f"{name.replace('+', ' ')}  " in row
        assert f"{100 * json.loads(Path('out', name, 'metrics.json').read_text())['eer']:.2f}" in row
        assert row in result.stdout
    cli("run ivector -o alone --train stats.h5 --set ivector.rank=10 --set backend.scorer=plda")
    assert Path("alone/scores.txt").read_text() == Path("out", names[-1], "scores.txt").read_text()


def test_a_sweep_and_an_identification_as_data_frames(vectors):
    pytest.importorskip("pandas")
    settings = vb.Settings.of_recipe("backend").update("data", train="train.h5", eval="eval.h5")
    swept = vb.sweep(settings, {"backend.scorer": ["cosine", "plda"]}, "out")
    result, test = swept.results["backend.scorer=plda"], vb.load("eval.h5")
    assert swept.to_pandas().loc["backend.scorer=plda", "eer"] == result.evaluation.eer
    found = result.system.identify(test, {name: [name] for name in test.ids[::6]}, top=2)
    assert repr(found) == "Identification(60 recordings, each with its 2 best models)"
    assert found.to_pandas().query("rank == 1")["model"].tolist() == found.models[:, 0].tolist()


def test_a_changed_label_retrains_no_extractor(cli, here, corpus):
    Path("utt2gender").write_text("sim2-000/0/0 x\n")
    command = ("run ivector -o out", SMALL, "--train", corpus / "eval/list.tsv")
    cli(*command)
    remarks = cli(*command, "--labels utt2gender").stderr
    assert all(f"{name}.h5 is up to date" in remarks for name in ("ubm", "pilot", "extractor"))
    assert "x" in vb.load("out/train.emb.h5").facts["gender"] or "x" in vb.load("out/eval.emb.h5").facts["gender"]


@pytest.mark.parametrize("name", ["scores.txt", "system.h5", "calibration.h5", "backend.h5", "extractor.h5", "ubm.h5"])
def test_a_users_file_stops_the_run_before_any_training(cli, here, corpus, name):
    Path(name).write_text("mine")
    assert name in cli.fails("run ivector -o .", SMALL, "--train", corpus / "eval/list.tsv")
    assert {path.name: path.read_text() for path in here.iterdir()} == {name: "mine"}


def test_other_commands_keep_a_users_files(cli, here, corpus):
    for name in ("extractor.h5", "cells.png", "system.h5"):
        Path(name).write_text("mine")
    assert "'extractor.h5'" in cli.fails("train-neural small -o .", corpus / "eval")
    assert "'cells.png'" in cli.fails("search-cells small-autospeech -o .", corpus / "eval")
    assert "'system.h5'" in cli.fails("demo -o .")
    assert [path.read_text() for path in here.iterdir()] == ["mine"] * 3


def test_another_programs_statistics_of_real_speech(shared, cli, here):
    audio = vb.read_utterances(shared / "speech/libri-train.tsv")
    sessions = {}
    for row, key in enumerate(zip(audio.facts["speaker"], audio.facts["session"], strict=True)):
        sessions.setdefault(key[0], {}).setdefault(key[1], row)
    audio = audio.take([row for own in sessions.values() if len(own) > 1 for row in own.values()])
    ubm = vb.UBM(16, iterations=1, frames_per_component=500).fit(audio)
    zeroth, first = ubm.transform(audio).read(slice(None))
    with h5py.File("stats.h5", "w") as file:
        file.attrs["kind"], file.attrs["version"] = "Stats", 1
        file["zeroth"], file["first"] = zeroth, first
        file["facts/id"], file["facts/speaker"] = list(audio.ids), list(audio.facts["speaker"])
    with h5py.File("ubm.h5", "w") as file:
        file.attrs["kind"], file.attrs["version"] = "UBM", 1
        file["weights_"], file["means_"], file["covariances_"] = ubm.mixture
    data = "--train stats.h5 --ubm ubm.h5 --set ivector.rank=30"
    cli("run ivector -o out", data)
    assert json.loads(Path("out/metrics.json").read_text())["eer"] < 0.3
    cli("run out/settings.toml -o again")
    pytest.importorskip("torch")
    cli("run sre16 -o sre16 --set ladder.epochs=1", data)
    assert json.loads(Path("sre16/metrics.json").read_text())["eer"] < 0.35
