import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile
import soxr
from helpers import FIXTURES, Population, pairs

import voxbayes as vb
from voxbayes.data.voices import Voice
from voxbayes.experiments.simulation import simulate_corpus

SMALL = "--set ubm.components=16 --set ivector.rank=20"
NO_COPIES = "--set field.training_share=0 --set field.calibration_copies=0"


@pytest.fixture(scope="module")
def finished(cli, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    cli("run ivector", SMALL, "--train", corpus / "train", "--eval", corpus / "eval/list.tsv", "-o", folder)
    return folder


def test_a_run_leaves_a_calibrated_system_that_gives_its_scores(finished, corpus):
    scores, key = vb.read_scores(finished / "scores.txt"), vb.read_trials(finished / "key.txt")
    result = vb.evaluate(scores, key)
    assert result.eer == pytest.approx(json.loads((finished / "metrics.json").read_text())["eer"])
    assert result.eer < 0.3
    assert result.cllr < 1
    np.testing.assert_allclose(
        vb.load(finished / "system.h5").score(vb.read_utterances(corpus / "eval"), key).values, scores.values, atol=1e-4
    )


def test_only_the_stages_that_changed_are_redone(cli, finished, here):
    shutil.copytree(finished, "out")
    shutil.copy("out/settings.toml", "again.toml")

    def redone(*changes):
        before = {path: path.stat().st_mtime_ns for path in (here / "out").glob("*.h5")}
        cli("run again.toml -o out", *changes)
        return {path.stem for path, changed in before.items() if path.stat().st_mtime_ns != changed} - {
            "scores",
            "system",
        }

    assert redone() == set()
    assert (here / "out/scores.txt").read_text() == (finished / "scores.txt").read_text()
    assert redone("--set backend.scorer=plda") == {"backend", "calibration"}
    assert redone("--set ivector.rank=10") == {
        "pilot",
        "pilot.emb",
        "extractor",
        "train.emb",
        "eval.emb",
        "copies.emb",
        "pilot.copies.emb",
        "pilot.shared-copies.emb",
        "backend",
        "calibration",
    }
    assert "also an input" in cli.fails(
        "run ivector -o out --train out/train.emb.h5 --eval out/eval.emb.h5 --key out/key.txt"
    )


def test_a_run_from_statistics_holds_out_speakers(cli, here, stats):
    stats.save("stats.h5")
    assert (
        "evaluation data is 8 speakers held out"
        in cli("run ivector -o out --train stats.h5 --set ivector.rank=20").stderr
    )
    tested = {name.split("/")[0] for name in vb.read_trials("out/key.txt").test.ids}
    assert not tested & set(vb.load("out/train.emb.h5").facts["speaker"])


def test_a_run_from_embeddings_with_dev_and_blind_trials(cli, here):
    population = Population()
    for name, speakers in (("train", 60), ("dev", 25), ("eval", 10), ("unlabeled", 30)):
        population.sample(speakers, prefix=name[0]).save(f"{name}.h5")
    (here / "blind").write_text("m e0000-00003\nm e0001-00006\n")
    (here / "enroll").write_text("m e0000-00000 e0000-00001\n")
    result = cli(
        "run ivector -o out --train train.h5 --unlabeled unlabeled.h5 --dev dev.h5",
        "--eval eval.h5 --key blind --enroll enroll",
    )
    assert "no sessions" in result.stderr
    assert vb.load("out/system.h5").calibration.population_.name == "dev.h5"
    assert np.sign(vb.read_scores("out/scores.txt").values).tolist() == [1, -1]


def test_held_out_training_speakers_do_not_overrule_the_adaptation(cli, here):
    pytest.importorskip("torch")
    population = Population()
    for name, speakers in (("train", 80), ("eval", 10), ("unlabeled", 30)):
        population.sample(speakers, prefix=name[0]).save(f"{name}.h5")
    recipe = "run sre16 --set fusion.systems=jb,ladder --set ladder.epochs=1 --train train.h5 --eval eval.h5"
    for folder, unlabeled, is_tuned in (("plain", "", True), ("adapted", "--unlabeled unlabeled.h5", False)):
        cli(recipe, "-o", folder, unlabeled)
        backend = vb.load(f"{folder}/system.h5", vb.System).backends[0]
        assert any("the dev trials" in reason for reason in backend.reasons_) == is_tuned


def test_faults_are_found_before_training(cli, here, corpus):
    (here / "key").write_text("sim2-000/0/0 ghost target\nsim2-000/0/0 sim2-001/0/0 nontarget\n")
    train = ("run ivector -o out --train", corpus / "train")
    assert "'ghost'" in cli.fails(*train, "--eval", corpus / "eval", "--key key")
    assert "--allow-shared-speakers" in cli.fails(*train, "--eval", corpus / "train/list.tsv")
    assert "no column 'age'" in cli.fails(*train, "--set evaluation.by=age")
    (here / "list.tsv").write_text((corpus / "eval/list.tsv").read_text())
    assert "72 recordings cannot be used" in cli.fails(*train, "--eval list.tsv")
    assert "prior = 2" in cli.fails(*train, "--set calibration.prior=2")
    assert not (here / "out").exists()


def test_bad_recordings_can_be_skipped_in_a_run(cli, here, corpus):
    shutil.copytree(corpus, "audio")
    for name in ("train/sim1-003/1/0.wav", "eval/sim2-001/0/1.wav"):
        (here / "audio" / name).write_bytes(b"")
    command = f"run ivector {SMALL} --set field.calibration_copies=60 -o out --train audio/train --eval audio/eval"
    assert "sim1-003/1/0" in cli.fails(command)
    for _ in range(2):
        assert "trials whose recordings were skipped" in cli(command, "--skip-bad").stderr
        assert vb.read_labels("out/skipped.tsv").ids.tolist() == ["sim1-003/1/0", "sim2-001/0/1"]
    assert "sim1-003/1/0" in cli.fails(command)


def test_verify(cli, finished, corpus, here):
    known, same, other = (
        corpus / "eval" / name for name in ("sim2-000/0/0.wav", "sim2-000/1/0.wav", "sim2-003/1/0.wav")
    )
    verdicts = [
        json.loads(cli("verify", finished / "system.h5", known, test, "--p-target 0.5 --json").stdout)
        for test in (same, other)
    ]
    trials = vb.Trials.from_ids(["sim2-000/0/0"] * 2, ["sim2-000/1/0", "sim2-003/1/0"])
    llrs = vb.load(finished / "system.h5").score(vb.read_utterances(corpus / "eval"), trials).values
    assert [verdict["llr"] for verdict in verdicts] == pytest.approx(llrs, abs=1e-3)
    assert [verdict["same_speaker"] for verdict in verdicts] == list(llrs >= 0)
    assert "same speaker\n" in cli("verify", finished / "system.h5", known, same, "--p-target 0.999").stdout
    assert verdicts[0]["log10_lr"] == pytest.approx(np.log10(verdicts[0]["likelihood_ratio"]))
    assert "speakers held out of train" in verdicts[0]["population"]
    soundfile.write("phone.wav", soxr.resample(soundfile.read(same)[0], 16000, 5000), 5000)
    text = cli("verify", finished / "system.h5", known, "phone.wav").stdout
    assert "too narrow a band" in text
    assert "Decision" not in text
    cli("convert", finished / "extractor.h5", finished / "backend.h5", "-o raw.h5")
    assert "not a likelihood ratio" in cli("verify raw.h5", known, same).stdout
    assert "needs a calibrated system" in cli.fails("verify raw.h5", known, same, "--p-target 0.5")
    assert "Likelihood ratio" in cli("verify raw.h5", known, same, "--calibration", finished / "calibration.h5").stdout


def test_verify_knows_what_a_users_calibration_was_trained_on(cli, finished, corpus, here):
    case = ("verify --json", finished / "system.h5", corpus / "eval/sim2-000/0/0.wav", corpus / "eval/sim2-000/1/0.wav")
    for name in ("scores.h5", "scores.txt"):
        cli(
            "calibrate",
            finished / name,
            "--key",
            finished / "key.txt",
            f"-o {name}.calibration --set calibration.model=logistic",
        )
    mine = vb.load("scores.h5.calibration")
    slope, offset = mine.terms().values()
    plain, again = (
        json.loads(cli(*case, option).stdout)["llr"] for option in ("", "--calibration scores.h5.calibration")
    )
    assert again == pytest.approx(mine.support_.bound(np.array(slope * plain + offset)))
    assert "trained on a text file" in cli.fails(*case, "--calibration scores.txt.calibration")


def test_every_command_gives_a_trial_the_same_ratio(cli, finished, corpus, here):
    system, vectors = finished / "system.h5", finished / "eval.emb.h5"
    known, test = "sim2-000/0/0", "sim2-000/1/0"
    (here / "trials").write_text(f"ann {test}\n")
    (here / "enroll").write_text(f"ann {known}\nbob sim2-002/0/0\n")
    cli("calibrate", finished / "scores.h5", "--key", finished / "key.txt", "--set calibration.max_ratio=10 -o mine.h5")
    cli("convert", system, "mine.h5 -o recalibrated.h5")
    cli("score", finished / "backend.h5", vectors, "--trials trials --enroll enroll -o raw.h5")

    def written(*words):
        cli(*words, "-o out.h5")
        return vb.load("out.h5").values[0]

    def verified(*words):
        files = (corpus / f"eval/{name}.wav" for name in (known, test))
        return json.loads(cli("verify --json", *words, *files).stdout)["llr"]

    def ratios(model):
        ranking = json.loads(cli("identify --json", model, vectors, "--enroll enroll").stdout)["ranking"]
        row = list(zip(ranking["model"], ranking["id"], strict=True)).index(("ann", test))
        scored = written("score", model, vectors, "--trials trials --enroll enroll")
        return [scored, written("apply", model, "raw.h5"), ranking["score"][row], verified(model)]

    plain, recalibrated = ratios(system), ratios("recalibrated.h5")
    cli("apply", system, "raw.h5 -o llrs.h5")
    recalibrated += [written("apply mine.h5 llrs.h5"), verified("--calibration mine.h5", system)]
    assert plain == pytest.approx([plain[0]] * 4, abs=1e-3)
    assert recalibrated == pytest.approx([recalibrated[0]] * 6, abs=1e-3)
    assert abs(plain[0] - recalibrated[0]) > 0.01


def test_verify_refuses_a_copy_of_a_recording(cli, finished, corpus, here):
    known = corpus / "eval/sim2-000/0/0.wav"
    shutil.copy(known, "renamed.wav")
    soundfile.write("edited.flac", soxr.resample(soundfile.read(known)[0][1000:] / 2, 16000, 22050), 22050)
    for copy in ("renamed.wav", "edited.flac"):
        assert "hold the same recording" in cli.fails("verify", finished / "system.h5", known, copy)


def test_each_side_is_drawn_from_its_own_condition(cli, corpus, here):
    command = ("draw-trials -o key", corpus / "eval/list.tsv", "--enroll-where session=0")
    cli(*command, "--test-where session=2 --test-where gender=f --enroll-where gender=f")
    first, last = ([f"sim2-{n:03d}/{day}/{take}" for n in range(1, 12, 2) for take in (0, 1)] for day in (0, 2))
    key = vb.read_trials("key")
    assert sorted(pairs(key)) == [(a, b) for a in first for b in last]
    assert key.labels.tolist() == [a[:8] == b[:8] for a, b in pairs(key)]
    assert "FACT=VALUE" in cli.fails(*command, "--test-where session")


def test_a_format_1_system_shrinks_its_ratio_for_a_narrow_band(here):
    system, rng = vb.load(FIXTURES / "format-1/system.h5"), np.random.default_rng(0)
    voice = Voice.draw(rng, female=False)
    for name, rate in (("known", 16000), ("good", 16000), ("phone", 8000)):
        soundfile.write(f"{name}.wav", voice.speak(rng, 3, rate), rate)
    good, phone = (system.verify("known.wav", test) for test in ("good.wav", "phone.wav"))
    system.calibration.support_.limits.clear()
    assert not good.warnings
    assert "too narrow a band" in phone.warnings[0]
    assert 0 <= phone.llr / system.verify("known.wav", "phone.wav").llr < 0.1


def test_a_format_1_system_shrinks_its_ratio_for_too_little_speech(caplog):
    system, vectors, key = (vb.load(FIXTURES / f"format-1/{name}.h5") for name in ("system", "embeddings", "trials"))
    enough, little = (
        system.score(vectors.with_facts(vectors.facts.assign(net_speech=np.full(len(vectors), seconds))), key).values
        for seconds in (2.0, 0.15)
    )
    np.testing.assert_allclose(enough, system.score(vectors, key).values)
    assert np.all((little / enough > 0) & (little / enough < 0.1))
    assert "too little speech" in caplog.text


def test_sizes_that_are_left_open_fit_a_small_corpus(cli, here, corpus):
    cli("run ivector -o out --train", corpus / "eval", NO_COPIES)
    components, _, rank = vb.load("out/extractor.h5").loadings_.shape
    assert (10 < components < 30, rank) == (True, 54 // 2)


def test_kills_at_random_moments_do_not_change_the_result(here, corpus):
    """The list is long enough to be cut in shards."""
    utterances = vb.read_utterances(corpus / "train/list.tsv")
    vb.Utterances.concat(
        [utterances.with_facts(utterances.facts.assign(id=utterances.ids + f"-{k}")) for k in range(7)]
    ).save("train.h5")
    command = [
        sys.executable,
        "-m",
        "voxbayes",
        "run",
        "ivector",
        "--train",
        "train.h5",
        "--set",
        "ubm.components=64",
        "--set",
        "ivector.rank=60",
        *("--set", "field.training_share=0.1", "--set", "field.calibration_copies=60"),
    ]
    started = time.monotonic()
    subprocess.run([*command, "-o", "whole"], check=True, capture_output=True)
    seconds = time.monotonic() - started
    rng = np.random.default_rng(0)
    kills = 0
    while True:
        try:
            subprocess.run(
                [*command, "-o", "killed"],
                check=True,
                capture_output=True,
                timeout=seconds * rng.uniform(0.15, 0.3 + 0.03 * kills),
            )
            break
        except subprocess.TimeoutExpired:
            kills += 1
            for path in (here / "killed").glob("*.h5"):
                vb.load(path)
    assert kills > 0
    assert (here / "killed/scores.txt").read_bytes() == (here / "whole/scores.txt").read_bytes()


def test_training_resumes_from_its_last_iteration(stats, utterances, tmp_path):
    from voxbayes.core.work import CheckpointFile

    saved = []

    class Interrupted(CheckpointFile):
        def save(self, arrays):
            super().save(arrays)
            saved.append(len(arrays["history"]))
            if len(saved) == 2:
                raise KeyboardInterrupt

    for model, data in ((vb.UBM(8, "full", iterations=4), utterances), (vb.IVectorExtractor(9, iterations=4), stats)):
        checkpoint = Interrupted(tmp_path / type(model).__name__)
        with pytest.raises(KeyboardInterrupt):
            model.clone().fit(data, checkpoint=checkpoint)
        assert model.clone().fit(data, checkpoint=checkpoint).fingerprint == model.clone().fit(data).fingerprint
        assert saved == [1, 2, 3, 4]
        saved.clear()


def test_a_small_system_on_real_speech(shared, cli, here):
    speech = shared / "speech"
    train = vb.read_utterances(speech / "libri-train.tsv")
    train.take(slice(None, None, 4)).save("train.h5")
    few_copies = "--set field.training_share=0.1 --set field.calibration_copies=100"
    cli("run ivector -o out --train train.h5 --set ubm.components=64 --set ivector.rank=60", few_copies)
    assert json.loads((here / "out/metrics.json").read_text())["eer"] < 0.2


def test_the_default_back_end_beats_cosine_on_real_embeddings(shared, cli, here):
    speech = shared / "speech"
    vectors = shared / "embeddings"
    errors = []
    for options in ("--scorer cosine --set normalization.method=as --set normalization.top=200", "--scorer cosine", ""):
        cli(
            "train-backend",
            vectors / "libri-train.ark",
            "--labels",
            speech / "libri-train.tsv",
            "--unlabeled",
            vectors / "ocean-unlabeled.ark",
            options,
            "-o b.h5",
        )
        cli(
            "score b.h5",
            vectors / "ocean-dev.ark",
            "--trials",
            speech / "ocean-dev.key.tsv",
            "--enroll",
            speech / "ocean-dev.enrollment.tsv",
            "-o s",
        )
        result = cli("eval s --json --by num_enroll_segs,gender,age_group --key", speech / "ocean-dev.key.tsv")
        errors.append(json.loads(result.stdout)["equalized"]["eer"])
    assert errors[:2] == pytest.approx([0.0465, 0.05], abs=1e-4)  # measured with other tools
    assert errors[2] < 0.04


def test_a_runs_ratios_are_calibrated(cli, here):
    """With few speakers on either side, chance alone moves the Cllr by a quarter, so this has a larger corpus."""
    for name, speakers, seed in (("train", 90, 3), ("eval", 90, 4)):
        simulate_corpus(name, speakers, sessions=3, takes=2, seconds=2, seed=seed)
    cli("run ivector", SMALL, "--train train/list.tsv --eval eval/list.tsv -o out")
    result = vb.evaluate(vb.load("out/scores.h5"))
    assert result.cllr < 1.25 * result.min_cllr
