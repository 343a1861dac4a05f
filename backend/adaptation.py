"""Adapting a back end to the domain of some unlabelled vectors."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from voxbayes.backend.scorers.base import Scorer
from voxbayes.compute import linalg, parallel
from voxbayes.core.component import Component, Count, Fraction, register
from voxbayes.errors import InputError

# The methods that change a Gaussian scorer's covariances, with their default weights for W and B.
COVARIANCE_METHODS = {"coral+": (0.8, 0.8), "kaldi": (0.3, 0.7), "clusters": (0.7, 0.9)}


@register
@dataclass(eq=False)
class Adaptation(Component):
    """How a Backend uses unlabelled vectors from the domain that it will work in.

    Every method centres on their mean. "coral" also gives the training vectors their covariance. "coral+" and "kaldi"
    add the variance that the model lacks. "clusters" takes their clusters for speakers, and moves the model toward one
    that is trained on those. For "coral+", see Lee and others, "The CORAL+ algorithm for unsupervised domain
    adaptation of PLDA", arXiv:1812.10260; "kaldi" is Kaldi's program ivector-adapt-plda.

    Args:
        method: Under "auto", it is "clusters" if the vectors form clear clusters, and "center" if they do not.
        within: The weight of the change to the within-speaker covariance, by default the method's own.
        between: The same for the between-speaker covariance.
        speakers: The number of clusters, by default an estimate.
    """

    method: Literal["auto", "none", "center", "coral", "coral+", "kaldi", "clusters"] = "auto"
    within: Fraction | None = None
    between: Fraction | None = None
    speakers: Count | None = None

    def adapt(self, scorer: Scorer, vectors: np.ndarray, clusters: np.ndarray | None = None) -> Scorer:
        """A copy of `scorer` that is adapted to (M, D) `vectors`, which have passed its training data's transforms.

        `clusters` are their M cluster numbers, for the method of that name.
        """
        if self.method not in COVARIANCE_METHODS:
            return scorer
        if scorer.gaussian is None:
            raise InputError(
                f"{self.method} adaptation needs covariances, which {type(scorer).__name__} lacks. Use center or coral."
            )
        given = (self.within, self.between)
        usual = COVARIANCE_METHODS[self.method]
        if clusters is not None and self.method == "clusters":  # a few vectors say little of a D × D covariance
            trust = min(1, (len(clusters) - clusters.max() - 1) / (5 * vectors.shape[1]))
            usual = usual[0] * trust, usual[1] * trust
        weights = [default if weight is None else weight for weight, default in zip(given, usual, strict=True)]
        return scorer.adapted(partial(self._moved, weights=weights, clusters=clusters), vectors)

    def _moved(self, scorer: Scorer, vectors: np.ndarray, weights: list[float], clusters: np.ndarray | None) -> Scorer:
        assert scorer.gaussian
        mean = vectors.mean(axis=0, dtype=np.float64)
        old_mean, *old = scorer.gaussian.parameters
        total = old[0] + old[1]
        if self.method == "clusters":
            assert clusters is not None
            in_domain = scorer.clone()
            in_domain.fit(vectors, clusters)
            assert in_domain.gaussian
            changes = [new - matrix for new, matrix in zip(in_domain.gaussian.parameters[1:], old, strict=True)]
        elif self.method == "kaldi":
            changes = [excess(linalg.covariance(vectors, old_mean), total)] * 2
        else:
            recolour = linalg.power(linalg.covariance(vectors), 0.5) @ linalg.power(total, -0.5)
            changes = [excess(recolour @ matrix @ recolour.T, matrix) for matrix in old]
        return scorer.gaussian.with_model(
            mean, *(m + weight * change for m, weight, change in zip(old, weights, changes, strict=True))
        )


def excess(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """V⁻ᵀ·max(Λ − I, 0)·V⁻¹, where VᵀOV = I and VᵀNV = Λ. It is found in the basis of N + O, so O may be singular."""
    share, basis = linalg.diagonalize(new + old, new)
    back = (new + old) @ basis
    return (back * np.maximum(2 * share - 1, 0)) @ back.T


def coral(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The source vectors with the target's mean and covariance. Each covariance has its mean variance added, as I is
    in the usual form, but at any scale.

    Sun, Feng and Saenko, "Return of frustratingly easy domain adaptation", AAAI 2016.
    """
    source_root, target_root = (
        linalg.power(linalg.shrink(linalg.covariance(vectors), 0.5), exponent)
        for vectors, exponent in ((source, -0.5), (target, 0.5))
    )
    old, new = (vectors.mean(axis=0, dtype=np.float64).astype(np.float32) for vectors in (source, target))
    matrix = (source_root @ target_root).astype(np.float32)
    return parallel.map_rows(lambda rows: (source[rows] - old) @ matrix + new, len(source))
