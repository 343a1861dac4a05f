"""Statistics go to their place in the output once, and a job that was stopped resumes with the right rows."""

import os
import shutil
import threading

import h5py
import numpy as np
import pytest

import voxbayes as vb
from voxbayes.core import spool
from voxbayes.core.work import Work, deliver
from voxbayes.frontend import recordings
from voxbayes.frontend.ivector.sums import Sums


@pytest.fixture
def audio(utterances, tmp_path, monkeypatch):
    """Ten files of its own, in shards of four."""
    monkeypatch.setattr(recordings, "SHARD", 4)
    few = utterances.take(slice(10))
    paths = [str(shutil.copy2(path, tmp_path / f"{row}.wav")) for row, path in enumerate(few.facts["path"])]
    return few.with_facts(few.facts.assign(path=paths))


@pytest.fixture
def aligned(monkeypatch):
    """Grows by one for each recording that is aligned."""
    rows, add = [], Sums.add
    monkeypatch.setattr(Sums, "add", lambda self, own, frames: (rows.extend(own), add(self, own, frames)))
    return rows


def assert_same(stats, expected):
    assert list(stats.ids) == list(expected.ids)
    for found, wanted in zip(stats.read(slice(None)), expected.read(slice(None)), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_the_rows_become_the_output_without_a_copy(ubm, audio, tmp_path):
    stats, expected = ubm.transform(audio, work=Work(tmp_path / "work")), ubm.transform(audio)
    written = stats.first.unwrapped().path.stat()
    deliver(stats, output := tmp_path / "stats.h5")
    assert os.path.samestat(output.stat(), written)
    assert_same(vb.load(output), expected)
    with h5py.File(output) as file:
        np.testing.assert_array_equal(file["first"], expected.first[:])
    assert_same(ubm.transform(audio, work=Work(tmp_path / "work")), expected)  # the notes that stayed count no more


@pytest.mark.parametrize("rows", [slice(1), slice(5), [3, 1, 9, 8, 7]])
def test_any_part_of_them_is_delivered(ubm, audio, tmp_path, rows):
    for stats in (
        ubm.transform(audio.take(rows), work=Work(tmp_path)),
        ubm.transform(audio, work=Work(tmp_path)).take(rows),
    ):
        deliver(stats, tmp_path / "stats.h5")
        assert_same(vb.load(tmp_path / "stats.h5"), ubm.transform(audio.take(rows)))


def test_rows_too_few_to_fill_a_page_are_copied(audio, tmp_path):
    tiny = vb.UBM(1).fit(audio)
    deliver(tiny.transform(audio, work=Work(tmp_path / "work")), tmp_path / "stats.h5")
    assert_same(vb.load(tmp_path / "stats.h5"), tiny.transform(audio))


def test_skipped_recordings_leave_no_gap(ubm, audio, tmp_path):
    for row in (0, 4, 5, 6, 7):
        (tmp_path / f"{row}.wav").write_bytes(b"")
    deliver(ubm.transform(audio, work=Work(tmp_path / "work"), skipped={}), tmp_path / "stats.h5")
    assert_same(vb.load(tmp_path / "stats.h5"), ubm.transform(audio.take([1, 2, 3, 8, 9])))


def test_only_a_changed_shard_is_done_again_even_if_it_changes_back(ubm, audio, tmp_path, aligned):
    work, original = Work(tmp_path / "work"), shutil.copy2(tmp_path / "5.wav", tmp_path / "kept.wav")
    ubm.transform(audio, work=work)
    for source in (tmp_path / "0.wav", original):
        shutil.copy2(source, tmp_path / "5.wav")
        aligned.clear()
        stats = ubm.transform(audio, work=work)
        assert len(aligned) == 4
        assert_same(stats, ubm.transform(audio))


def test_a_failure_at_the_very_end_loses_nothing(ubm, audio, tmp_path, aligned, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    work, output = Work(tmp_path / "work"), tmp_path / "stats.h5"
    output.write_text("earlier")
    with monkeypatch.context() as patch, pytest.raises(vb.InputError, match="No space left"):
        patch.setattr(spool.shutil, "move", refuse)
        deliver(ubm.transform(audio, work=work), output)
    assert output.read_text() == "earlier"
    deliver(ubm.transform(audio, work=work), output)
    assert len(aligned) == len(audio)
    assert_same(vb.load(output), ubm.transform(audio))


def test_a_flush_that_fails_in_the_background_is_reported(tmp_path, monkeypatch):
    """The system tells of a lost write only once, so the last flush would succeed."""
    rows, _ = Work(tmp_path / "work").spool((2, 3))
    failed = threading.Event()

    def fail_once(descriptor):
        if not failed.is_set():
            failed.set()
            raise OSError(5, "Input/output error")

    monkeypatch.setattr(spool.os, "fsync", fail_once)
    with pytest.raises(vb.InputError, match="Input/output error"), rows.flushing():
        assert failed.wait(60)
