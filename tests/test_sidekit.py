import shutil

import h5py
import numpy as np
import pytest
from helpers import Population, pairs

import voxbayes as vb


@pytest.fixture
def folder(shared):
    return shared / "reference" / "sidekit"


@pytest.mark.parametrize("state", ["raw", "centred", "whitened"])
def test_sidekits_chain_gives_its_ivectors(folder, here, cli, state):
    shutil.copyfile(folder / "chain/stats.h5", "stats.h5")
    with h5py.File("stats.h5", "r+") as stats, h5py.File(folder / "chain/ubm.h5") as ubm:
        if state != "raw":
            centred = stats["stat1"][:] - np.repeat(stats["stat0"][:], 13, axis=1) * ubm["mu"][:].ravel()
            stats["stat1"][:] = centred * (np.sqrt(ubm["invcov"][:].ravel()) if state == "whitened" else 1)
    cli("convert", folder / "chain/ubm.h5", folder / "chain/tv.h5", "-o extractor.h5")
    cli("embed extractor.h5 stats.h5 -o ours.h5")
    ours, theirs = vb.load("ours.h5"), vb.load(folder / "chain/ivectors.h5")
    assert (ours.ids.tolist(), ours.facts["speaker"][0]) == (theirs.ids.tolist(), "116")
    np.testing.assert_allclose(ours.vectors, theirs.vectors, atol=1e-3)


def test_a_ubm_and_statistics_give_scores_with_one_command(folder, here, cli):
    cli("run ivector -o out --set ivector.rank=20 --train", folder / "chain/stats.h5", "--ubm", folder / "chain/ubm.h5")
    assert vb.evaluate(vb.read_scores("out/scores.txt"), vb.read_trials("out/key.txt")).eer < 0.3


def test_real_lists_and_models(folder):
    key = vb.read_trials(folder / "hyperion_key.h5")
    assert (key.target.sum(), (~key.target).sum()) == (708, 29665)
    scores = vb.read_scores(folder / "test_scores_32.h5")
    with h5py.File(folder / "test_scores_32.h5") as file, h5py.File(folder / "ubm_32.h5") as ubm:
        np.testing.assert_array_equal(scores.values, file["scores"][:].ravel())
        np.testing.assert_allclose(vb.load(folder / "ubm_32.h5").covariances_, 1 / ubm["invcov"][:])
    assert pairs(vb.read_trials(folder / "test_ndx.h5")) == pairs(scores.trials)
    enrollment = vb.read_enrollment(folder / "idmap_enroll.h5")
    assert (len(enrollment.models), enrollment.models[0], enrollment.segments[1]) == (
        600,
        "MS01",
        "enroll/MS01_01_02.wav",
    )
    faulty = vb.read_trials(folder / "key.h5")  # no non-targets, so it cannot be told from a trial list
    assert (len(faulty), faulty.target) == (2100, None)


@pytest.mark.parametrize(
    "name", ["ubm_32.h5", "chain/stats.h5", "chain/ivectors.h5", "idmap_enroll.h5", "test_ndx.h5", "test_scores_32.h5"]
)
def test_what_we_write_back_equals_sidekits_file(folder, here, cli, name):
    cli("convert", folder / name, "-o ours.h5")
    cli("convert ours.h5 --to sidekit -o back.h5")
    with h5py.File(folder / name) as theirs, h5py.File("back.h5") as ours:
        assert set(ours) == set(theirs)
        for dataset in set(ours) - {"cov_var_ctl"}:
            if theirs[dataset].dtype.kind == "S":
                assert ours[dataset][:].tolist() == theirs[dataset][:].tolist()
            else:
                np.testing.assert_allclose(ours[dataset], theirs[dataset], rtol=1e-9)


@pytest.mark.parametrize("to", ["sidekit", "bosaris"])
def test_keys_scores_and_plda_round_trip(here, to):
    data = Population().sample(30)
    backend = vb.Backend([], vb.PLDA(6)).fit(data)
    key = vb.draw_trials(data.facts, nontargets=300)
    vb.export(scores := backend.score(data, key), "scores.h5", to)
    vb.export(key, "key.h5", to)
    vb.export(backend, "plda.h5", "sidekit")
    assert vb.evaluate(vb.read_scores("scores.h5"), vb.read_trials("key.h5")).flat() == pytest.approx(
        vb.evaluate(scores).flat()
    )
    np.testing.assert_allclose(vb.assemble([vb.load("plda.h5")]).score(data, key).values, scores.values, atol=1e-3)


def test_statistics_whitened_by_a_full_ubm_or_made_by_another(utterances):
    ubm = vb.UBM(4, "full").fit(utterances)
    zeroth, first = ubm.transform(utterances).read(slice(None))
    whitened = np.einsum(
        "ucf,cfg->ucg", first - zeroth[:, :, None] * ubm.means_, np.linalg.cholesky(np.linalg.inv(ubm.covariances_))
    )
    np.testing.assert_allclose(ubm.adopt(vb.Stats(zeroth, whitened)).first[:], first, atol=0.01)
    with pytest.raises(vb.InputError, match="do not lie around"):
        ubm.adopt(vb.Stats(zeroth, first + 50 * zeroth[:, :, None]))
