import numpy as np
import pytest
from scipy.linalg import block_diag, subspace_angles

import voxbayes as vb
from voxbayes.data.quality import Quality


def plain_ivectors(extractor, stats):
    loadings = extractor.loadings_.reshape(-1, extractor.dim).astype(np.float64)
    precision = block_diag(*(np.linalg.inv(c if c.ndim == 2 else np.diag(c)) for c in extractor.covariances_))
    for zeroth, first in zip(*stats.read(slice(None)), strict=True):
        counts = np.repeat(zeroth.astype(np.float64), first.shape[1])
        posterior = np.eye(extractor.rank) + loadings.T @ precision @ (counts[:, None] * loadings)
        yield np.linalg.solve(posterior, loadings.T @ precision @ (first.ravel() - counts * extractor.means_.ravel()))


@pytest.mark.parametrize(("covariance", "rank"), [("diagonal", 20), ("full", 7), ("diagonal", 75)])
def test_ivectors_equal_the_float64_formula(utterances, covariance, rank):
    stats = vb.UBM(8, covariance).fit(utterances).transform(utterances)
    extractor = vb.IVectorExtractor(rank, iterations=6, smoothing=0).fit(stats)
    some = stats.take(slice(20))
    np.testing.assert_allclose(extractor.transform(some).vectors, list(plain_ivectors(extractor, some)), atol=2e-3)
    assert np.diff(extractor.log_likelihoods_).min() > 0


def test_a_known_subspace_is_recovered():
    rng = np.random.default_rng(0)
    ubm = vb.UBM(6).fit(rng.standard_normal((5000, 4)))
    loadings = 0.4 * rng.standard_normal((6, 4, 3))
    factors = rng.standard_normal((3000, 3))
    zeroth = rng.uniform(0, 30, (3000, 6))
    noise = np.sqrt(zeroth[:, :, None] * ubm.covariances_) * rng.standard_normal((3000, 6, 4))
    first = zeroth[:, :, None] * (ubm.means_ + 0.2 + np.einsum("cfr,ur->ucf", loadings, factors)) + noise
    extractor = vb.IVectorExtractor(3, iterations=15, posterior_scale=1).fit(stats := vb.Stats(zeroth, first), ubm)
    found = extractor.loadings_.reshape(-1, 3)
    true = loadings.reshape(-1, 3)
    assert subspace_angles(found, true).max() < 0.03
    np.testing.assert_allclose(found @ found.T, true @ true.T, atol=0.08)
    np.testing.assert_allclose(extractor.means_, ubm.means_ + 0.2, atol=0.05)
    np.testing.assert_allclose(np.cov(extractor.transform(stats).vectors.T), np.eye(3), atol=0.06)


def test_smoothing_brings_a_small_corpus_nearer_the_truth_and_leaves_a_large_one():
    rng = np.random.default_rng(0)
    ubm = vb.UBM(40).fit(rng.standard_normal((20_000, 6)))
    true = 0.1 * np.einsum("cp,pfr->cfr", rng.standard_normal((40, 3)), rng.standard_normal((3, 6, 4)))  # 3 patterns

    def error(recordings, smoothing):
        rng = np.random.default_rng(1)
        zeroth = rng.uniform(0, 4, (recordings, 40))
        means = ubm.means_ + np.einsum("cfr,ur->ucf", true, rng.standard_normal((recordings, 4)))
        noise = np.sqrt(zeroth[:, :, None] * ubm.covariances_) * rng.standard_normal(means.shape)
        extractor = vb.IVectorExtractor(4, iterations=4, posterior_scale=1, smoothing=smoothing)
        found = extractor.fit(vb.Stats(zeroth, zeroth[:, :, None] * means + noise), ubm).loadings_
        return subspace_angles(found.reshape(-1, 4), true.reshape(-1, 4)).mean(), found

    assert error(100, 1)[0] < 0.85 * error(100, 0)[0]
    smooth, plain = (error(20_000, smoothing)[1] for smoothing in (1, 0))
    assert np.linalg.norm(smooth - plain) < 0.03 * np.linalg.norm(plain)


def test_audio_and_stored_statistics_give_the_same(extractor, stats, utterances, tmp_path):
    stats.save(tmp_path / "stats.h5")
    stored = vb.Stats.load(tmp_path / "stats.h5")
    from_audio = extractor.transform(utterances)
    np.testing.assert_array_equal(extractor.transform(stored).vectors, from_audio.vectors)
    assert list(from_audio.facts) == ["id", "speaker", "session", "gender", "duration", "sample_rate", *Quality._fields]
    streamed = extractor.clone().fit(utterances, extractor.ubm_)
    np.testing.assert_array_equal(streamed.loadings_, extractor.loadings_)


def test_results_do_not_depend_on_jobs(utterances):
    def train(jobs):
        with vb.using(jobs=jobs):
            stats = vb.UBM(32).fit(utterances).transform(utterances)
            return vb.Backend().fit(vb.IVectorExtractor(50, iterations=2).fit(stats).transform(stats)).fingerprint

    assert train(1) == train(3)


def test_statistics_of_another_ubm_are_refused(extractor, utterances):
    with pytest.raises(vb.InputError, match="come from UBM"):
        extractor.transform(vb.UBM(16, seed=1).fit(utterances).transform(utterances))
    with pytest.raises(vb.InputError, match=r"\(8, 60\), but the UBM has \(16, 60\)"):
        extractor.transform(vb.UBM(8).fit(utterances).transform(utterances))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-1, "negative"), (0, "no speech")])
def test_bad_statistics_are_named(extractor, stats, value, message):
    zeroth, first = map(np.copy, stats.read(slice(None)))
    zeroth[5] = value
    with pytest.raises(vb.InputError, match=f"{stats.ids[5]}.*{message}"):
        extractor.transform(vb.Stats(zeroth, first, stats.ids, stats.ubm))
