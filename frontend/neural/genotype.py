"""The wiring of DARTS cells, and how a search's architecture weights decide it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxbayes.core.checks import check_choice
from voxbayes.errors import InputError

OPERATIONS = ("zero", "identity", "max", "average", "sep3", "sep5", "dil3", "dil5")
NODES = 4
# (node, source): sources 0 and 1 are the two cells before, and node n is source n + 2.
EDGES = tuple((node, source) for node in range(NODES) for source in range(node + 2))
AUTOSPEECH = {
    "normal": ("dil5@1", "dil3@0", "dil5@0", "sep3@1", "sep3@1", "sep3@2", "dil3@2", "max@1"),
    "reduction": ("max@1", "max@0", "dil5@2", "max@1", "dil5@3", "dil3@2", "dil5@4", "dil5@2"),
}


class Edge(NamedTuple):
    node: int
    source: int
    operation: str


def parse_cell(texts: Sequence[str]) -> list[Edge]:
    """Two `operation@source` for each node in turn."""
    if len(texts) != 2 * NODES:
        raise InputError(f"a cell has {2 * NODES} edges, two for each node, not {len(texts)}.")
    edges = []
    for k, text in enumerate(texts):
        operation, _, source = text.partition("@")
        check_choice("operation", operation, OPERATIONS[1:])
        check_choice(f"source in {text!r}:", source, map(str, range(k // 2 + 2)))
        edges.append(Edge(k // 2, int(source), operation))
    return edges


def derive_cell(alphas: np.ndarray) -> list[str]:
    """From (edges, operations): each node keeps the two edges whose best operation, zero aside, weighs most."""
    weights = np.exp(alphas - alphas.max(axis=1, keepdims=True))
    weights = (weights / weights.sum(axis=1, keepdims=True))[:, 1:]
    strongest = np.argsort(-weights.max(axis=1), kind="stable")
    kept = [edge for node in range(NODES) for edge in [e for e in strongest if EDGES[e][0] == node][:2]]
    return [f"{OPERATIONS[1 + weights[edge].argmax()]}@{EDGES[edge][1]}" for edge in kept]
