"""Large float32 matrix products on the current device, split into tiles for the thread pool."""

from voxbayes.compute import parallel
from voxbayes.compute.device import Array
from voxbayes.compute.resources import current

_TILE = 1024


def _tiles(length: int) -> list[slice]:
    return parallel.blocks(length, _TILE * current().device.tile_scale)


def wide_product(left: Array, right: Array) -> Array:
    """left @ right, where right has many columns."""
    device = current().device
    result = device.xp.empty((left.shape[0], right.shape[1]), dtype=left.dtype)
    parallel.run(
        lambda tile: device.kernels.product_into(result[:, tile], left, right[:, tile]), _tiles(right.shape[1])
    )
    return result


def deep_product(left: Array, right: Array) -> Array:
    """left @ right, where the dimension that they share is long."""
    return parallel.total(lambda tile: (left[:, tile] @ right[tile, :],), _tiles(right.shape[0]))[0]


def add_product(accumulator: Array, left: Array, right: Array) -> None:
    """accumulator += leftᵀ @ right, in place and in the accumulator's precision."""
    kernels = current().device.kernels

    def add(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        kernels.add_into(accumulator, rows.start, columns.start, left[:, rows].T @ right[:, columns])

    parallel.run(add, [(rows, columns) for rows in _tiles(left.shape[1]) for columns in _tiles(right.shape[1])])
