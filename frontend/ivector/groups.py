"""Sorting a mixture's components into groups of similar ones, so that alignment can pass over most groups.

This is Gaussian selection: one Gaussian stands for each group, and a frame is scored only by the groups that it fits.
"""

import numpy as np

from voxbayes.compute.kernels.arrays import GROUP, Groups
from voxbayes.frontend.ivector.mixture import Mixture

_POWER_STEPS = 8


def groups_of(mixture: Mixture, origin: np.ndarray, beam: float) -> Groups:
    """Of a diagonal mixture. Under an infinite `beam` every group is scored, so any order serves."""
    weights, means, variances = mixture
    order = np.arange(len(weights)) if np.isinf(beam) else _similar_order(means, variances)
    merged = _merged(Mixture(weights[order], means[order], variances[order]))
    return Groups(order, merged.natural(origin).T, beam)


def _similar_order(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """An order of the components, given their (C, F) parameters, in which each GROUP of them are alike."""
    # For Gaussians that are near each other, half the squared distance between these points is their divergence.
    points = np.hstack([means / np.sqrt(variances.mean(axis=0)), np.log(variances) / np.sqrt(2)])

    def arranged(members: np.ndarray) -> np.ndarray:
        if len(members) <= GROUP:
            return members
        members = members[np.argsort(_positions(points[members]), kind="stable")]
        half = -(-len(members) // (2 * GROUP)) * GROUP
        return np.concatenate([arranged(members[:half]), arranged(members[half:])])

    return arranged(np.arange(len(points)))


def _merged(mixture: Mixture) -> Mixture:
    """Each GROUP of consecutive components as one Gaussian. All members count alike, or a rare one is missed."""
    weights, means, variances = mixture
    starts = np.arange(0, len(weights), GROUP)
    sizes = np.diff(starts, append=len(weights))[:, None]
    centres = np.add.reduceat(means, starts) / sizes
    spreads = variances + (means - np.repeat(centres, GROUP, axis=0)[: len(means)]) ** 2
    return Mixture(np.add.reduceat(weights, starts), centres, np.add.reduceat(spreads, starts) / sizes)


def _positions(points: np.ndarray) -> np.ndarray:
    """Along a direction that parts the points well: the power method, with `tanh` so that outliers cannot lead it."""
    points = points - points.mean(axis=0)
    direction = points[np.argmax((points**2).sum(axis=1))]
    for _ in range(_POWER_STEPS):
        direction = np.tanh(points @ direction / (np.linalg.norm(direction) or 1)) @ points
    return points @ direction
