import numpy as np
import pytest

from voxbayes.compute.products import add_product, deep_product, wide_product


@pytest.mark.parametrize("density", [0, 0.1, 0.45, 1])
@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 1, 1025), (37, 130, 2200), (3, 1100, 1153), (70, 64, 5)])
def test_tiled_products_equal_numpys(density, rows, depth, width):
    rng = np.random.default_rng(0)
    left = rng.standard_normal((rows, depth), np.float32) * (rng.random((rows, depth)) < density)
    right, other = (rng.standard_normal((size, width), np.float32) for size in (depth, rows))
    np.testing.assert_allclose(wide_product(left, right), left @ right, atol=1e-3)
    np.testing.assert_allclose(deep_product(left, right), left @ right, atol=1e-3)
    add_product(accumulator := np.ones((depth, width)), left, other)
    np.testing.assert_allclose(accumulator, 1 + left.T @ other, atol=1e-3)
