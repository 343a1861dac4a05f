"""A setting that the user asks for acts, or it is refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, Population, chirps

import voxbayes as vb
import voxbayes.experiments.idle
from voxbayes.data.formats.reader import Reader
from voxbayes.experiments.datasets import Datasets
from voxbayes.experiments.idle import NEEDS, Circumstance
from voxbayes.experiments.recipe import Recipe
from voxbayes.experiments.sections import SECTIONS, DataFiles
from voxbayes.experiments.settings import CONFIGS, config_text


def built(section, *changes, start=None):
    settings = (start or vb.Settings()).override(f"{section}.{change}" for change in changes)
    return settings.features() if section == "features" else settings.build(SECTIONS[section], section)


@pytest.mark.parametrize("section", NEEDS)
def test_every_need_names_real_settings(section):
    named = {key for need in NEEDS[section] for key in (*need.keys.split(), need.other)}
    assert named <= SECTIONS[section]().get_params().keys()


@pytest.mark.parametrize(
    ("section", "idle", "blocking", "enabling"),
    [
        ("normalization", "top=50", "method=z", "method=as"),
        ("adaptation", "within=0.5", "method=coral", "method=kaldi"),
        ("pseudo", "max_angle=50", "purify=false", "purify=true"),
        ("pooling", "heads=4", "name=gru", "name=graph"),
        ("loss", "margin=0.4", "name=softmax", "name=arcface"),
        ("field", "snr_db=5,9", "noise=0", "noise=1"),
        ("ubm", "preselect=5", "covariance=diagonal", "covariance=full"),
        ("calibration", "min_duration=2", "quality=segments", "quality=duration"),
    ],
)
def test_a_key_is_refused_unless_its_condition_holds(section, idle, blocking, enabling):
    with pytest.raises(vb.InputError, match=f"{idle.split('=')[0]} has no effect unless {section}"):
        built(section, idle, blocking)
    assert built(section, idle, enabling).fingerprint != built(section, enabling).fingerprint


@pytest.mark.parametrize("preset", ["16k", "fbank", "psf", "spectrogram", "waveform"])
def test_a_setting_of_the_features_is_refused_just_if_it_changes_nothing(preset):
    def frames(*changes):
        return built("features", f"preset={preset}", "vad=false", *changes).transform(chirps(16000, 0.5), 16000)

    changes = "cepstra=9 lifter=5 mels=28 low_hz=90 window=hann preemphasis=0.5 floor_db=9 floor_follows_db=3"
    for change in [*changes.split(), "delta_window=5", "normalization_window=9", "vad_threshold=9", "vad_first=false"]:
        try:
            assert not np.array_equal(frames(change), frames()), change
        except vb.InputError:
            forced = vb.Features.preset(
                preset, vad=False, **vb.Settings().override([f"features.{change}"]).table("features")
            )
            np.testing.assert_array_equal(forced.transform(chirps(16000, 0.5), 16000), frames(), change)


def test_a_users_file_is_held_to_it_but_not_what_that_builds_on(here):
    (here / "base.toml").write_text('[normalization]\nmethod = "as"\ntop = 50')
    (here / "off.toml").write_text('base = "base.toml"\n[normalization]\nmethod = "none"')
    (here / "idle.toml").write_text('base = "off.toml"\n[normalization]\ntop = 60')
    assert vb.Settings.of_recipe("off.toml").backend().normalization.method == "none"
    assert vb.Settings.of_recipe("base.toml").override(["normalization.method=z"]).backend().normalization.method == "z"
    with pytest.raises(vb.InputError, match="top has no effect"):
        vb.Settings.of_recipe("idle.toml").backend()


@pytest.mark.parametrize(
    ("change", "needed"),
    [("normalization.top=50", "cohort"), ("normalization.size=50", "dev"), ("adaptation.speakers=9", "unlabeled")],
)
def test_a_back_ends_setting_needs_its_data(change, needed):
    settings, data = vb.Settings().override([change]), dict.fromkeys(["unlabeled", "cohort", "dev"])
    settings.check_backend_data(**data | {needed: True})
    with pytest.raises(vb.InputError, match=f"Leave out '{change.split('=')[0]}'"):
        settings.check_backend_data(**data)


def test_every_circumstance_names_real_settings():
    found = [value for value in vars(voxbayes.experiments.idle).values() if isinstance(value, Circumstance)]
    assert found
    assert all(set(keys.split()) <= SECTIONS[section]().get_params().keys() for section, keys, _ in found)


@pytest.fixture
def vectors(here):
    population = Population()
    for name, speakers in (("train", 30), ("eval", 12)):
        population.sample(speakers, prefix=name[0]).save(f"{name}.h5")


def recipe(name, changes, **files):
    settings = vb.Settings.of_recipe(name).override(changes.split()).update("data", **files)
    return Recipe(settings, Datasets.read(settings.build(DataFiles, "data"), Reader()))


@pytest.mark.parametrize(
    ("change", "blocking", "enabling"),
    [
        ("calibration.greedy=true", "", "fusion.systems=plda,cosine"),
        ("calibration.weights=1,2", "fusion.systems=plda,plp", "fusion.systems=plda,cosine"),
        ("backend.seed=1", "backend.scorer=plda", "backend.scorer=jb"),
        ("backend.seed=1", "fusion.systems=plda,cosine", "fusion.systems=plda,jb"),
        (
            "backend.seed=1",
            "backend.transforms=center scorer.within_shrinkage=0 scorer.between_shrinkage=0",
            "backend.transforms=center scorer.within_shrinkage=0",
        ),
        ("normalization.seed=1", "normalization.method=s", "normalization.method=s normalization.size=100"),
        (
            "normalization.seed=1",
            "normalization.method=s normalization.size=100 normalization.cohort=speakers",
            "normalization.method=s normalization.size=20 normalization.cohort=speakers",
        ),
    ],
)
def test_a_key_is_refused_unless_the_run_gives_it_something_to_do(vectors, change, blocking, enabling):
    files = {"train": "train.h5", "eval": "eval.h5"}
    with pytest.raises(vb.InputError, match=f"Leave out '{change.split('=')[0]}'"):
        recipe("backend", f"{change} {blocking}", **files)
    section, key = change.split("=")[0].split(".")
    assert recipe("backend", f"{change} {enabling}", **files).used.table(section)[key]


def test_the_field_settings_need_copies(corpus):
    files = {"train": str(corpus / "eval/list.tsv")}
    none = "field.training_share=0 field.calibration_copies=0"
    assert recipe("ivector", none, **files).used.table("field")["calibration_copies"] == 0
    assert recipe("ivector", "field.training_share=0 field.seed=1", **files).field.seed == 1
    for changes in (f"field.seed=1 {none}", "field.calibration_copies=9 calibration.quality=duration"):
        with pytest.raises(vb.InputError, match=f"Leave out '{changes.split('=')[0]}'"):
            recipe("ivector", changes, **files)
    with pytest.raises(vb.InputError, match=r"voice_copies has no effect unless field\.training_share"):
        recipe("ivector", "field.voice_copies=9 field.training_share=0", **files)
    with pytest.raises(vb.InputError, match=r"Leave out 'field\.voice_copies'"):
        recipe("neural", "field.voice_copies=9", **files)


@pytest.mark.parametrize(
    "command",
    [
        "train-backend train.h5 --scorer plda --set backend.seed=1",
        "train-backend train.h5 --cohort eval.h5 --set normalization.size=100 --set normalization.seed=1",
        "compare train.h5 --set normalization.seed=1",
        "calibrate scores.h5 --key key.txt --set calibration.greedy=true",
        "pseudo-label train.h5 --set pseudo.seed=1",
        "train-ladder train.h5 --set ladder.pseudo_labels=false",
    ],
)
def test_the_single_commands_refuse_them_too(cli, vectors, command):
    assert f"Leave out '{command.split()[-1].split('=')[0]}'" in cli.fails(command, "-o out")


def test_a_fusions_weights_are_checked_at_once_and_spare_the_single_systems(cli, vectors):
    command = "run backend -o out --train train.h5 --eval eval.h5 --set fusion.systems=plda,cosine"
    assert "each of the 2 systems" in cli.fails(command, "--set calibration.weights=1,2,3")
    assert not Path("out").exists()
    cli(command, "--set calibration.weights=1,0")
    fused, alone = (vb.read_scores(f"out/nist/eval.{name}.tsv").values for name in ("fusion", "plda"))
    np.testing.assert_allclose(fused, alone, atol=1e-3)


def test_a_runs_record_leaves_out_what_did_not_act(vectors):
    Path("base.toml").write_text("[calibration]\ngreedy = true\n[normalization]\ntop = 9")
    Path("mine.toml").write_text('base = "base.toml"')
    text = recipe("mine.toml", "", train="train.h5").used.to_toml()
    Path("record.toml").write_text(text)
    assert not recipe("record.toml", "").calibration.greedy
    Path("edited.toml").write_text(text.replace("[calibration]", "[calibration]\ngreedy = true"))
    with pytest.raises(vb.InputError, match="greedy has no effect"):
        recipe("edited.toml", "")


@pytest.mark.parametrize("name", CONFIGS.shipped)
def test_a_networks_record_is_a_config_for_it(here, name):
    network = vb.Settings.of_config(name).network()
    Path("record.toml").write_text(config_text(network))
    assert vb.Settings.of_config("record.toml").network().fingerprint == network.fingerprint


def test_a_change_may_switch_off_the_keys_of_a_networks_record(here):
    Path("record.toml").write_text(config_text(vb.NeuralExtractor(loss=vb.Loss(margin=0.3))))
    changed = vb.Settings.of_config("record.toml").overlaid(vb.Settings().override(["loss.name=softmax"]))
    assert changed.network().loss.name == "softmax"


def test_an_edited_networks_record_is_held_to_it(here):
    Path("record.toml").write_text(config_text(vb.NeuralExtractor()).replace("heads = 16", "heads = 4"))
    with pytest.raises(vb.InputError, match="heads has no effect"):
        vb.Settings.of_config("record.toml").network()


def test_the_records_of_0_2_0_are_accepted_with_their_idle_keys(vectors):
    for name in ("recipe", "config"):
        shutil.copy(FIXTURES / f"settings-0.2.0/{name}.toml", ".")
    found = recipe("recipe.toml", "")
    assert (found.backend.seed, found.calibration.greedy) == (3, True)
    assert vb.Settings.of_config("config.toml").network().augmentation.snr_db == [2, 22]
    with pytest.raises(vb.InputError, match="heads has no effect"):
        vb.Settings.of_config("config.toml").override(["pooling.heads=4"]).network()


def test_features_from_another_tool_give_no_plp_system(here):
    pytest.importorskip("torch")
    names = [f"s{speaker}-{take}" for speaker in range(8) for take in range(2)]
    facts = vb.Facts(names, path=["feats.ark"] * 16, offset=np.zeros(16), speaker=[name[:2] for name in names])
    vb.Frames(facts).save("f.h5")
    assert list(recipe("sre16", "", train="f.h5").systems) == ["plda", "jb", "ladder"]


def test_a_recipe_takes_the_readers_labels(here):
    data = Population().sample(30)
    vb.Embeddings(data.vectors, data.ids).save("train.h5")
    vb.write_labels("labels.tsv", data.facts)
    settings = vb.Settings.of_recipe("backend").override(["backend.scorer=cosine"]).update("data", train="train.h5")
    assert vb.run_recipe(settings, "out", Reader(labels=["labels.tsv"])).evaluation.targets == 8 * 15  # pairs of 6
