"""Plain baselines, written here because the tools that work this way do not install on current NumPy and torch."""

from typing import Any

import numpy as np

from voxbayes.compute.resources import current


class TorchIVectors:
    """Batches of whole R × R matrices in float32, solved by Cholesky, from centred and whitened statistics.

    `loadings` is (C, F, R). `run` takes (N, C) and (N, C, F), as arrays or tensors, and gives the (N, R) i-vectors.
    """

    def __init__(self, loadings: np.ndarray) -> None:
        import torch

        self.torch, self.device = torch, current().device.name
        self.loadings = self.put(loadings)
        self.grams = (self.loadings.mT @ self.loadings).flatten(1)
        self.second, self.cross = torch.zeros_like(self.grams), torch.zeros_like(self.loadings.flatten(0, 1))

    def put(self, array: Any) -> Any:
        return self.torch.as_tensor(array, device=self.device)

    def run(self, zeroth: Any, first: Any, *, accumulate: bool, triangular: bool) -> np.ndarray:
        """With `triangular`, it solves by the factors itself, which is the faster way on some devices."""
        torch, rank = self.torch, self.loadings.shape[2]
        solve, identity = torch.linalg.solve_triangular, torch.eye(rank, device=self.device)
        batch, vectors = 256 if self.device == "cpu" else 2048, []
        for start in range(0, len(zeroth), batch):
            counts, sums = (self.put(part[start : start + batch]).flatten(1) for part in (zeroth, first))
            precisions = (counts @ self.grams).view(-1, rank, rank)
            precisions.diagonal(dim1=1, dim2=2).add_(1)
            roots = torch.linalg.cholesky_ex(precisions).L
            linear = (sums @ self.loadings.flatten(0, 1))[:, :, None]
            if triangular:
                means = solve(roots.mT, solve(roots, linear, upper=False), upper=True)
            else:
                means = torch.cholesky_solve(linear, roots)
            vectors.append(means[:, :, 0])
            if not accumulate:
                continue
            if triangular:
                inverse_roots = solve(roots, identity, upper=False)
                covariances = inverse_roots.mT @ inverse_roots
            else:
                covariances = torch.cholesky_inverse(roots).mT  # the transpose is contiguous
            self.second.addmm_(counts.T, covariances.baddbmm_(means, means.mT).flatten(1))
            self.cross.addmm_(sums.T, means[:, :, 0])
        return torch.cat(vectors).cpu().numpy()


def sorted_cohort_statistics(vectors: np.ndarray, cohort: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """AS-norm's statistics in NumPy, with a full sort."""
    vectors, cohort = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (vectors, cohort))
    best = np.sort(vectors @ cohort.T, axis=1)[:, -top:]
    return best.mean(axis=1), best.std(axis=1)


def llreval_metrics(scores: np.ndarray, labels: np.ndarray) -> None:
    """The EER, three detection costs, Cllr and its minimum."""
    from llreval.cllr import cllr, min_cllr
    from llreval.pav_rocch import PAV, ROCCH

    hull = ROCCH(steps := PAV(scores, labels.astype(int)))
    hull.EER(), hull.Bayes_error_rate(np.log([0.05 / 0.95, 0.01 / 0.99, 0.005 / 0.995]))
    cllr(scores[labels], scores[~labels]), min_cllr(steps)
