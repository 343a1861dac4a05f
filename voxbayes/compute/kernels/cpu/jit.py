"""How every CPU kernel is compiled."""

from numba import njit

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
