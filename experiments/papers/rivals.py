"""Studies that set whole networks side by side: any list of them, or the graph paper's pairs of poolings."""

import logging
from collections.abc import Sequence

from voxbayes.backend.metrics.evaluation import evaluate
from voxbayes.data.scores import Scores
from voxbayes.experiments.papers.study import Lab, Member, Network
from voxbayes.experiments.papers.table import Table
from voxbayes.system.system import System

log = logging.getLogger(__name__)


def fused(lab: Lab, table: Table) -> tuple[System, Scores]:
    """Each network under a back end that also adapts and tunes itself, and then all under one calibration."""
    members = []
    for name in lab.design.networks:
        network = lab.pretrained(name)
        unlabeled = lab.embed(network, "unlabeled").value if lab.data.unlabeled else None
        backend = lab.design.settings.backend()
        backend.fit(lab.embed(network, "train").value, unlabeled=unlabeled, dev=lab.trials(network, "dev"))
        members.append(lab.joined(network, backend))
        table.add(name, members[-1].scores(), 1 if len(members) > 1 else None)
    outcome = lab.calibrated(members)
    table.add("Fusion" if len(members) > 1 else "+ calibration", outcome[1], 1)
    return outcome


def pairs(lab: Lab, table: Table) -> tuple[System, Scores]:
    members = []
    for number, name in enumerate(lab.design.networks):
        network = lab.pretrained(name)
        members.append(lab.member(network, lab.embed(network, "train").value))
        table.add(name, members[-1].scores(), number if number % 2 else None, Parameters=parameters(network))
    return best_on_dev(lab, members)


def parameters(network: Network) -> str:
    """Without the classifier."""
    return f"{sum(weights.numel() for weights in network.extractor.value.network().parameters()) / 1e6:.2f}M"


def best_on_dev(lab: Lab, members: Sequence[Member]) -> tuple[System, Scores]:
    best = min(members, key=lambda member: evaluate(member.backend.score(*member.dev)).min_cllr)
    log.info(f"scores.txt and system.h5 are those of {best.network.name}, which has the lowest minCllr on dev.")
    return lab.calibrated([best])
