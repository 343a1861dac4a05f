"""Turns and their files, the error rate, VBx, and choosing among a recording's voices."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from helpers import Population

import voxbayes as vb
from voxbayes.backend.diarization import speakers
from voxbayes.backend.diarization.vbx import Weights, vbx
from voxbayes.backend.transforms.length import unit_rows
from voxbayes.data import stretches
from voxbayes.data.voices import Voice
from voxbayes.experiments.benchmarks.diarization import plain_vbx
from voxbayes.frontend import analysis

RATE = 16000
RTTM = "SPEAKER call 1 0.5 3 <NA> <NA> ann <NA> <NA>\nSPEAKER call 1 3.25 4.5 <NA> <NA> bob <NA> <NA>\n"


def random_turns(rng, count, names):
    starts = rng.uniform(0, 60, count).round(2)
    return vb.Turns(
        rng.choice(["a", "b"], count), starts, starts + rng.uniform(0.1, 6, count).round(2), rng.choice(names, count)
    )


@pytest.mark.filterwarnings("ignore:'uem' was approximated")
@pytest.mark.parametrize(("collar", "skip_overlap"), [(0, False), (0.25, False), (0, True), (0.25, True)])
def test_the_error_rate_is_pyannotes(collar, skip_overlap):
    metrics, core = pytest.importorskip("pyannote.metrics.diarization"), pytest.importorskip("pyannote.core")

    def annotation(turns):
        found = core.Annotation()
        for track, (start, end, speaker) in enumerate(zip(turns.start, turns.end, turns.speaker, strict=True)):
            found[core.Segment(start, end), track] = speaker
        return found

    for seed in range(5):
        rng = np.random.default_rng(seed)
        reference, turns = random_turns(rng, 30, list("xyz")), random_turns(rng, 36, list("1234"))
        theirs = metrics.DiarizationErrorRate(2 * collar, skip_overlap)
        for name, own in reference.by_recording().items():
            theirs(annotation(own), annotation(turns.by_recording()[name]))
        ours = vb.evaluate_turns(turns, reference, collar=collar, skip_overlap=skip_overlap)
        parts = [theirs[name] for name in ("total", "missed detection", "false alarm", "confusion")]
        assert [*ours.total, ours.der] == pytest.approx([*parts, abs(theirs)], abs=1e-4)


def test_a_recording_without_turns_is_all_missed():
    reference = vb.Turns(["a", "b"], [0, 0], [3, 1], ["x", "y"])
    assert vb.evaluate_turns(vb.Turns(["a.wav"], [0], [3], ["1"]), reference).total == (4, 1, 0, 0)
    with pytest.raises(vb.InputError, match="share no recording"):
        vb.evaluate_turns(vb.Turns(["c"], [0], [3], ["1"]), reference)


@pytest.mark.parametrize(
    "text",
    [
        RTTM,
        "\ufeff;; made by hand\r\n\r\n" + RTTM.replace("\n", "\r\n").replace(" ", " \t"),
        "SPKR-INFO call 1 <NA> <NA> <NA> unknown ann <NA>\n" + RTTM.replace(" <NA> <NA>\n", " 0.9\n").replace(".", ","),
    ],
)
def test_rttm_as_people_save_it(here, text):
    (here / "turns.gz").write_bytes(gzip.compress(text.encode()))
    turns = vb.load("turns.gz")
    assert (turns.speaker.tolist(), turns.times.tolist()) == (["ann", "bob"], [[0.5, 3.5], [3.25, 7.75]])
    for name in ("copy.rttm", "copy.h5"):
        vb.write_turns(name, turns)
        assert vb.read_turns(name).fingerprint == turns.fingerprint


@pytest.mark.parametrize(("old", "new"), [("bob", "bob lee"), ("1 3.25", "x 1 3.25"), ("4.5", "-1"), ("3.25", "nan")])
def test_a_bad_turn_is_named_by_its_line(here, old, new):
    (here / "bad.rttm").write_text(RTTM.replace(old, new))
    with pytest.raises(vb.InputError, match=r"bad\.rttm, line 2"):
        vb.read_turns("bad.rttm")


def test_rttm_cuts_audio_into_speakers(here, cli):
    samples = np.arange(8 * RATE, dtype=np.float32) / (8 * RATE)
    soundfile.write("my call.wav", samples, RATE, "FLOAT")
    (here / "turns.rttm").write_text(RTTM.replace("call", "my_call") + "SPEAKER my_call 1 7.5 0.5 <NA> <NA> ann\n")
    for rows in (vb.read_utterances("turns.rttm"), vb.read_utterances("my call.wav", turns="turns.rttm")):
        assert rows.facts["stretches"].tolist() == ["0.5-3.25 7.75-8", "3.5-7.5"]  # without the overlaps
        assert np.array_equal(rows.read(0)[0], np.r_[samples[8000:52000], samples[124000:]])
        assert np.array_equal(rows.read(1, (1, 2))[0], samples[72000:88000])
    with pytest.raises(vb.InputError, match="do not lie within its 8 s"):
        rows.with_facts(rows.facts.assign(stretches=["1-2 7-9", "x"])).read(0)
    assert "Turns, not" in cli.fails("calibrate turns.rttm --key turns.rttm -o c.h5")


def test_a_sliver_between_overlaps_is_no_stretch():
    turns = vb.Turns(["call"] * 3, [1.0001, 1.0003, 5], [3, 3, 6], ["ann", "bob", "ann"])
    assert stretches.as_text(turns.alone("ann")) == "5-6" and not len(turns.alone("bob"))


def conversation(population, voices, windows, seed=0):
    """The vectors of windows of 1.5 s, one every second, in turns of eight."""
    talk = population.sample(voices, windows, prefix="c")
    owners = np.arange(windows) // 8 % voices
    starts = np.arange(windows, dtype=float)
    segments = vb.Facts(range(windows), recording=["call"] * windows, start=starts, end=starts + 1.5)
    order = np.random.default_rng(seed).permutation(windows)
    reference = vb.Turns(["call"] * windows, starts + 0.25, starts + 1.25, owners)
    return vb.Embeddings(talk.vectors[owners * windows + np.arange(windows)]).take(order), segments, reference


def test_vbx_follows_its_equations():
    rng = np.random.default_rng(0)
    psi = np.geomspace(3, 0.1, 10)
    points = (rng.normal(size=(3, 10)) * np.sqrt(psi))[np.arange(150) // 10 % 3] + rng.normal(size=(150, 10))
    first = rng.integers(8, size=150)
    expected = np.unique(plain_vbx(points, psi, first, 0.8, 2, 0.9), return_inverse=True)[1]
    assert expected.max() > 0
    assert np.array_equal(vbx(points, psi, first, Weights(0.8, 2, np.full(150, 0.9))), expected)


@pytest.mark.parametrize("scorer", ["jb", "cosine"])
@pytest.mark.parametrize("voices", [1, 2, 4])
def test_speakers_are_counted_and_found(scorer, voices, monkeypatch):
    monkeypatch.setattr(speakers, "_MOST_LINKED", 100)  # as in a recording of hours
    population = Population(dim=64, noise=0.7)
    system = vb.System(None, vb.Backend(["center"], scorer).fit(population.sample(200)))
    windows, segments, reference = conversation(population, voices, 160)
    found = vb.evaluate_turns(system.diarize(windows, segments=segments), reference)
    assert found.right_count == 1 and found.der < 0.02
    for told in (1, 3, 6):
        assert len(system.diarize(windows, segments=segments, speakers=told).by_speaker()) == told


def test_short_remarks_add_up_to_a_speaker():
    """VBx has left each of the second voice's three remarks a cluster of its own, and a cough another."""
    first = np.array([0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 4, 0])
    directions = unit_rows(np.float32([[1, 0, 0], [0, 1, 0.2], [0, 1, -0.2], [0.1, 1, 0], [0.5, 0, 1]]))[first]
    times = 2 * np.arange(16.0)[:, None] + [0, 1.5]
    labels = speakers._without_brief(first, directions, times, least=1)
    assert labels.tolist() == np.isin(first, [1, 2, 3]).tolist()


def test_a_looped_recording_gains_no_speakers():
    population = Population(dim=64, noise=1.5)
    system = vb.System(None, vb.Backend(["center"]).fit(population.sample(200)))
    once = population.sample(2, 16).vectors
    looped = np.tile(once, (40, 1)) + population.rng.normal(0, 0.05, (1280, 64))
    starts = np.arange(1280.0)
    segments = vb.Facts(range(1280), recording=["call"] * 1280, start=starts, end=starts + 1)
    turns = system.diarize(vb.Embeddings(looped), segments=segments)
    assert turns.speaker.tolist() == ["call-1", "call-2"] * 40


def test_the_vbx_example(shared, cli, here):
    folder, rules = shared / "reference/vbx", "--collar 0.25 --skip-overlap --json"
    inputs = shared / "reference/kaldi/vbx.plda", folder / "ES2005a.ark"
    assert "--segments" in cli.fails("diarize", *inputs, "-o out.rttm")
    cli("diarize", *inputs, "--segments", folder / "segments", "-o out.rttm --fa 0.3 --fb 17 --stay 0.99")
    for turns in (here / "out.rttm", folder / "vbx.rttm"):
        result = json.loads(cli("eval", turns, "--key", folder / "reference.rttm", rules).stdout)
        assert result["der"] == pytest.approx(0.0706, abs=1e-4)


@pytest.fixture(scope="module")
def system(extractor, stats, corpus):
    backend = vb.Backend(["center", "length-norm"], "cosine").fit(extractor.transform(stats))
    reference = extractor.transform(vb.read_utterances(corpus / "eval/list.tsv"))
    key = vb.draw_trials(reference.facts)
    return vb.System(extractor, backend, vb.Calibration().fit(backend.score(reference, key), key))


@pytest.fixture(scope="module")
def recordings(tmp_path_factory, system):
    """Ann and Bob in a call, and each of them and Cy alone."""
    folder, rng = tmp_path_factory.mktemp("voices"), np.random.default_rng(0)
    voices = {name: Voice.draw(rng, name == "ann").on_another_day(rng) for name in ("ann", "bob", "cy")}
    for name, voice in voices.items():
        soundfile.write(folder / f"{name}.wav", voice.speak(rng, 5), RATE)
    turns = [voices[name].speak(rng, 5) for name in ("ann", "bob", "ann", "bob")]
    soundfile.write(folder / "call.wav", np.concatenate(turns), RATE)
    vb.write_turns(folder / "true.rttm", vb.Turns(["call"] * 4, [0, 5, 10, 15], [5, 10, 15, 20], ["ann", "bob"] * 2))
    system.save(folder / "system.h5")
    return folder


@pytest.fixture
def case(recordings, here):
    for path in recordings.iterdir():
        (here / path.name).symlink_to(path)


def test_a_call_is_diarized(system, case, cli, here, monkeypatch):
    soundfile.write("quiet.wav", np.zeros(RATE), RATE)
    (here / "bad.wav").write_text("no audio")
    assert "bad.wav" in cli.fails("diarize system.h5 call.wav bad.wav -o out.rttm")
    result = cli("diarize system.h5 call.wav quiet.wav bad.wav ann.wav -o out.rttm --skip-bad --plot out.svg")
    assert "No speech was found in 'quiet'" in result.stderr and (here / "out.svg").stat().st_size
    turns, reference = vb.read_turns("out.rttm"), vb.read_turns("true.rttm")
    assert list(turns.by_speaker()) == ["call-1", "call-2", "ann-1"]
    assert vb.evaluate_turns(turns, reference).total.confusion < 0.4

    monkeypatch.setattr(analysis, "PART_SECONDS", 6)  # as in a recording of hours
    assert vb.evaluate_turns(system.diarize("call.wav"), reference).total.confusion < 0.4
    given = system.diarize("call.wav", segments=vb.Facts([0], recording=["call"], start=[2], end=[9]), speakers=2)
    assert stretches.joined(given.times) == pytest.approx(np.array([[2, 9]]), abs=0.02)


def test_verify_asks_which_voice_is_meant(system, case, cli):
    message = cli.fails("verify system.h5 ann.wav call.wav")
    assert "call-2: " in message and "--speaker" in message and "--multi-speaker test" in message
    with pytest.raises(vb.SeveralVoices) as caught:
        system.verify("call.wav", "ann.wav", multi_speaker="test")  # the known side must be one voice all the same
    assert len(caught.value.turns.by_speaker()) == 2
    first, second = (system.verify("ann.wav", "call.wav", speaker=name) for name in ("call-1", "call-2"))
    assert second.llr < 0 < first.llr and "Used of call.wav" in str(first)

    samples = soundfile.read("call.wav", dtype="float32")[0]
    by_hand = system.verify("ann.wav", (np.r_[samples[: 5 * RATE], samples[10 * RATE : 15 * RATE]], RATE))
    assert system.verify("ann.wav", "call.wav", turns="true.rttm", speaker="ann").llr == pytest.approx(by_hand.llr)
    assert "bob: 10.0 s" in cli.fails("verify system.h5 ann.wav call.wav --turns true.rttm")
    assert "no speaker 'eve'" in cli.fails("verify system.h5 ann.wav call.wav --turns true.rttm --speaker eve")
    whole = system.score(["ann.wav", "call.wav"], vb.Trials.from_ids(["ann.wav"], ["call.wav"])).values[0]
    assert system.verify("ann.wav", "call.wav", multi_speaker="ignore").llr == pytest.approx(whole)


def test_every_way_gives_the_mean_of_the_voices_ratios(system, case, cli, here):
    names, gallery = ["ann", "bob", "cy"], vb.Gallery(system)
    verdicts = [system.verify(f"{name}.wav", "call.wav", multi_speaker="test") for name in names]
    each = [system.verify("bob.wav", "call.wav", speaker=name).likelihood_ratio for name in ("call-1", "call-2")]
    assert verdicts[1].likelihood_ratio == pytest.approx(np.mean(each), rel=1e-4)
    assert [verdict.voices[0].name for verdict in verdicts[:2]] == ["call-1", "call-2"]
    expected = pytest.approx([verdict.llr for verdict in verdicts], abs=1e-4)

    for name in names:
        gallery.add(name, f"{name}.wav")
    assert [gallery.verify(name, "call.wav", multi_speaker="test").llr for name in names] == expected
    found = gallery.identify("call.wav", multi_speaker="test")
    assert [found.llrs[found.names.index(name)] for name in names] == expected

    (here / "trials").write_text("ann call\nbob call\ncy call\nann bob\n")
    audio = "ann.wav bob.wav cy.wav call.wav"
    cli(f"score system.h5 {audio} --trials trials --multi-speaker test -o scores.h5 --stretches why.tsv")
    scores = vb.read_scores("scores.h5")
    assert scores.values[:3] == expected
    assert scores.values[3] == pytest.approx(system.verify("ann.wav", "bob.wav").llr, abs=1e-4)
    assert verdicts[1].voices[0].stretches in (here / "why.tsv").read_text().splitlines()[2]

    cli("verify system.h5 bob.wav call.wav --multi-speaker test --report case.html")
    page = (here / "case.html").read_text(encoding="utf-8")
    assert "One of the speakers" in page and verdicts[1].voices[0].stretches in page
    raw = replace(system, calibration=None).verify("bob.wav", "call.wav", multi_speaker="test")
    assert raw.score == max(voice.value for voice in raw.voices)


def test_enrolment_asks_too(system, case, cli):
    assert "more than one voice" in cli.fails("gallery add people.h5 bob call.wav --system system.h5")
    cli("gallery add people.h5 bob call.wav --system system.h5 --speaker call-2")
    gallery = vb.Gallery.load("people.h5")
    assert gallery.verify("bob", "bob.wav").llr > 0 > gallery.verify("bob", "ann.wav").llr
    with pytest.raises(vb.SeveralVoices):
        gallery.add_all(vb.Utterances(vb.Facts(["x"], path=["call.wav"], speaker=["eve"])))
    gallery.add_all(vb.read_utterances("call.wav", turns=vb.read_turns("true.rttm").take([0, 2])))
    assert sorted(gallery) == ["ann", "bob"]
