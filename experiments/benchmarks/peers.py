"""Plain baselines, written here because the tools that work this way do not install on current NumPy and torch."""

from typing import Any

import numpy as np

from voxbayes.compute.resources import current


class TorchIVectors:
    """Batched full R × R matrices in float32, from ready-made centred and whitened statistics."""

    def __init__(self, loadings: np.ndarray) -> None:
        import torch

        self.torch, self.device = torch, current().device.name
        self.loadings = torch.as_tensor(loadings, device=self.device)
        self.grams = (self.loadings.mT @ self.loadings).flatten(1)

    def run(self, zeroth: np.ndarray, first: np.ndarray, *, accumulate: bool, batch: int = 128) -> Any:
        torch, rank = self.torch, self.loadings.shape[2]
        projection, vectors = self.loadings.flatten(0, 1), []
        if accumulate:
            second, cross = torch.zeros_like(self.grams), torch.zeros_like(projection)
        for start in range(0, len(zeroth), batch):
            counts, sums = (
                torch.as_tensor(part[start : start + batch], device=self.device).flatten(1) for part in (zeroth, first)
            )
            precisions = (counts @ self.grams).view(-1, rank, rank) + torch.eye(rank, device=self.device)
            covariances = torch.linalg.inv(precisions)
            vectors.append(means := (covariances @ (sums @ projection)[:, :, None])[:, :, 0])
            if accumulate:
                second.addmm_(counts.T, (covariances + means[:, :, None] * means[:, None, :]).flatten(1))
                cross.addmm_(sums.T, means)
        return torch.cat(vectors).cpu()


def sorted_cohort_statistics(vectors: np.ndarray, cohort: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """AS-norm's statistics in NumPy, with a full sort."""
    vectors, cohort = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (vectors, cohort))
    best = np.sort(vectors @ cohort.T, axis=1)[:, -top:]
    return best.mean(axis=1), best.std(axis=1)


def llreval_metrics(scores: np.ndarray, labels: np.ndarray) -> None:
    from llreval.cllr import cllr, min_cllr
    from llreval.pav_rocch import PAV, ROCCH

    hull = ROCCH(steps := PAV(scores, labels.astype(int)))
    hull.EER(), hull.Bayes_error_rate(np.log([0.05 / 0.95, 0.01 / 0.99, 0.005 / 0.995]))
    cllr(scores[labels], scores[~labels]), min_cllr(steps)
