import numpy as np
import pytest
from helpers import random_covariance
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import voxbayes as vb
from voxbayes.compute.device import PLAIN_CPU


def log_joint(ubm, frames):
    covariances = [c if c.ndim == 2 else np.diag(c) for c in ubm.covariances_]
    return np.column_stack(
        [multivariate_normal(m, c).logpdf(frames) for m, c in zip(ubm.means_, covariances, strict=True)]
    ) + np.log(ubm.weights_)


@pytest.fixture(scope="module")
def mixture():
    rng = np.random.default_rng(0)
    weights = np.array([0.1, 0.2, 0.3, 0.4])
    means = 500 + 4 * rng.standard_normal((4, 5))
    covariances = np.array([random_covariance(rng, 5, 2) for _ in weights])
    frames = np.vstack(
        [rng.multivariate_normal(m, c, int(w * 40_000)) for w, m, c in zip(weights, means, covariances, strict=True)]
    )
    return weights, means, covariances, rng.permutation(frames).astype(np.float32)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_known_parameters_are_recovered(mixture, covariance):
    weights, means, covariances, frames = mixture
    ubm = vb.UBM(4, covariance, iterations=15, frames_per_component=10_000).fit(frames)
    order = np.argsort(ubm.weights_)
    np.testing.assert_allclose(ubm.weights_[order], weights, atol=0.01)
    np.testing.assert_allclose(ubm.means_[order], means, atol=0.08)
    expected = covariances if covariance == "full" else np.diagonal(covariances, axis1=1, axis2=2)
    np.testing.assert_allclose(ubm.covariances_[order], expected, atol=0.15)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_likelihood_never_falls(utterances, covariance):
    curve = vb.UBM(12, covariance, iterations=8).fit(utterances).log_likelihoods_
    assert np.diff(curve).min() > 0


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
@pytest.mark.parametrize("floor", [0, 0.025])
def test_statistics_equal_the_dense_formula(mixture, covariance, floor):
    frames = mixture[3][:700]
    ubm = vb.UBM(37, covariance, preselect=37, min_posterior=floor).fit(mixture[3])
    posteriors = softmax(log_joint(ubm, frames), axis=1)
    posteriors *= posteriors >= floor
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    zeroth, first = ubm.transform([frames]).read(slice(None))
    np.testing.assert_allclose(zeroth[0], posteriors.sum(axis=0), atol=0.06 if floor else 2e-3)
    np.testing.assert_allclose(
        first[0] / zeroth[0, :, None], posteriors.T @ frames / posteriors.sum(axis=0)[:, None], atol=0.02
    )
    assert ubm.score(frames) == pytest.approx(logsumexp(log_joint(ubm, frames), axis=1).mean(), abs=1e-3)


def test_preselection_rescores_the_best_diagonal_components(mixture):
    frames = mixture[3][:300]
    ubm = vb.UBM(24, "full", preselect=3, min_posterior=0).fit(mixture[3])
    diagonal = vb.UBM.from_node(ubm.to_node())
    diagonal.covariances_ = np.diagonal(ubm.covariances_, axis1=1, axis2=2)
    rough = log_joint(diagonal, frames)
    chosen = rough >= np.sort(rough, axis=1)[:, -3:-2]
    expected = softmax(np.where(chosen, log_joint(ubm, frames), -np.inf), axis=1).sum(axis=0)
    np.testing.assert_allclose(ubm.transform([frames]).zeroth[:][0], expected, atol=2e-3)


def test_a_large_mixtures_sketch_moves_almost_no_posterior_mass(tmp_path):
    rng, ubm = np.random.default_rng(0), vb.UBM(500)
    ubm.weights_ = np.full(500, 1 / 500)
    ubm.means_ = rng.standard_normal((500, 30)) * np.geomspace(2, 0.1, 30)
    ubm.covariances_ = rng.lognormal(0, np.geomspace(0.4, 0.05, 30), (500, 30))
    frames = np.tile(ubm.means_, (4, 1)) + rng.standard_normal((2000, 30))
    posteriors = softmax(log_joint(ubm, frames), axis=1)
    posteriors *= posteriors >= 0.025
    expected = posteriors / posteriors.sum(axis=1, keepdims=True)
    assert np.abs(ubm.transform(frames[:, None]).zeroth[:] - expected).sum() / 2 < 1e-3 * len(frames)
    vb.export(ubm, tmp_path / "final.dubm", "kaldi")
    assert not vb.load(tmp_path / "final.dubm").sketch


@pytest.fixture(scope="module")
def large_ubm(shared):
    """With frames of speakers whom it has not heard."""
    audio = vb.read_utterances(shared / "speech/libri-train.tsv").take(slice(0, None, 25))
    features = vb.Features.preset("16k")
    frames = [features.transform(*audio.read(row)) for row in range(len(audio))]
    return vb.UBM(500, features=features).fit(np.concatenate(frames[10:])), np.concatenate(frames[:10])[::3]


def test_the_sketch_moves_under_a_hundredth_of_the_mass_on_speech(large_ubm):
    ubm, frames = large_ubm
    exact = vb.UBM.from_node(ubm.to_node())
    exact.sketch = False
    quick, slow = (own.transform(frames[:, None]).zeroth[:] for own in (ubm, exact))
    assert 0 < np.abs(quick - slow).sum() / 2 < 0.01 * len(frames)


def test_whole_arrays_pass_over_the_same_groups(large_ubm):
    ubm, frames = large_ubm
    expected = ubm.transform(frames[:, None]).zeroth[:]
    with vb.using(PLAIN_CPU):
        assert np.abs(ubm.transform(frames[:, None]).zeroth[:] - expected).sum() / 2 < 1e-4 * len(frames)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_the_leading_features_align_and_all_are_summed(mixture, covariance):
    frames = mixture[3]
    ubm = vb.UBM(6, covariance, min_posterior=0, temperature=2, aligning_features=3).fit(frames)
    covariances = [(c if c.ndim == 2 else np.diag(c))[:3, :3] for c in ubm.covariances_]
    densities = [multivariate_normal(m[:3], c) for m, c in zip(ubm.means_, covariances, strict=True)]
    logs = np.column_stack([own.logpdf(frames[:200, :3]) for own in densities]) + np.log(ubm.weights_)
    expected = softmax(logs / 2, axis=1)
    zeroth, first = ubm.transform([frames[:200]]).read(slice(None))
    np.testing.assert_allclose(zeroth[0], expected.sum(axis=0), rtol=1e-3)
    np.testing.assert_allclose(first[0], expected.T @ frames[:200], rtol=1e-3)

    plain = vb.UBM(6, covariance)
    plain.weights_, plain.means_, plain.covariances_ = ubm.aligning_mixture
    np.testing.assert_allclose(softmax(log_joint(plain, frames[:200]), axis=1), expected, atol=1e-6)


def test_the_other_features_moments_are_learned_too():
    rng = np.random.default_rng(0)
    labels = rng.choice(2, 20_000, p=[0.2, 0.8])
    frames = np.array([[-10, 1], [10, 2]])[labels] + np.array([[1, 3], [1, 0.5]])[labels] * rng.normal(size=(20_000, 2))
    ubm = vb.UBM(2, frames_per_component=10_000, iterations=10, aligning_features=1).fit(frames)
    order = np.argsort(ubm.means_[:, 0])
    np.testing.assert_allclose(ubm.means_[order, 1], [1, 2], atol=0.1)
    np.testing.assert_allclose(ubm.covariances_[order, 1], [9, 0.25], rtol=0.05)


@pytest.mark.parametrize(("deltas", "asked", "expected"), [(2, None, 32), (0, None, 20), (2, 45, 45), (1, 99, 40)])
def test_how_many_features_align(utterances, deltas, asked, expected):
    ubm = vb.UBM(2, features=vb.Features.preset("16k", deltas=deltas), aligning_features=asked)
    assert ubm.fit(utterances.take(slice(4))).aligning_features_ == expected


def test_constant_and_repeated_frames_still_train():
    frames = np.repeat(np.random.default_rng(0).standard_normal((30, 3)) * [1, 1, 0], 50, axis=0)
    assert np.isfinite(vb.UBM(64, "full").fit(frames).score(frames))


def test_bad_frames_are_refused():
    with pytest.raises(vb.InputError, match="frame 1 holds NaN"):
        vb.UBM(1).fit(np.array([[0.0], [np.nan]]))
    with pytest.raises(vb.InputError, match="too few for 64"):
        vb.UBM(64).fit(np.zeros((100, 3)))


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_a_temperature_divides_the_log_densities(covariance):
    frames = np.random.default_rng(0).standard_normal((3000, 4)) ** 3
    ubm = vb.UBM(6, covariance, min_posterior=0, temperature=2.5).fit(frames)
    parts = zip(*ubm.mixture, strict=True)
    logs = np.column_stack([np.log(w) + multivariate_normal(m, c).logpdf(frames[:200]) for w, m, c in parts])
    expected = softmax(logs / 2.5, axis=1)
    zeroth, first = ubm.transform([frames[:200]]).read(slice(None))
    np.testing.assert_allclose(zeroth[0], expected.sum(axis=0), rtol=1e-3)
    np.testing.assert_allclose(first[0], expected.T @ frames[:200], atol=0.05)
