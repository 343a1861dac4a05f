"""The benchmarks' peers do the same work as we do, and their data is laid out as the tables need."""

import numpy as np
import pytest
import soundfile
from helpers import needs_kaldi

import voxbayes as vb
from voxbayes.experiments.benchmarks import corpora
from voxbayes.experiments.benchmarks.harness import Row, Run
from voxbayes.experiments.benchmarks.kaldi_recipe import KaldiRecipe
from voxbayes.experiments.benchmarks.peers import TorchIVectors
from voxbayes.frontend.ivector.variability import e_step


def test_a_command_is_set_against_a_command_and_a_call_against_a_call():
    cells = Row("", "", 1.0, Run(4.0, 10), {"theirs": Run(8.0), "library": 3.0, "absent": None}).cells()
    assert (cells[3], cells[5]) == ("**2.0 ×** theirs (8 s)", "**3.0 ×** library (3 s)")


@pytest.mark.parametrize("triangular", [False, True])
def test_batched_torch_gives_our_ivectors_and_sums(extractor, stats, triangular):
    pytest.importorskip("torch")
    zeroth, first = stats.read(slice(None))
    deviations = np.sqrt(extractor.covariances_, dtype=np.float32)
    peer = TorchIVectors(extractor.loadings_ / deviations[:, :, None])
    whitened = ((first - zeroth[:, :, None] * extractor.means_) / deviations).astype(np.float32)
    np.testing.assert_allclose(
        peer.run(zeroth, whitened, accumulate=True, triangular=triangular),
        extractor.transform(stats).vectors,
        atol=1e-3,
    )
    ours = e_step(extractor.subspace, extractor.covariances_, [(zeroth, first.reshape(len(first), -1))])
    rows, columns = np.tril_indices(extractor.dim)
    np.testing.assert_allclose(peer.second.numpy()[:, rows * extractor.dim + columns], ours.second, rtol=1e-3, atol=0.1)


@needs_kaldi
def test_kaldis_recipe_tells_voices_apart(here, corpus, utterances):
    recipe, test = KaldiRecipe(components=8, rank=20, lda=15), vb.read_utterances(corpus / "eval" / "list.tsv")
    recipe.train(utterances.take(slice(150)), utterances.take(slice(150, None)))
    key = vb.draw_trials(test.facts)
    assert vb.evaluate(recipe.score(test, key, None, adapted=True), key).eer < 0.3
    assert min(recipe.seconds.values()) > 0


def test_the_speech_sets_are_made_from_the_corpora(tmp_path, monkeypatch):
    libri, ocean, speech = (tmp_path / name for name in ("LibriSpeech", "speechocean762", "speech"))
    sound = np.random.default_rng(0).normal(0, 0.1, 1600)

    def record(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, sound, 16000)

    parts = {"dev-clean": [1], "dev-other": [2], "train-clean-5": [3], "train-clean-100": [3, 4], "test-clean": [5, 6]}
    for part, speakers in parts.items():
        for speaker, chapter, take in ((own, *rest) for own in speakers for rest in np.ndindex(2, 2)):
            record(libri / part / f"{speaker}/{chapter}/{speaker}-{chapter}-{take}.flac")
    (libri / "SPEAKERS.TXT").write_text(";ID |SEX| SUBSET\n" + "".join(f"{k}  | F | x | 8.0 | |A|\n" for k in range(7)))
    for part, speakers in {"train": ["0001", "0002", "0003"], "test": ["0004", "0005"]}.items():
        owners = {f"0{speaker}{take:04d}": speaker for speaker in speakers for take in range(10)}
        paths = {name: f"WAVE/SPEAKER{speaker}/{name}.WAV" for name, speaker in owners.items()}
        tables = {"utt2spk": owners, "wav.scp": paths}
        tables |= {"spk2gender": dict.fromkeys(speakers, "m"), "spk2age": dict.fromkeys(speakers, 7)}
        (ocean / part).mkdir(parents=True)
        for name, table in tables.items():
            (ocean / part / name).write_text("".join(f"{key}\t{value}\n" for key, value in table.items()))
        for path in paths.values():
            record(ocean / path)
    monkeypatch.setattr(corpora, "_OCEAN_SPEAKERS", {"ocean-eval": 2, "ocean-dev": 2, "ocean-unlabeled": 1})
    corpora.main(libri, ocean, speech)

    train, dev, test = (
        vb.read_utterances(speech / f"{name}.tsv") for name in ("libri-train", "ocean-dev", "ocean-eval")
    )
    assert np.unique(train.facts["speaker"], return_counts=True)[1].tolist() == [4, 4, 4, 1]
    assert len(train.read(0)[0]) == len(sound)
    assert not set(dev.facts["speaker"]) & set(test.facts["speaker"])
    assert "speaker" not in vb.read_utterances(speech / "ocean-unlabeled.tsv").facts
    assert vb.read_trials(speech / "libri-eval.trials").target.sum() == 8
    key, enrollment = (
        vb.read_trials(speech / "ocean-eval.key.tsv"),
        vb.read_enrollment(speech / "ocean-eval.enrollment.tsv"),
    )
    assert (len(key), key.target.sum(), len(enrollment.segments)) == (32, 16, 16)
    assert not set(enrollment.segments) & set(key.test.ids)
