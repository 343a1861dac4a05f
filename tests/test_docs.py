"""The manual's examples run, and its tables are complete."""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import test_scorers
from helpers import ROOT, Population, eer

import voxbayes as vb
from voxbayes.backend.scorers.names import SCORERS
from voxbayes.cli import app
from voxbayes.experiments.field import Field
from voxbayes.experiments.sections import DataFiles, ExtractorSource, Fusion, Reporting, Study


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL))


def follow(cli, name):
    return [cli(*map(Path, shlex.split(line)[1:])) for line in blocks(name, "sh").replace("\\\n", "").splitlines()]


@pytest.fixture
def case(here, corpus):
    shutil.copytree(corpus / "train", "background")
    shutil.copytree(corpus / "eval", "reference", ignore=shutil.ignore_patterns("sim2-000"))
    shutil.copy(corpus / "eval/sim2-000/0/0.wav", "known.wav")
    shutil.copy(corpus / "eval/sim2-000/1/0.wav", "questioned.wav")


def test_the_readme(cli, here, corpus, ubm, stats):
    population = Population()
    train, test = population.sample(40), population.sample(10, prefix="t")
    vb.write_embeddings("train.ark", train)
    vb.write_embeddings("test.ark", test)
    vb.write_trials("key.txt", vb.draw_trials(test.facts))
    Path("utt2spk").write_text("".join(f"{name} {name[:5]}\n" for name in train.ids))

    audio = vb.read_utterances(corpus / "eval" / "list.tsv")
    held = audio.take(np.arange(36))  # six speakers with six recordings each
    for name, item in (("ubm", ubm), ("train", stats), ("eval", ubm.transform(held))):
        item.save(f"{name}.h5")
    ubm.transform(audio.take(np.arange(36, 72))).save("unlabeled.h5")
    models = dict(zip(held.facts["speaker"][::6], held.ids[::6], strict=True))
    enrolment = [f"{model}\t{segment}\n" for model, segment in models.items()]
    Path("enrollment.tsv").write_text("".join(["modelid\tsegment\n", *enrolment]))
    trials = [
        f"{model}\t{segment}\t{'target' if segment.startswith(model) else 'nontarget'}\n"
        for model in models
        for segment in held.ids[held.facts["session"] != "0"]
    ]
    Path("key.tsv").write_text("".join(["modelid\tsegment\ttargettype\n", *trials]))

    follow(cli, "../README.md")
    assert vb.evaluate(vb.read_scores("scores.txt"), vb.read_trials("key.txt")).eer < 0.2
    assert vb.evaluate(vb.read_scores("out/scores.txt"), vb.read_trials("key.tsv")).eer < 0.35


def test_the_tutorial(cli, here, capsys):
    verdict, names = follow(cli, "tutorial.md")[1].stdout, {}
    labels = [line.split(": ")[0] for line in blocks("tutorial.md", "text").splitlines()[:3]]
    assert all(f"{label}: " in verdict for label in labels)
    exec(blocks("tutorial.md", "python"), names)
    assert names["different"].likelihood_ratio < 0.1 and names["same"].likelihood_ratio > 10
    assert f"log10 LR: {names['same'].log10_lr:+.2f}" in verdict
    assert "accepted" in capsys.readouterr().out
    assert names["result"].cllr < 0.2 and Path("report.html").exists()


def test_the_contributors_scorer(monkeypatch):
    monkeypatch.setattr("voxbayes.core.component.register", lambda short: lambda cls: cls)  # or later tests meet it
    names = vars(test_scorers).copy()
    exec(blocks("contributing.md", "python"), names)
    names["test_distance_is_between_the_means"]()
    train, test = (Population().sample(count) for count in (40, 10))
    assert eer(vb.Backend(scorer=names["Distance"]()).fit(train), test) < 0.2


def test_the_voxsrc_guide(cli, here):
    population, keys = Population(), {}
    sets = {name: population.sample(count, prefix=name) for name, count in (("train", 80), ("val", 24), ("test", 12))}
    for name, embeddings in sets.items():
        vb.write_embeddings(f"{name}.ark", embeddings)
        key = keys[name] = vb.draw_trials(embeddings.facts, nontargets=2000)
        lines = [f"{a}.wav {b}.wav\n" for a, b in zip(key.enroll.ids[key.i], key.test.ids[key.j], strict=True)]
        (here / f"{name}.trials").write_text("".join(lines))
        (here / f"{name}.key").write_text(
            "".join(f"{label:d} {line}" for label, line in zip(key.target.tolist(), lines, strict=True))
        )
    (here / "utt2spk").write_text("".join(f"{name} {name[:9]}\n" for name in sets["train"].ids))
    (here / "utt2dur").write_text(
        "".join(f"{name} {2.5 + k % 7}\n" for data in sets.values() for k, name in enumerate(data.ids))
    )
    follow(cli, "guide-voxsrc.md")
    scores, trials = zip(
        *(line.split(" ", 1) for line in (here / "submission.txt").read_text().splitlines()), strict=True
    )
    assert list(trials) == (here / "test.trials").read_text().splitlines()
    assert vb.evaluate(np.array(scores, float), keys["test"].target).cllr < 0.5


def test_the_forensic_guide(cli, here, case):
    verdict = follow(cli, "guide-forensic.md")[-1].stdout
    assert re.search(r"log10 LR: [-+]\d.*\nCalibrated on reference speakers for this case: .* 11 speakers", verdict)
    assert "Tippett" in (here / "validation.html").read_text(encoding="utf-8")


def test_the_lists_pages_examples_are_read(here):
    for name, text in zip(
        ("audio", "turns.rttm", "key", "enroll", "labels"),
        re.findall(r"```text\n(.*?)```", page("lists.md"), re.DOTALL),
        strict=True,
    ):
        Path(name).write_text(text)
    assert list(vb.read_utterances("audio").facts["session"]) == ["monday", "friday", "monday"]
    assert vb.read_turns("turns.rttm").end == pytest.approx([0.52 + 3.70])
    assert list(vb.read_trials("key").labels) == [True, False]
    assert list(vb.read_enrollment("enroll").segments) == ["ann-1", "ann-2", "bob-1"]
    assert list(vb.read_labels("labels")["gender"]) == ["f", "m"]


def test_the_python_page(case, capsys):
    pytest.importorskip("torch")
    exec(blocks("python.md", "python"), {})
    assert "Likelihood ratio" in capsys.readouterr().out


def test_every_command_name_and_setting_is_documented():
    assert not [command.name for command in app.registered_commands if f"`{command.name} " not in page("commands.md")]
    assert not [name for name in vb.__all__ if not re.search(rf"`(vb\.)?{name}\b", page("python.md"))]
    assert sorted(re.findall(r"::: voxbayes\.(\w+)", page("api.md"))) == vb.__all__
    models = (
        vb.Features,
        vb.UBM,
        vb.IVectorExtractor,
        vb.Adaptation,
        vb.Normalization,
        vb.Calibration,
        vb.Ladder,
        vb.PseudoLabeler,
        *(vb.Trunk, vb.Pooling, vb.Loss, vb.Augmentation, vb.Training, vb.Search),
        *(vb.NetworkDetector, DataFiles, ExtractorSource, Fusion, Reporting, Study),
    )
    names = {field.name for model in (*models, *SCORERS.values()) for field in fields(model)} - {"features"}
    assert not [name for name in names if not re.search(rf"[`.]{name}`", page("settings.md"))]
    section = page("settings.md").split("\n## field\n")[1].split("\n## ")[0]  # it shares names with augmentation
    assert not [field.name for field in fields(Field) if f"`{field.name}`" not in section]


def test_the_example_config_is_valid(here):
    Path("example.toml").write_text(blocks("networks.md", "toml"))
    assert vb.Settings.of_config("example.toml").network().augmentation.room_files[0].startswith(str(here))


def test_the_changelog_starts_with_this_version():
    assert re.search(r"^## (.*)", page("../CHANGELOG.md"), re.MULTILINE)[1] == vb.__version__


def test_links_lead_somewhere():
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[#)]", path.read_text(encoding="utf-8")):
            assert (path.parent / target).exists(), f"{path.name}: {target}"
