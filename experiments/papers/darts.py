"""AutoSpeech and its refinement: published and searched cells, each under every pooling that the study names.

Duan and Watanabe, "A Refined DARTS-based Method for Speaker Recognition".
"""

from dataclasses import replace

import numpy as np

from voxbayes.backend.drawing import occasion_counts, occasions
from voxbayes.backend.metrics.bootstrap import LEAST_SPEAKERS, Resampled
from voxbayes.core.files import write_text
from voxbayes.core.work import Work, stamp
from voxbayes.data.facts import Facts
from voxbayes.data.formats.reader import Data
from voxbayes.errors import InputError
from voxbayes.experiments.extractors import ExtractorStage, TrainedHere
from voxbayes.experiments.folder import OutputFolder
from voxbayes.experiments.fusion import Fused
from voxbayes.experiments.papers.steps import best_rival, parameters, rival_branch, trained_network
from voxbayes.experiments.run import Run
from voxbayes.experiments.settings import config_text
from voxbayes.experiments.stages import Stamped
from voxbayes.experiments.table import REPLICATES, change
from voxbayes.frontend.neural.extractor import NeuralExtractor
from voxbayes.frontend.neural.search import Search
from voxbayes.reporting.cells import plot_cells
from voxbayes.reporting.plots import save_plot

SEARCH_FILES = ("search.h5", "genotype.toml", "cells.png")


def systems(run: Run) -> Fused:
    """A pooling is compared with the first on the same cells, and searched cells with the published ones."""
    published = {
        own.name: own.model
        for own in run.recipe.extractors
        if isinstance(own.model, NeuralExtractor) and own.model.trunk.name == "cells" and not own.given
    }
    if len(published) < len(run.recipe.extractors):
        raise InputError(
            'this recipe trains its own networks: study.networks must be configs with trunk.name = "cells".'
        )
    run.stages.folder.claim(*SEARCH_FILES, "searched-*.h5")
    everything = run.data.train
    held = _identification_set(everything.value.facts)
    train, probes = (Stamped(everything.value.take(rows), stamp(everything, k)) for k, rows in enumerate((~held, held)))
    found = _search(run, next(iter(published.values())), train)
    searched = {f"searched-{name}": found.applied_to(model) for name, model in published.items()}

    branches, hits = [], {}
    for row, (name, model) in enumerate((published | searched).items(), 1):
        network = TrainedHere(name, replace(run.data, train=train), run.stages, model)
        branches.append(rival_branch(run, network))
        first_pooling = row - (row - 1) % len(published)
        against = 1 if row == first_pooling else first_pooling
        hits[row], speakers = _hits(network, probes)
        columns = {
            "Top-1 %": f"{100 * hits[row][:, 0].mean():.1f}",
            "Top-5 %": f"{100 * hits[row].any(1).mean():.1f}",
            "Change in top-1 [95%]": _paired(hits[row][:, 0], hits[against][:, 0], speakers) if row > 1 else "-",
            "Parameters": parameters(network),
        }
        run.table.add(name, branches[-1].scores(), against if row > 1 else None, **columns)
    return best_rival(run, branches)


def save_cells(folder: OutputFolder, search: Search, network: NeuralExtractor) -> None:
    """A config that trains the cells that were found, and a drawing of them."""
    with folder.writing("genotype.toml") as path:
        write_text(path, config_text(search.applied_to(network)))
    with folder.writing("cells.png") as path:
        save_plot(path, lambda axis: plot_cells(search.normal_, search.reduction_, axis), size=(9, 6.5))


def _search(run: Run, network: NeuralExtractor, train: Stamped[Data]) -> Search:
    search = run.recipe.search
    assert search

    def fit(work: Work) -> Search:
        return search.clone().fit(train.value, network, work=work, skipped=run.stages.skipped)  # type: ignore[arg-type]

    inputs = (search, network, train, *network.augmentation.sources())
    found = run.stages.run("search", Search, fit, *inputs, precious=True).value
    save_cells(run.stages.folder, found, network)
    return found


def _identification_set(facts: Facts) -> np.ndarray:
    """One session (or recording) of each speaker who has three or more; if nobody has, of those who have two."""
    speakers, (sessions, _) = facts.categories("speaker").codes, occasions(facts)
    counts = occasion_counts(speakers, sessions)
    if counts.max() < 2:
        raise InputError("identification needs training speakers with two recordings or more.")
    last = np.zeros(len(counts), sessions.dtype)
    np.maximum.at(last, speakers, sessions)
    return (sessions == last[speakers]) & (counts[speakers] >= min(3, counts.max()))


def _hits(network: ExtractorStage, probes: Stamped[Data]) -> tuple[np.ndarray, np.ndarray]:
    """(recordings, 5): where among the classifier's best the true speaker stands; and the speakers' codes."""
    vectors = network.embed("identification", probes).value
    ranked = trained_network(network).rank_speakers(vectors)
    return ranked == vectors.facts["speaker"][:, None], vectors.facts.categories("speaker").codes


def _paired(hits: np.ndarray, others: np.ndarray, speakers: np.ndarray) -> str:
    sizes, gains = np.bincount(speakers), np.bincount(speakers, hits.astype(float) - others)
    if len(sizes) < LEAST_SPEAKERS:
        return "-"
    drawn = np.random.default_rng(0).integers(len(sizes), size=(REPLICATES, len(sizes)))
    resampled = Resampled({"gain": gains[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)}, len(sizes), "speakers")
    return change(gains.sum() / sizes.sum(), resampled.intervals()["gain"], digits=1)
