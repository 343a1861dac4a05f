"""How both VoxSRC papers end: quality measures on each network's scores, then the fusion of all."""

from collections.abc import Iterable

from voxbayes.data.scores import Scores
from voxbayes.experiments.papers.study import Lab, Member
from voxbayes.experiments.papers.table import Table
from voxbayes.system.system import System


def calibrate_and_fuse(lab: Lab, table: Table, finished: Iterable[tuple[Member, int]]) -> tuple[System, Scores]:
    """`finished` yields each member with its last row, and is read lazily, so that its rows stay together."""
    members, rows = [], []
    for member, row in finished:
        members.append(member)
        system, scores = lab.calibrated([member])
        rows.append(table.add("+++ QMF", scores, row))
    if len(members) > 1:
        system, scores = lab.calibrated(members)
        table.add("Fusion", scores, rows[0])
    return system, scores
