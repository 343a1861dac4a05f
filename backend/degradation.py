"""How degraded a recording is, as its own vector shows.

The facts that are measured on the audio miss some damage, such as an unusual codec's. Yet an extractor moves its
vectors in much the same direction for many kinds, and degraded copies of the training recordings show which.
"""

import numpy as np

from voxbayes.compute import linalg
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.ids import exact_rows

DEGRADATION = "degradation"  # the fact: 0 for the average original, and 1 for the average copy
_SHRINKAGE = 0.5
_MOST_ROWS = 20_000


def original_rows(facts: Facts) -> np.ndarray:
    """For each row, the row that it is a degraded copy of, or else its own."""
    own = np.arange(len(facts))
    rows = exact_rows(facts["copy_of"], facts.ids) if "copy_of" in facts else own
    return np.where(rows >= 0, rows, own)


def learn_degradation(train: Embeddings) -> np.ndarray | None:
    """(D + 1,): the weights and the offset of Fisher's discriminant between copies and originals, if there are both."""
    sources = original_rows(train.facts)
    copies = np.flatnonzero(sources != np.arange(len(train)))[:_MOST_ROWS]
    if len(copies) < 2:
        return None
    originals = train.vectors[sources[copies]]
    shift = np.mean(train.vectors[copies] - originals, axis=0, dtype=np.float64)
    if not shift.any():
        return None
    weights = np.linalg.solve(linalg.shrink(linalg.covariance(originals), _SHRINKAGE), shift)
    weights /= weights @ shift
    return np.append(weights, -weights @ originals.mean(axis=0)).astype(np.float32)


def mark_degradation(embeddings: Embeddings, line: np.ndarray | None) -> Embeddings:
    """With the fact `degradation`, if `line`, from `learn_degradation`, is there to give it."""
    if line is None:
        return embeddings
    values = (embeddings.vectors @ line[:-1] + line[-1]).astype(np.float64)
    return embeddings.with_facts(embeddings.facts.assign(**{DEGRADATION: values}))
