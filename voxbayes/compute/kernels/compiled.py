"""The kernels that Numba makes faster on the CPU. It takes a fifth of a second to load, so the first call does that."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from voxbayes.compute.kernels.arrays import ArrayKernels


@cache
def _loops(module: str) -> ModuleType:
    return import_module(f"voxbayes.compute.kernels.cpu.{module}")


def _from_numba(module: str, name: str) -> Callable[..., Any]:
    def call(self: ArrayKernels, *arguments: object) -> object:
        return getattr(_loops(module), name)(*arguments)

    return call


class CompiledKernels(ArrayKernels):
    """`ArrayKernels` on NumPy, with these kernels as the loops in `cpu`."""

    frame_block = 2048  # the loop stays in the cache by itself

    add_into = _from_numba("matrices", "add_into")
    add_posteriors = _from_numba("alignment", "add_posteriors")
    arrange_weights = _from_numba("alignment", "arrange_weights")
    expand = _from_numba("alignment", "expand")
    pair_evidence = _from_numba("matrices", "pair_evidence")
    power_spectra = _from_numba("spectra", "power_spectra")
    solve_packed = _from_numba("solves", "solve_packed")
