"""The scorers by the names that recipes and the command line use."""

from voxbayes.backend.scorers.base import Scorer
from voxbayes.backend.scorers.bilinear import Cosine
from voxbayes.backend.scorers.gaussian import DiagonalPLDA, JointBayesian, KaldiPLDA, SphericalPLDA
from voxbayes.backend.scorers.heavy_tailed import HeavyTailedPLDA
from voxbayes.backend.scorers.psda import PSDA
from voxbayes.backend.scorers.subspace import PLDA

SCORERS: dict[str, type[Scorer]] = {
    "jb": JointBayesian,
    "cosine": Cosine,
    "plda": PLDA,
    "diagonal-plda": DiagonalPLDA,
    "spherical-plda": SphericalPLDA,
    "kaldi-plda": KaldiPLDA,
    "heavy-tailed-plda": HeavyTailedPLDA,
    "psda": PSDA,
}
