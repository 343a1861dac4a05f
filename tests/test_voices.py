"""Slower and faster copies count as new speakers, but never as held-out ones."""

import numpy as np
import pytest

import voxbayes as vb
from voxbayes.data import audio
from voxbayes.experiments.field import Field


def test_a_copy_at_another_speed_has_another_pitch_and_nothing_else(tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 200 * np.arange(32000) / 16000)
    audio.write(path := tmp_path / "tone.wav", tone, 16000)
    tones = vb.Utterances(vb.Facts(list("abcd"), path=[str(path)] * 4, speaker=list("wxyz")))
    copies = Field().training_copies(tones, voices=True)
    assert list(copies.facts["copy_speed"]) == [1, 1, 0.9, 1.1]
    assert list(copies.ids[:2]) == list(Field().training_copies(tones).ids)
    for row, hz in ((2, 180), (3, 220)):
        samples, rate = copies.read(row)
        assert len(samples) == pytest.approx(len(tone) * 200 / hz, abs=1)
        expected = 0.5 * np.sin(2 * np.pi * hz * np.arange(len(samples)) / rate)
        np.testing.assert_allclose(samples[500:-500], expected[500:-500], atol=0.01)


def test_new_voices_train_the_back_end_but_are_held_out_with_their_speakers(cli, here, corpus, monkeypatch):
    trained, retrain = [], vb.Backend.retrained
    monkeypatch.setattr(vb.Backend, "retrained", lambda self, train: (trained.append(train), retrain(self, train))[1])
    small = "--set ubm.components=16 --set ivector.rank=20 --set field.calibration_copies=100"
    cli(f"run ivector -o out {small} --train", corpus / "train", "--eval", corpus / "eval")
    (rest,) = trained
    voices = {name for name in rest.facts["speaker"] if "speed" in name}
    real = set(rest.facts["speaker"]) - voices
    assert voices == {f"{name} (speed {speed})" for name in real for speed in (0.9, 1.1)}
    assert not real & set(vb.load("out/pilot.shared-copies.emb.h5").facts["speaker"])
    assert "On 30 held-out training speakers" in vb.load("out/backend.h5").reasons_[0]
