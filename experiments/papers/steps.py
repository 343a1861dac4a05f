"""The steps that the papers with networks share."""

from collections.abc import Iterable

from voxbayes.backend.normalization import Normalization
from voxbayes.data.embeddings import Embeddings
from voxbayes.experiments.branches import Branch, train_branch, training_vectors
from voxbayes.experiments.extractors import ExtractorStage
from voxbayes.experiments.fusion import Fused, best_on_dev, fuse
from voxbayes.experiments.run import Run
from voxbayes.experiments.stages import Stamped
from voxbayes.frontend.neural.extractor import NeuralExtractor


def plain_branch(
    run: Run, network: ExtractorStage, variant: str = "", train: Stamped[Embeddings] | None = None
) -> Branch:
    """With the recipe's back end, neither adapted, normalised nor tuned on the dev trials."""
    backend = run.recipe.backend.clone(normalization=Normalization("none"))
    return train_branch(network, backend, variant, train=train, adaptive=False)


def normalized_branch(run: Run, network: ExtractorStage, train: Stamped[Embeddings] | None = None) -> Branch:
    """The same with the recipe's score normalisation, whose cohort is the back end's training vectors."""
    train = train or training_vectors(network)
    return train_branch(network, run.recipe.backend, "normalized", train=train, cohort=train, adaptive=False)


def rival_branch(run: Run, network: ExtractorStage) -> Branch:
    """For a table without a row of its own for normalisation: plain, unless the recipe names a method."""
    if run.recipe.backend.normalization.method in ("auto", "none"):
        return plain_branch(run, network)
    return normalized_branch(run, network)


def best_rival(run: Run, branches: Iterable[Branch]) -> Fused:
    return best_on_dev({branch.name: fuse([branch], run.recipe) for branch in branches})


def calibrate_and_fuse(run: Run, finished: Iterable[tuple[Branch, int]]) -> Fused:
    """How both VoxSRC papers end. `finished` yields each branch with its last row, lazily, so rows stay together."""
    branches, rows = [], []
    for branch, row in finished:
        branches.append(branch)
        fused = fuse([branch], run.recipe)
        rows.append(run.table.add("+++ QMF", fused.ratios, row))
    if len(branches) > 1:
        fused = fuse(branches, run.recipe)
        run.table.add("Fusion", fused.ratios, rows[0])
    return fused


def trained_network(network: ExtractorStage) -> NeuralExtractor:
    assert network.trained and isinstance(network.trained.value, NeuralExtractor)
    return network.trained.value


def parameters(network: ExtractorStage) -> str:
    """Without the classifier."""
    return f"{sum(weights.numel() for weights in trained_network(network).network().parameters()) / 1e6:.2f}M"
