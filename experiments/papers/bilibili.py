"""bilibili, VoxSRC 2023 track 1: large-margin fine-tuning, a cohort of speakers and boosted quality measures."""

from voxbayes.data.scores import Scores
from voxbayes.experiments.papers.challenge import calibrate_and_fuse
from voxbayes.experiments.papers.study import Lab, Member, Network
from voxbayes.experiments.papers.table import Table
from voxbayes.system.system import System


def run(lab: Lab, table: Table) -> tuple[System, Scores]:
    return calibrate_and_fuse(lab, table, (_refine(lab, table, lab.pretrained(name)) for name in lab.design.networks))


def _refine(lab: Lab, table: Table, base: Network) -> tuple[Member, int]:
    row = table.add(base.name, lab.member(base, lab.embed(base, "train").value).scores())
    tuned = lab.train(f"{base.name}.large-margin", lab.design.finetuning(base.extractor.value), lab.data.train, base)
    train = lab.embed(tuned, "train").value
    row = table.add("+ large-margin fine-tuning", lab.member(tuned, train).scores(), row)
    member = lab.member(tuned, train, normalized=True)
    return member, table.add("++ AS-norm", member.scores(), row)
