import numpy as np
import pytest
from helpers import Population

import voxbayes as vb

DATA = Population(dim=40, noise=0.5).sample(30, each=np.arange(30) % 15 + 6)


def test_the_command_drops_short_recordings_and_its_labels_train(cli, here):
    vb.write_embeddings("u.ark", DATA)
    (here / "utt2dur").write_text("".join(f"{name} {0.5 if row < 4 else 3}\n" for row, name in enumerate(DATA.ids)))
    cli("pseudo-label u.ark --labels utt2dur -o labels.tsv")
    labels = vb.read_labels("labels.tsv")
    assert (list(labels), labels.ids.tolist()) == (["id", "speaker"], DATA.ids.tolist())
    assert np.flatnonzero(labels["speaker"] == "-").tolist() == [0, 1, 2, 3]
    assert len(set(labels["speaker"])) - 1 == pytest.approx(30, rel=0.15)
    assert (here / "labels.count.png").read_bytes().startswith(b"\x89PNG")
    assert "Leaving out 4 recordings" in cli("train-backend u.ark --labels labels.tsv -o backend.h5").stderr
    cli("run ivector --train u.ark --labels labels.tsv -o out")
    DATA.save("known.h5")
    assert (
        "30 given speakers: purity 0.9"
        in cli("pseudo-label known.h5 --backend backend.h5 --set pseudo.speakers=29 -o again.tsv").stdout
    )


@pytest.mark.parametrize("settings", [{}, {"method": "kmeans"}, {"rounds": 3}, {"purify": True}])
def test_labels_agree_with_the_truth(settings):
    agreement = vb.PseudoLabeler(**settings).fit(DATA).agreement(DATA.facts)
    assert agreement["purity"] > 0.9
    assert agreement["nmi"] > 0.95


def test_purifying_drops_strays():
    strays = np.random.default_rng(0).standard_normal((20, 40)) * DATA.vectors.std() + DATA.vectors.mean(axis=0)
    speakers = vb.PseudoLabeler(30, purify=True, max_angle=58).fit(np.vstack([strays, DATA.vectors])).labels_["speaker"]
    assert np.mean(speakers[:20] == "-") > 0.5 > 0.05 > np.mean(speakers[20:] == "-")
