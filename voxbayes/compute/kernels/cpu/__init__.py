"""Kernel bodies for the CPU. Arrays are float32 and C-contiguous unless a docstring says otherwise."""

from voxbayes.compute.kernels.cpu.alignment import add_posteriors, expand
from voxbayes.compute.kernels.cpu.matrices import (
    add_into,
    keep_largest,
    mask_out,
    pair_dots,
    pair_evidence,
    product_into,
    scatter_block,
    top_values,
)
from voxbayes.compute.kernels.cpu.solves import solve_packed
from voxbayes.compute.kernels.cpu.sparse import add_sparse_product, sparse_rows
from voxbayes.compute.kernels.cpu.spectra import power_spectra

__all__ = [
    "add_into",
    "add_posteriors",
    "add_sparse_product",
    "expand",
    "keep_largest",
    "mask_out",
    "pair_dots",
    "pair_evidence",
    "power_spectra",
    "product_into",
    "scatter_block",
    "solve_packed",
    "sparse_rows",
    "top_values",
]
