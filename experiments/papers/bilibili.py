"""bilibili, VoxSRC 2023 track 1: large-margin fine-tuning, a cohort of speakers and boosted quality measures."""

from voxbayes.data.scores import Scores
from voxbayes.experiments.papers.study import Lab
from voxbayes.experiments.papers.table import Table
from voxbayes.system.system import System


def run(lab: Lab, table: Table) -> tuple[System, Scores]:
    members, first = [], None
    for name in lab.design.networks:
        base = lab.pretrained(name)
        row = table.add(name, lab.member(base, lab.embed(base, "train").value).scores())
        tuned = lab.train(f"{name}.large-margin", lab.design.finetuning(base.extractor.value), lab.data.train, base)
        train = lab.embed(tuned, "train").value
        row = table.add("+ large-margin fine-tuning", lab.member(tuned, train).scores(), row)
        members.append(lab.member(tuned, train, normalized=True))
        row = table.add("++ AS-norm", members[-1].scores(), row)
        outcome = lab.calibrated(members[-1:])
        row = table.add("+++ QMF", outcome[1], row)
        first = first or row
    if len(members) > 1:
        outcome = lab.calibrated(members)
        table.add("Fusion", outcome[1], first)
    return outcome
