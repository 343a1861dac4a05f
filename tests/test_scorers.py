import numpy as np
import pytest
from helpers import Population, stacked_llr, stacked_log_density
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ive
from scipy.stats import multivariate_normal, vonmises_fisher

import voxbayes as vb
from voxbayes.backend.scorers.names import SCORERS
from voxbayes.backend.scorers.psda import log_normalizer

POPULATION = Population(dim=8)
TRAIN = POPULATION.sample(150, each=np.arange(150) % 7 + 1)
SETS = [POPULATION.sample(1, each=count).vectors for count in (1, 3, 1, 2, 5)]
FITTED = {name: kind().fit(TRAIN) for name, kind in SCORERS.items()}


def table(scorer, sets=SETS):
    return scorer.matrix(scorer.prepare(sets), scorer.prepare(sets))


def brute(score):
    return [[score(a.astype(np.float64), b.astype(np.float64)) for b in SETS] for a in SETS]


def test_the_worked_example():
    scorer = vb.JointBayesian().with_model(np.zeros(1), np.eye(1), 2 * np.eye(1))
    assert table(scorer, [np.array([[1.0], [2.0]]), np.array([[1.5]])])[0, 1] == pytest.approx(0.723927, abs=1e-5)


@pytest.mark.parametrize(
    "scorer",
    [
        *(FITTED[name] for name in ("jb", "plda", "diagonal-plda", "spherical-plda")),
        vb.JointBayesian(0.3, 0.6).fit(TRAIN),
    ],
)
def test_gaussian_scores_equal_the_stacked_gaussian(scorer):
    np.testing.assert_allclose(
        table(scorer), brute(lambda a, b: stacked_llr(a, b, scorer.mean_, *scorer.covariances)), atol=1e-3
    )


def test_kaldi_scoring_is_the_stacked_gaussian_of_rescaled_means():
    scorer = FITTED["kaldi-plda"]

    def rescaled(vectors):
        offset = vectors.mean(axis=0) - scorer.mean_
        scale = np.sqrt(8 / (offset @ np.linalg.solve(scorer.between_ + scorer.within_ / len(vectors), offset)))
        return np.tile(scorer.mean_ + scale * offset, (len(vectors), 1))

    expected = brute(lambda a, b: stacked_llr(rescaled(a), rescaled(b), scorer.mean_, *scorer.covariances))
    np.testing.assert_allclose(table(scorer), expected, atol=1e-3)


def test_cosine_is_between_the_means():
    expected = brute(lambda a, b: a.sum(0) @ b.sum(0) / np.linalg.norm(a.sum(0)) / np.linalg.norm(b.sum(0)))
    np.testing.assert_allclose(table(vb.Cosine()), expected, atol=1e-6)


def test_heavy_tailed_scores_are_the_stacked_gaussian_with_scaled_noise():
    scorer = FITTED["heavy-tailed-plda"]
    basis = np.column_stack([scorer.projection_ / np.sqrt(scorer.gains_), scorer.complement_])
    within = np.linalg.inv(basis @ basis.T)
    loadings = within @ scorer.projection_
    precision = np.linalg.inv(within)
    outside = precision - precision @ loadings @ np.linalg.solve(
        loadings.T @ precision @ loadings, loadings.T @ precision
    )

    def density(vectors):
        x = vectors - scorer.mean_
        scales = (2 + 8 - loadings.shape[1]) / (2 + np.einsum("nd,de,ne->n", x, outside, x))
        covariance = np.kron(np.diag(1 / scales), within) + np.kron(np.ones((len(x), len(x))), loadings @ loadings.T)
        return multivariate_normal(cov=covariance).logpdf(x.ravel())

    np.testing.assert_allclose(
        table(scorer), brute(lambda a, b: density(np.vstack([a, b])) - density(a) - density(b)), atol=1e-3
    )


def test_heavy_tailed_plda_beats_gaussian_on_heavy_tailed_noise():
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((5, 24)) * 0.7
    speakers = np.repeat(np.arange(400), 6)
    vectors = (rng.standard_normal((400, 5)) @ loadings)[speakers] + rng.standard_normal((2400, 24)) / np.sqrt(
        rng.chisquare(3, (2400, 1)) / 3
    )
    data = vb.Embeddings(vectors, speaker=speakers)
    train, test = data.take(speakers < 300), data.take(speakers >= 300)
    key = vb.draw_trials(test.facts)
    heavy, gaussian = (
        vb.evaluate(vb.Backend([], scorer).fit(train).score(test, key)).cllr
        for scorer in (vb.HeavyTailedPLDA(5), vb.PLDA(5))
    )
    assert heavy < 0.8 * gaussian


def test_psda_equals_integration_over_the_circle():
    rng = np.random.default_rng(0)
    angles = rng.vonmises(np.repeat(rng.vonmises(1, 0.8, 200), 5), 6)
    scorer = vb.PSDA().fit(np.column_stack([np.cos(angles), np.sin(angles)]), np.repeat(np.arange(200), 5))
    grid = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    circle = np.column_stack([np.cos(grid), np.sin(grid)])

    def evidence(vectors):
        return np.log(
            np.average(
                np.exp(scorer.concentration_ * circle @ vectors.sum(axis=0)), weights=np.exp(circle @ scorer.prior_)
            )
        )

    sets = [circle[[10]], circle[[90, 300]], circle[[1200, 1000, 5]]]
    expected = [[evidence(np.vstack([a, b])) - evidence(a) - evidence(b) for b in sets] for a in sets]
    np.testing.assert_allclose(table(scorer, sets), expected, atol=1e-3)


@pytest.mark.parametrize("order", [0, 0.5, 7, 30, 127])
def test_the_von_mises_fisher_normaliser(order):
    kappa = np.geomspace(1, 1e5, 60)
    np.testing.assert_allclose(
        log_normalizer(kappa, order), order * np.log(kappa) - np.log(ive(order, kappa)) - kappa, atol=1e-6, rtol=1e-10
    )


def test_psda_recovers_its_concentrations():
    rng = np.random.default_rng(0)
    voices = vonmises_fisher(np.eye(10)[0], 5, seed=rng).rvs(600)
    vectors = np.vstack([vonmises_fisher(voice, 30, seed=rng).rvs(5) for voice in voices])
    scorer = vb.PSDA().fit(vectors, np.repeat(np.arange(600), 5))
    assert scorer.concentration_ == pytest.approx(30, rel=0.03)
    np.testing.assert_allclose(scorer.prior_, 5 * np.eye(10)[0], atol=0.5)


@pytest.mark.parametrize("scorer", [vb.JointBayesian(iterations=50), vb.PLDA(rank=5, iterations=30), vb.KaldiPLDA(30)])
def test_known_covariances_are_recovered(scorer):
    population = Population(dim=5, seed=1)
    scorer.fit(population.sample(8000, each=np.arange(8000) % 5 + 1))
    np.testing.assert_allclose(scorer.within_, population.within, atol=0.03)
    np.testing.assert_allclose(scorer.between_, population.between, atol=0.06)
    np.testing.assert_allclose(scorer.mean_, population.mean, atol=0.04)


@pytest.mark.parametrize(
    "scorer",
    [*(s for s in FITTED.values() if hasattr(s, "log_likelihoods_")), vb.PLDA(3, minimum_divergence=False).fit(TRAIN)],
)
def test_likelihood_never_falls(scorer):
    assert len(scorer.log_likelihoods_) > 1
    assert np.diff(scorer.log_likelihoods_).min() > -1e-7


@pytest.mark.parametrize("kind", [vb.PLDA, vb.KaldiPLDA])
def test_the_em_curve_is_the_true_likelihood(kind):
    scorer = kind(iterations=2).fit(TRAIN)
    speakers = TRAIN.facts["speaker"]
    total = sum(
        stacked_log_density(TRAIN.vectors[speakers == name], scorer.mean_, *scorer.covariances)
        for name in set(speakers)
    )
    assert kind(iterations=3).fit(TRAIN).log_likelihoods_[2] == pytest.approx(total / len(TRAIN), abs=1e-5)


def test_full_shrinkage_ranks_unit_vectors_as_cosine():
    unit = TRAIN.vectors / np.linalg.norm(TRAIN.vectors, axis=1, keepdims=True)
    scorer = vb.JointBayesian(1, 1).fit(
        np.vstack([unit, -unit]), [*TRAIN.facts["speaker"], *("n" + TRAIN.facts["speaker"])]
    )
    assert np.corrcoef(table(scorer, unit[:40]).ravel(), table(vb.Cosine(), unit[:40]).ravel())[0, 1] > 0.999999


@pytest.mark.parametrize("name", SCORERS)
@given(counts=st.lists(st.integers(1, 4), min_size=1, max_size=7), seed=st.integers(0, 999))
def test_scores_are_symmetric_and_the_same_in_a_list_a_matrix_or_alone(name, counts, seed):
    rng, scorer = np.random.default_rng(seed), FITTED[name]
    side = scorer.prepare([rng.standard_normal((count, 8)) + POPULATION.mean for count in counts])
    matrix = scorer.matrix(side, side)
    i, j = rng.integers(len(counts), size=(2, 12))
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-3)
    np.testing.assert_allclose(scorer.pairs(side, side, i, j), matrix[i, j], atol=1e-3)
    np.testing.assert_allclose(scorer.pairs(side[i[:1]], side[j[:1]], [0], [0]), matrix[i[0], j[0]], atol=1e-3)


def test_positions_outside_a_side_are_refused():
    side = FITTED["jb"].prepare(SETS)
    with pytest.raises(vb.InputError, match="positions"):
        FITTED["jb"].pairs(side, side, [0], [5])
