"""Kernels as Numba loops. Arrays are C-contiguous, and `ArrayKernels` documents those that it has too."""
