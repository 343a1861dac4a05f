import numpy as np
import pytest
from helpers import Population, eer, random_covariance
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import eigh, sqrtm
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.neighbors import NearestNeighbors

import voxbayes as vb
from voxbayes.backend.adaptation import coral
from voxbayes.backend.clustering import neighbours
from voxbayes.backend.clustering.speakers import find_speakers
from voxbayes.backend.clustering.ward import ward_tree


@pytest.fixture(scope="module")
def domains():
    """Training data, and unlabelled and test data with another mean and one more direction of channel noise."""
    population = Population(dim=24, noise=0.35)
    train = population.sample(200)
    direction = population.rng.standard_normal((24, 3)) / 5
    population.mean = population.mean + 0.7
    population.within = population.within + 0.6 * direction @ direction.T
    return train, population.sample(60, each=15, prefix="u").vectors, population.sample(60, prefix="t")


@pytest.mark.parametrize("method", ["auto", "center", "coral", "coral+", "kaldi", "clusters"])
def test_adaptation_helps_in_a_new_domain(domains, method):
    train, unlabeled, test = domains
    adapted = vb.Backend(adaptation=vb.Adaptation(method)).fit(train, unlabeled=unlabeled)
    assert eer(adapted, test) < 0.9 * eer(vb.Backend().fit(train), test)
    assert adapted.adaptation_ == ("clusters" if method == "auto" else method)


def test_clustering_again_under_the_adapted_back_end_finds_truer_speakers(domains, monkeypatch):
    train, unlabeled, _ = domains
    passes = []

    def find_and_keep(*arguments):
        passes.append(find_speakers(*arguments))
        return passes[-1]

    monkeypatch.setattr("voxbayes.backend.tuning.choosing.find_speakers", find_and_keep)
    backend = vb.Backend().fit(train, unlabeled=unlabeled)
    first, second = (normalized_mutual_info_score(np.arange(900) // 15, found.labels) for found in passes)
    assert second > first
    assert f"form {passes[1].labels.max() + 1} clusters" in " ".join(backend.reasons_)


def test_vectors_without_clusters_only_centre(domains):
    backend = vb.Backend().fit(domains[0], unlabeled=Population(dim=24, noise=0.35).sample(600, each=1))
    assert backend.adaptation_ == "center"


def test_dev_trials_can_overrule(domains):
    train, unlabeled, test = domains
    misleading = unlabeled[:150] * 0.01 + 9
    dev, unseen = test.take(slice(180)), test.take(slice(180, None))  # 30 speakers each
    backend = vb.Backend().fit(train, unlabeled=misleading, dev=dev)
    assert "On the dev trials" in backend.reasons_[-1]
    assert eer(backend, unseen) < 0.9 * eer(vb.Backend().fit(train, unlabeled=misleading), unseen)


@pytest.mark.parametrize("method", ["kaldi", "coral+"])
def test_covariance_adaptation_equals_its_formula(domains, method):
    train, unlabeled, _ = domains
    scorer = vb.JointBayesian().fit(train)
    total = scorer.within_ + scorer.between_
    covariance = np.cov(unlabeled.T, bias=True)
    shift = unlabeled.mean(axis=0) - scorer.mean_

    def excess(new, old):
        values, basis = eigh(new, old)
        return np.linalg.inv(basis).T @ np.diag(np.maximum(values - 1, 0)) @ np.linalg.inv(basis)

    recolour = sqrtm(covariance) @ np.linalg.inv(sqrtm(total))
    adapted = vb.Adaptation(method).adapt(scorer, unlabeled)
    for old, new, weight in zip(scorer.covariances, adapted.covariances, (0.3, 0.7), strict=True):
        change = (
            weight * excess(covariance + np.outer(shift, shift), total)
            if method == "kaldi"
            else 0.8 * excess(recolour @ old @ recolour.T, old)
        )
        np.testing.assert_allclose(new, old + change, atol=1e-5)


def test_coral_equals_its_formula():
    rng = np.random.default_rng(0)
    source, target = (
        rng.multivariate_normal(np.full(5, k), random_covariance(rng, 5, k), 500).astype(np.float32) for k in (1, 4)
    )
    old, new = (np.cov(v.T, bias=True) + v.var(axis=0).mean() * np.eye(5) for v in (source, target))
    expected = (source - source.mean(axis=0)) @ np.linalg.inv(sqrtm(old)) @ sqrtm(new) + target.mean(axis=0)
    np.testing.assert_allclose(coral(source, target), expected, atol=1e-4)


def test_impossible_adaptation_is_explained(domains):
    with pytest.raises(vb.InputError, match="unlabeled="):
        vb.Backend(adaptation=vb.Adaptation("coral")).fit(domains[0])
    with pytest.raises(vb.InputError, match="Cosine lacks"):
        vb.Backend(scorer=vb.Cosine(), adaptation=vb.Adaptation("kaldi")).fit(domains[0], unlabeled=domains[1])


def test_the_graph_hierarchy_is_wards():
    vectors = Population(noise=0.3).sample(25, each=9).vectors
    tree, exact = ward_tree(vectors), linkage(vectors, "ward")
    for count in (25, 60):
        assert adjusted_rand_score(tree.cut(count), fcluster(exact, count, "maxclust")) > 0.97


@pytest.mark.parametrize("method", ["graph", "kmeans"])
@pytest.mark.parametrize("speakers", [15, 100])
def test_the_number_of_speakers_is_found(method, speakers):
    data = Population(dim=40, noise=0.5).sample(speakers, each=np.arange(speakers) % 20 + 4)
    labels = vb.SpeakerClustering(method=method).fit_predict(data)
    assert labels.max() + 1 == pytest.approx(speakers, rel=0.15)
    assert normalized_mutual_info_score(data.facts["speaker"], labels) > 0.95


def test_identical_vectors_cluster():
    assert len(set(vb.SpeakerClustering().fit_predict(np.repeat(np.eye(3), 40, axis=0)))) == 3


def test_neighbours_in_cells_are_nearly_those_of_the_full_search(monkeypatch):
    vectors = Population(dim=40, noise=0.3).sample(200, each=12).vectors
    exact = NearestNeighbors(n_neighbors=8).fit(vectors).kneighbors(vectors)[1]
    assert np.mean(neighbours.nearest(vectors, vectors, 8) == exact) > 0.999
    monkeypatch.setattr(neighbours, "_MOST_EXACT", 500)
    monkeypatch.setattr(neighbours, "_CELL_SIZE", 24)
    monkeypatch.setattr(neighbours, "_PROBED_CELLS", 8)
    assert np.mean(neighbours.nearest(vectors, vectors, 8) == exact) > 0.95
    alike = neighbours.nearest(np.ones((600, 3), np.float32), np.ones((600, 3), np.float32), 8)  # a single cell
    assert len(set(alike[0])) == 8


def test_long_strides_find_the_same_count(monkeypatch):
    data = Population(dim=40, noise=0.5).sample(70, each=9)
    every = vb.SpeakerClustering().fit(data)
    monkeypatch.setattr("voxbayes.backend.clustering.speakers.SAMPLE", len(data) - 1)
    strided = vb.SpeakerClustering().fit(data)
    assert len(strided.curve_) < len(every.curve_) / 3
    np.testing.assert_array_equal(strided.labels_, every.labels_)
