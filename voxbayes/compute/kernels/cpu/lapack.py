"""SciPy's LAPACK for Numba kernels. SciPy's own wrappers hold the GIL; these symbols do not, and can be cached."""

from typing import Any

from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address


def _routine(name: str, arguments: int) -> Any:
    add_symbol(f"voxbayes_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    return types.ExternalFunction(f"voxbayes_{name}", types.void(*[types.voidptr] * arguments))


spotrf = _routine("spotrf", 5)
spotrs = _routine("spotrs", 8)
spotri = _routine("spotri", 5)
