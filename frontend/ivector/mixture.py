"""A Gaussian mixture's parameters."""

from typing import NamedTuple

import numpy as np

from voxbayes.compute import gaussians, linalg
from voxbayes.errors import InputError


class Mixture(NamedTuple):
    """C Gaussians over F features, with diagonal or full covariances."""

    weights: np.ndarray  # (C,)
    means: np.ndarray  # (C, F)
    covariances: np.ndarray  # (C, F), or (C, F, F)

    @property
    def full(self) -> bool:
        """Whether the covariances are full."""
        return self.covariances.ndim == 3

    @property
    def center(self) -> np.ndarray:
        """Frames are expanded about this, which keeps float32 accurate."""
        return self.weights @ self.means

    def check(self) -> None:
        """Refuse shapes and values that no mixture has: another program may have written it."""
        shape = self.means.shape
        if (
            len(shape) != 2
            or self.weights.shape != shape[:1]
            or self.covariances.shape not in (shape, (*shape, shape[1]))
        ):
            raise InputError(
                f"a UBM's weights, means and covariances have the shapes (C), (C, F), and (C, F) or (C, F, F), "
                f"not {self.weights.shape}, {shape} and {self.covariances.shape}."
            )
        if not all(part.dtype.kind == "f" and np.isfinite(part).all() for part in self):
            raise InputError("a UBM's weights, means and covariances must be finite floating-point numbers.")
        if abs(self.weights.sum() - 1) > 0.01 or self.weights.min() < 0:
            raise InputError("a UBM's weights must be positive and sum to one.")
        if self.diagonal().covariances.min() <= 0:
            raise InputError("a UBM's variances must be positive.")

    def diagonal(self) -> "Mixture":
        """With only the (C, F) diagonals of its covariances."""
        return self._replace(covariances=np.diagonal(self.covariances, axis1=1, axis2=2)) if self.full else self

    def leading(self, count: int) -> "Mixture":
        """The mixture of the first `count` features alone."""
        covariances = self.covariances[:, :count, :count] if self.full else self.covariances[:, :count]
        return Mixture(self.weights, self.means[:, :count], covariances)

    def widened(self, means: np.ndarray, variances: np.ndarray) -> "Mixture":
        """With all the features of these (F,) moments. Those added are alike in each component, and move no frame."""
        count, size = self.means.shape
        shared = np.diag(variances) if self.full else variances
        wide = Mixture(self.weights, np.tile(means, (count, 1)), np.repeat(shared[None], count, axis=0))
        known = wide.leading(size)
        known.means[...], known.covariances[...] = self.means, self.covariances
        return wide

    def tempered(self, temperature: float) -> "Mixture":
        """The mixture whose posteriors are those of this one's log densities divided by `temperature`, τ.

        (w·N(x | μ, Σ))^(1/τ) is a constant times w^(1/τ)·|Σ|^((1 − 1/τ)/2)·N(x | μ, τΣ).
        """
        volumes = np.linalg.slogdet(self.covariances)[1] if self.full else np.log(self.covariances).sum(axis=1)
        weights = self.weights ** (1 / temperature) * np.exp((volumes - volumes.max()) * (1 - 1 / temperature) / 2)
        return Mixture(weights / weights.sum(), self.means, temperature * self.covariances)

    def natural(self, origin: np.ndarray) -> np.ndarray:
        """(C, expanded size): the rows whose product with a frame's [1, x, x² or xxᵀ] is ln w_c N(x | μ_c, Σ_c)."""
        constants, linear, precisions = gaussians.natural_parameters(
            self.weights, self.means - origin, self.covariances
        )
        if not self.full:
            return np.column_stack([constants, linear, -precisions / 2])
        size = len(origin)
        quadratic = precisions * (np.eye(size) / 2 - 1)  # the triangle holds each pair off the diagonal once
        return np.column_stack([constants, linear, quadratic.reshape(len(linear), -1)[:, linalg.triangle(size)]])
