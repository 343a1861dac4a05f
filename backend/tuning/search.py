"""Training a back end for any choice of settings, and climbing to a good one."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from voxbayes.backend.adaptation import Adaptation
from voxbayes.backend.chain import Chain, EnrollmentMode
from voxbayes.backend.metrics.curve import Curve
from voxbayes.backend.normalization import Normalization
from voxbayes.backend.scorers.base import Scorer
from voxbayes.backend.scorers.gaussian import JointBayesian
from voxbayes.backend.transforms.base import Transform
from voxbayes.backend.transforms.names import describe_transforms
from voxbayes.backend.tuning.folds import Dev
from voxbayes.compute import parallel
from voxbayes.data.embeddings import Embeddings
from voxbayes.errors import InputError

Axes: TypeAlias = Mapping[str, Sequence[Any]]


class Choice(NamedTuple):
    transforms: tuple[Transform, ...]
    within: float
    between: float
    adaptation: str
    normalization: str

    def __str__(self) -> str:
        parts = [f"shrinkage {self.within:g} within and {self.between:g} between"] * (self.within + self.between > 0)
        parts.append(f"transforms {describe_transforms(self.transforms)}")
        others = {"adaptation": self.adaptation, "normalization": self.normalization}
        return ", ".join(parts + [f"{name} {value}" for name, value in others.items() if value != "none"])


@dataclass(eq=False)
class Problem:
    """The data and the fixed settings, from which any choice can be trained."""

    train: Embeddings
    scorer: Scorer
    adaptation: Adaptation
    normalization: Normalization
    enrollment: EnrollmentMode
    unlabeled: Embeddings | None = None
    cohort: Embeddings | None = None
    clusters: np.ndarray | None = None
    _trained: dict[Any, Chain] = field(default_factory=dict, init=False)

    def chain(self, choice: Choice) -> Chain:
        """Shrinkage acts only when scoring, so choices that differ by it alone share one training."""
        if (key := (choice.transforms, choice.adaptation)) not in self._trained:
            adaptation = self.adaptation.clone(method=choice.adaptation)
            self._trained[key] = Chain.train(
                choice.transforms, self.scorer, self.train, adaptation, self.unlabeled, self.clusters
            )
        scorer, normalization = self._trained[key].scorer, None
        if isinstance(scorer, JointBayesian):
            scorer = copy(scorer).set_params(within_shrinkage=choice.within, between_shrinkage=choice.between)
        if choice.normalization != "none":
            labelled = self.normalization.cohort == "speakers"
            cohort = self.cohort or (self.unlabeled if self.unlabeled and not labelled else self.train)
            normalization = self.normalization.clone(method=choice.normalization).fit(cohort)
        return Chain(self._trained[key].transforms, scorer, normalization, self.enrollment)

    def cost(self, choice: Choice, dev: Dev) -> float:
        try:
            chain = self.chain(choice)
        except InputError:  # a fold too poor to train on speaks for no choice; the final training reports real faults
            return 1.0
        return Curve.of(chain.score(*dev).values, dev.key.labels).min_cllr()


@dataclass
class Panel:
    """Trials to judge by, each with the problem whose back ends they may judge."""

    judges: Sequence[tuple[Problem, Dev]]
    _costs: dict[Choice, float] = field(default_factory=dict, init=False)

    def cost(self, choice: Choice) -> float:
        if choice not in self._costs:
            costs = parallel.run(lambda judge: judge[0].cost(choice, judge[1]), self.judges)
            self._costs[choice] = float(np.mean(costs))
        return self._costs[choice]

    def climb(self, start: Choice, axes: Axes, margin: float) -> Choice:
        """Change one setting at a time, a shrinkage by one step, while that lowers the cost by the share `margin`."""
        best, before = start, None
        while best != before:
            before = best
            for name, values in axes.items():
                while True:
                    at = values.index(getattr(best, name))
                    near = values[max(at - 1, 0) : at + 2] if name in ("within", "between") else values
                    if name == "between":  # B is shrunk past its start only as far as W is
                        near = [value for value in near if value <= max(start.between, best.within, best.between)]
                    step = min((best._replace(**{name: value}) for value in near), key=self.cost)
                    if self.cost(step) >= (1 - margin) * self.cost(best):
                        break
                    best = step
        return best
