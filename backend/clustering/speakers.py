"""Clustering by speaker, with the number of speakers estimated.

Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster analysis", 1987.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np

from voxbayes.backend.clustering.neighbours import nearest
from voxbayes.backend.clustering.ward import Tree, ward_tree
from voxbayes.backend.sets import Vectors, group_sums, matrix_of
from voxbayes.backend.span import principal_axes
from voxbayes.backend.transforms.length import lengths, unit_rows
from voxbayes.compute import parallel
from voxbayes.core.component import Component, Count, Fitted, Fraction, Natural, register
from voxbayes.errors import InputError

SAMPLE = 4000  # vectors whose silhouettes stand for all
_STEP = 1.06  # between the numbers of speakers that are tried
_STRIDE = 8  # of those steps, in the first pass over many vectors
_REFINEMENTS = 3
_CANDIDATES = 5  # centroids that a vector may move to
_LEAST_CONTRAST = 1.5  # clusters no tighter than this many times chance are not speakers
_LEAST_CLUSTERS = 5  # fewer are more likely genders or channels
MOST_CLUSTERED = 50_000  # vectors; more no longer change an adaptation or a calibration


@register
@dataclass(eq=False)
class SpeakerClustering(Component):
    """Groups vectors by speaker, and estimates how many speakers there are.

    It grows Ward's hierarchy on a nearest-neighbour graph of the centred unit vectors, cuts it, and lets each vector
    move to its nearest centroid. A cut is judged by its mean silhouette (b − a)/max(a, b), where a is a vector's mean
    cosine distance to its own cluster and b that to the nearest other one.

    Args:
        speakers: The number of clusters. By default it is the smallest whose silhouette is nearly the best, because a
            speaker's sessions form clusters too and should not be counted.
        method: "kmeans" runs k-means from the cut.
        seed: Of the sample of vectors whose silhouettes are measured.
        tolerance: The share by which the silhouette may fall short of the best.
    """

    speakers: Count | None = None
    method: Literal["graph", "kmeans"] = "graph"
    seed: Natural = 0
    tolerance: Fraction = 0.04

    labels_ = Fitted[np.ndarray]()
    silhouette_ = Fitted[float]()
    curve_ = Fitted[np.ndarray]()  # rows of a count, its silhouette, and the mean cosine to the centroid

    @parallel.serial_blas()
    def fit(self, data: Vectors) -> Self:
        """Cluster Embeddings or an (N, D) array. `labels_` then holds N cluster numbers from 0."""
        vectors = matrix_of(data)
        if len(vectors) < max(4, self.speakers or 0):
            raise InputError(
                f"{len(vectors)} vectors are too few to cluster into {self.speakers or 'several'} speakers."
            )
        points = _on_sphere(vectors)
        sample = np.random.default_rng(self.seed).permutation(len(points))[:SAMPLE]
        tree = ward_tree(points)
        self.curve_, estimate = _search(points, tree, sample, self.tolerance)
        count = self.speakers or estimate
        if self.method == "kmeans":
            from sklearn.cluster import KMeans

            start = _centroids(points, tree.cut(count))
            labels = KMeans(count, init=start, n_init=1, max_iter=20).fit_predict(points)
        else:
            labels = _refined(points, tree.cut(count))
        self.labels_ = np.unique(labels, return_inverse=True)[1]
        self.silhouette_ = float(_silhouettes(points, self.labels_, sample)[0].mean())
        return self

    def fit_predict(self, data: Vectors) -> np.ndarray:
        """(N,): the `labels_` of `fit`."""
        return self.fit(data).labels_


@dataclass(frozen=True, eq=False)
class Clusters:
    """Of these `vectors`. Judging them takes another clustering, so that waits until it is asked for."""

    vectors: np.ndarray
    labels: np.ndarray
    silhouette: float
    count_is_given: bool

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def chance(self) -> float:
        return chance_silhouette(self.vectors, self.count) if self.count >= _LEAST_CLUSTERS else self.silhouette

    @property
    def distinct(self) -> bool:
        """Whether they can stand for speakers."""
        if self.count_is_given:
            return True
        return self.count >= _LEAST_CLUSTERS and self.silhouette > _LEAST_CONTRAST * self.chance


def find_speakers(vectors: np.ndarray, speakers: int | None = None) -> Clusters:
    """For adapting and calibrating, where merging two speakers harms more than splitting one."""
    found = SpeakerClustering(speakers, tolerance=0).fit(vectors)
    return Clusters(vectors, found.labels_, found.silhouette_, count_is_given=speakers is not None)


def chance_silhouette(vectors: np.ndarray, speakers: int) -> float:
    """The silhouette of so many clusters in vectors of the same spread that have no speakers in common."""
    deviations = vectors - vectors.mean(axis=0)
    components = deviations @ principal_axes(deviations)[1].astype(np.float32)
    return SpeakerClustering(speakers).fit(np.random.default_rng(0).permuted(components, axis=0)).silhouette_


def centroid_cosines(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(N,): the cosine of each centred vector to the centroid of its cluster."""
    points = _on_sphere(vectors)
    return np.einsum("nd,nd->n", points, _centroids(points, labels)[labels])


def _on_sphere(vectors: np.ndarray) -> np.ndarray:
    return unit_rows(vectors - vectors.mean(axis=0, dtype=np.float64).astype(np.float32))


def _centroids(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return unit_rows(group_sums(points, labels))


def _refined(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A merge is never undone, so let each vector move to its nearest centroid. Later passes look only nearby."""
    near = nearest(points, _centroids(points, labels), min(_CANDIDATES, labels.max() + 1))

    def best(rows: slice, centroids: np.ndarray) -> np.ndarray:
        candidates = near[rows].clip(max=len(centroids) - 1)  # the last clusters may have emptied
        cosines = np.vecdot(points[rows, None], centroids[candidates])
        return np.take_along_axis(candidates, cosines.argmax(axis=1)[:, None], 1)[:, 0]

    labels = near[:, 0]
    for _ in range(_REFINEMENTS - 1):
        labels = parallel.map_rows(partial(best, centroids=_centroids(points, labels)), len(points), 512)
    return labels


def _silhouettes(points: np.ndarray, labels: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, float]:
    """The sample's silhouettes in cosine distance, and the clusters' mean cosine between a member and the centroid."""
    counts = np.bincount(labels)
    means = group_sums(points, labels) / counts[:, None].astype(np.float32)

    def block(rows: slice) -> np.ndarray:
        own, cosines = labels[sample[rows]], points[sample[rows]] @ means.T  # mean cosine to each cluster's members
        index, size = (np.arange(len(own)), own), counts[own]
        inside = 1 - (size * cosines[index] - 1) / np.maximum(size - 1, 1)
        cosines[index] = -1
        outside = 1 - cosines.max(axis=1)
        return np.where(size > 1, (outside - inside) / np.maximum(inside, outside).clip(1e-6), 0)

    return parallel.map_rows(block, len(sample), 512), float(lengths(means).mean())


def _search(points: np.ndarray, tree: Tree, sample: np.ndarray, tolerance: float) -> tuple[np.ndarray, int]:
    """The rows of `curve_`, and the count that they point to.

    Among many vectors, the counts are first tried in long strides, and then one by one only where the answer lies.
    """
    counts = np.unique(np.exp(np.arange(np.log(2), np.log(len(points) / 2) + 1e-9, np.log(_STEP))).round().astype(int))
    silhouettes, cosines = np.full((2, len(counts)), np.nan)

    def measure(place: int) -> None:
        values, cosines[place] = _silhouettes(points, tree.cut(counts[place]), sample)
        silhouettes[place] = values.mean()

    def answer() -> int:
        best = np.nanmax(silhouettes)
        return int(np.argmax(silhouettes >= best - tolerance * abs(best)))

    stride = 1 if len(points) <= SAMPLE else _STRIDE
    parallel.run(measure, range(0, len(counts), stride))
    while stride > 1:
        stride //= 2
        around = {int(place) + step for place in (np.nanargmax(silhouettes), answer()) for step in (-stride, stride)}
        parallel.run(measure, [place for place in around if 0 <= place < len(counts) and np.isnan(cosines[place])])
    return np.column_stack([counts, silhouettes, cosines])[~np.isnan(cosines)], int(counts[answer()])
