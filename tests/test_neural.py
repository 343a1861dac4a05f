"""Training a neural extractor, and embedding with it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, chirps, eer
from networks import PAIRS, POOLINGS, TOY_CONFIG, TRUNKS, close, eager, torch, toy

import voxbayes as vb
from voxbayes.core.work import Work
from voxbayes.data import audio
from voxbayes.frontend.neural import embedding
from voxbayes.frontend.neural.crops import CropSampler

LOSSES = {
    "softmax": {"name": "softmax"},
    "additive-margin": {"name": "additive-margin"},
    "arcface": {"name": "arcface"},
    "subcenters": {"subcenters": 3},
    "top-k": {"subcenters": 3, "top_k": 2},
}


@pytest.fixture(autouse=True)
def one_thread():
    with vb.using(jobs=1):
        yield


@pytest.fixture(scope="module")
def few(utterances):
    """Four speakers, in one session each."""
    return utterances.take(np.r_[0:2, 6:8, 12:14, 18:20])


@pytest.fixture(scope="module")
def trained(utterances):
    with vb.using(jobs=1):
        model = toy({"width": 8}, {"standardize": True}, epochs=8, epoch_crops=400, crop_seconds=1)
        return model.clone(features=vb.Features.preset("fbank-cmn", mels=40, normalization="channel")).fit(utterances)


@pytest.fixture
def config(here):
    (here / "toy.toml").write_text(TOY_CONFIG)


@pytest.mark.parametrize(
    "parts",
    [{"trunk": trunk} for trunk in TRUNKS.values()]
    + [{"pooling": pooling} for pooling in POOLINGS.values()]
    + [{"loss": loss} for loss in LOSSES.values()],
    ids=[*TRUNKS, *POOLINGS, *LOSSES],
)
def test_every_part_learns_four_speakers(few, parts):
    model = toy(**parts, epochs=5, epoch_crops=320, final_rate=0.005).fit(few)
    assert model.history_[-1, 0] < 0.6 * model.history_[0, 0]
    assert model.history_[-1, 1] > 0.75  # chance is 0.25


def test_training_helps_with_new_speakers_and_the_classifier_knows_the_old(trained, utterances, corpus):
    others = vb.read_utterances(corpus / "eval" / "list.tsv")
    untrained = trained.clone(training=trained.training.clone(epochs=0)).fit(utterances)
    before, after = (
        eer(vb.Backend(scorer=vb.Cosine()).fit(model.transform(utterances)), model.transform(others))
        for model in (untrained, trained)
    )
    assert after < 0.75 * before
    vectors = trained.transform(utterances)
    assert (trained.rank_speakers(vectors) == vectors.facts["speaker"][:, None]).any(axis=1).mean() > 0.8


def test_mixed_precision_and_sgd_learn_too(few):
    model = toy(epochs=5, epoch_crops=320, precision="bfloat16", optimizer="sgd", rate=0.01, final_rate=0.002).fit(few)
    assert model.history_[-1, 1] > 0.75
    assert model.weights_.arrays["embedding.weight"].dtype == np.float32


def test_embeddings_are_the_networks_own_whatever_the_list_or_the_jobs(trained, utterances, tmp_path):
    trained.save(tmp_path / "model.h5")
    loaded = vb.load(tmp_path / "model.h5")
    vectors = loaded.transform(utterances)
    rows = [170, 3, 44]
    expected = [eager(trained.network(), trained.features.transform(*utterances.read(row))) for row in rows]
    close(vectors.vectors[rows], expected)
    close(loaded.transform(utterances.take(rows)).vectors, expected)
    assert vectors.extractor == trained.fingerprint
    assert vectors.facts["duration"][3] == len(utterances.read(3)[0]) / 16000
    with vb.using(jobs=2):
        assert np.array_equal(loaded.transform(utterances).vectors, vectors.vectors)


def test_a_long_recording_is_the_mean_of_its_pieces(trained, utterances, monkeypatch):
    monkeypatch.setattr(embedding, "LONGEST_PIECE", 1)
    monkeypatch.setattr(embedding, "_HELD_BYTES", 100_000)
    samples, _ = utterances.read(7)
    frames = trained.features.transform(samples)
    pieces = np.array_split(frames, -(-len(frames) // 100))
    assert len(pieces) > 1
    expected = np.mean([eager(trained.network(), piece) for piece in pieces], axis=0)
    close(trained.transform(utterances.take(slice(12))).vectors[7], expected)


def break_at(monkeypatch, step, fault):
    original = CropSampler.__getitem__
    monkeypatch.setattr(
        CropSampler, "__getitem__", lambda self, k: fault(*original(self, k)) if k == step else original(self, k)
    )


def interrupt(frames, classes):
    raise KeyboardInterrupt


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_training_resumes_exactly(utterances, tmp_path, monkeypatch, caplog, optimizer):
    model = toy(epochs=4, optimizer=optimizer).clone(augmentation=vb.Augmentation(tempo=0.3, gain=0.3))
    state = torch.get_rng_state()
    whole = model.clone().fit(utterances)
    assert torch.equal(state, torch.get_rng_state())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        break_at(patch, 8, interrupt)
        model.clone().fit(utterances, work=Work(tmp_path))
    with caplog.at_level("INFO", "voxbayes"):
        resumed = model.clone().fit(utterances, work=Work(tmp_path))
    assert "Resuming after step 6 of 12" in caplog.text
    assert resumed.fingerprint == whole.fingerprint


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_worker_processes_make_the_same_batches(utterances):
    model = toy().clone(augmentation=vb.Augmentation())
    alone = model.clone().fit(utterances)
    with vb.using(jobs=4):
        helped = model.fit(utterances)
    np.testing.assert_allclose(helped.history_[:, 0], alone.history_[:, 0], rtol=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        "trunk.name=rawnet2 features.preset=waveform pooling.name=gru",
        "trunk.name=cells features.preset=spectrogram pooling.name=lstm-attention loss.name=softmax",
        "trunk.name=repvgg-a0 pooling.name=graph loss.name=additive-margin",
    ],
)
def test_parts_combine_by_name_on_the_small_config(cli, here, corpus, changes):
    changes = f"{changes} trunk.width=4 training.epochs=1 training.epoch_crops=8 training.batch=8".split()
    cli("train-neural small -o out", corpus / "eval", *(f"--set {change}" for change in changes))
    cli("embed out/extractor.h5 -o vectors.h5", corpus / "eval/sim2-000")
    assert vb.load("vectors.h5").vectors.shape == (6, 512)


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(cli, config, corpus, monkeypatch):
    with monkeypatch.context() as patch:
        break_at(patch, 7, lambda frames, classes: (frames * np.nan, classes))
        message = cli.fails("train-neural toy.toml -o out --set training.epochs=4", corpus / "train")
    assert "turned NaN or infinite in step 8" in message
    assert not Path("out/extractor.h5").exists()
    checkpoint = Path(re.search(r"checkpoint is (\S+);", message)[1])
    assert len(vb.load(checkpoint).history_) == 2
    cli("embed", checkpoint, corpus / "eval", "-o vectors.h5")
    cli("train-neural toy.toml -o out --start", checkpoint, corpus / "train")
    assert checkpoint.exists()


def test_a_rate_that_is_far_too_high_is_caught(few):
    with pytest.raises(vb.InputError, match=r"NaN or infinite.*Lower training.rate"):
        toy(optimizer="sgd", rate=1e30, final_rate=1e30).fit(few)


def test_two_processes_under_torchrun_train_one_model(cli, config, here, corpus):
    """They take half of each batch, so they follow one process but for their batch statistics."""
    words = (
        f"train-neural toy.toml {corpus / 'train'} --set training.epochs=4 --set training.epoch_crops=320 -o".split()
    )
    script = (
        "import os, sys, torch; from voxbayes.frontend.neural.training import Trainer; from voxbayes.cli import main\n"
        "run = Trainer.run\n"
        "def spied(self, save):\n"
        "    run(self, save)\n"
        "    torch.save([*self.learner.parameters(), self.crops[0][1].tolist()], 'rank' + os.environ['RANK'])\n"
        "Trainer.run = spied; main()"
    )
    Path("spy.py").write_text(script)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    result = subprocess.run(
        [*torchrun, *address, "spy.py", *words, "two"], capture_output=True, text=True, env=environment, timeout=240
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stderr.count("Epoch 4") == 1
    (*first, first_classes), (*second, second_classes) = (torch.load(f"rank{rank}") for rank in (0, 1))
    assert all(map(torch.equal, first, second))
    assert len(first_classes) == 8 and first_classes != second_classes
    cli(*map(Path, words), "one")
    one, two = (vb.load(f"{name}/extractor.h5") for name in ("one", "two"))
    assert np.array_equal(two.weights_.arrays["embedding.weight"], first[-3].detach().numpy())
    assert two.history_[-1, 0] == pytest.approx(one.history_[-1, 0], rel=0.15)


def test_fine_tuning_keeps_the_architecture_and_the_known_speakers(cli, here, trained, corpus):
    trained.save("base.h5")
    cli("train-neural large-margin --start base.h5 -o out --set training.epochs=0", corpus / "train")
    tuned = vb.load("out/extractor.h5")
    assert (tuned.loss.margin, tuned.training.crop_seconds, tuned.training.batch) == (0.5, 6, 16)
    assert tuned.weights_.fingerprint == trained.weights_.fingerprint
    assert np.array_equal(tuned.centers_, trained.centers_)
    assert vb.Settings.of_config("out/settings.toml").network().fingerprint == tuned.clone().fingerprint
    assert "must stay" in cli.fails("train-neural small --start base.h5 -o other", corpus / "train")
    assert "also an input" in cli.fails("train-neural large-margin --start out/extractor.h5 -o out", corpus / "train")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[trunk]\nname = "resnet35"', r"\[trunk\]: name = 'resnet35'.*resnet34, resnet101.*rawnet2"),
        ('[pooling]\nname = "asp"', r"\[pooling\]: name = 'asp'.*attentive-statistics"),
        ('[loss]\nname = "aam"', r"\[loss\]: name = 'aam'.*softmax, additive-margin, arcface"),
        ('[features]\npreset = "raw"', r"\[features\]: unknown preset 'raw'.*waveform"),
        ("[training]\nepoch = 3", r"\[training\]: unknown setting 'epoch'. Did you mean 'epochs'"),
        ("[training]\nrate = nan", r"\[training\]: rate = nan"),
        ("[poling]", r"bad.toml: unknown table 'poling'.*features, trunk, pooling"),
        ('base = "smal"', r"unknown config 'smal'. Did you mean 'small'"),
        ('base = ""', r"unknown config ''"),
        ('base = "bad.toml"', r"is its own base"),
        ('[trunk]\nname = "rawnet2"', r'features.preset = "waveform"'),
        ('[trunk]\nname = "repvgg-a0"\nattention = "se"', r"attention is a setting of ResNet"),
        ('[trunk]\nname = "cells"\nnormal = ["sep3@0"]', r"normal: a cell has 8 edges"),
        ('[pooling]\nname = "graph"\nheads = 5', r"multiple of heads"),
        ("[augmentation]\nspeeds = [0.9, 1.1]", r"speeds must include 1"),
        ('[augmentation]\nnoise_files = "absent"', r"noise_files.*absent: no such file"),
    ],
)
def test_a_bad_config_names_the_key_and_the_choices(cli, here, corpus, text, message):
    Path("bad.toml").write_text(text)
    assert re.search(message, cli.fails("train-neural bad.toml -o out", corpus / "train"))


def test_bad_recordings_are_named_before_the_training_or_skipped(cli, config, corpus):
    shutil.copytree(corpus / "eval", "voices")
    audio.write("voices/sim2-000/0/0.wav", np.zeros(16000), 16000)
    Path("voices/sim2-001/0/0.wav").write_text("not audio")
    assert re.search(r"(?s)2 recordings.*no speech.*decoded", cli.fails("train-neural toy.toml voices -o out"))
    assert "two or more" in cli.fails("train-neural toy.toml -o out voices/sim2-002/0/0.wav --labels", labels("0"))
    cli("train-neural toy.toml voices -o out --skip-bad")
    assert len(Path("out/skipped.tsv").read_text().splitlines()) == 3
    assert "no speech" in cli.fails("embed out/extractor.h5 voices -o vectors.h5")
    cli("embed out/extractor.h5 voices -o vectors.h5 --skip-bad")
    assert len(vb.load("vectors.h5")) == 70
    assert "takes audio, not Embeddings" in cli.fails("embed out/extractor.h5 vectors.h5 -o more.h5")
    assert re.search(r"(?s)NeuralExtractor.*resnet34.*numbers in \d+ arrays", cli("info out/extractor.h5").stdout)


def labels(name):
    (path := Path("utt2spk")).write_text(f"{name} someone\n")
    return path


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
def test_a_gpu_trains_in_mixed_precision_and_embeds_as_the_cpu_does(few):
    pytest.importorskip("cupy")
    with vb.using("cuda"):
        model = toy(epochs=5, epoch_crops=320, precision="auto").fit(few)
        vectors = model.transform(few).vectors
    assert model.history_[-1, 1] > 0.75
    close(vectors, model.transform(few).vectors, 5e-3)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
@pytest.mark.parametrize(("trunk", "pooling"), PAIRS)
def test_every_kind_of_layer_runs_on_a_gpu(few, trunk, pooling):
    with vb.using("cuda"):
        model = toy(TRUNKS[trunk], POOLINGS[pooling], precision="auto").fit(few)
        vectors = model.transform(few).vectors
    close(vectors, model.transform(few).vectors, 1e-3)


@pytest.mark.parametrize("path", sorted((FIXTURES / "networks-1").glob("*.h5")), ids=lambda path: path.stem)
def test_stored_networks_give_the_vectors_that_they_gave(path, tmp_path):
    """Weights are stored by torch's names, so a renamed layer would strand them."""
    audio.write(tmp_path / "chirps.wav", chirps(16000), 16000)
    model, (samples, _) = vb.load(path), vb.read_utterances(tmp_path / "chirps.wav").read(0)
    assert model.features.vad == "check"  # which keeps every frame, but would refuse chirps as no speech
    vectors = model.embed_frames([model.features.clone(vad=False).transform(samples)])
    close(vectors[0], np.load(path.with_name("results.npz"))[path.stem], 2e-3)
