"""The steps that the array API lacks. `cpu` (Numba) and `cuda` (CuPy) define the same functions."""
