"""The whole pipeline on simulated voices, with no download."""

from pathlib import Path

from voxbayes.backend.metrics.evaluation import evaluate
from voxbayes.backend.metrics.results import Evaluation
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.scorers.base import Scorer
from voxbayes.compute import progress
from voxbayes.core import registry
from voxbayes.core.files import PathLike
from voxbayes.data.embeddings import Embeddings
from voxbayes.experiments.folder import OutputFolder
from voxbayes.experiments.run import RESULTS
from voxbayes.experiments.runner import run_recipe
from voxbayes.experiments.settings import Settings
from voxbayes.experiments.simulation import simulate_corpus

TRAIN_SPEAKERS, EVAL_SPEAKERS = 120, 30


def run_demo(folder: PathLike) -> dict[str, Evaluation]:
    """Run the `ivector` recipe at a small size, then measure every scorer on its i-vectors and trials."""
    folder = Path(folder).absolute()
    output = OutputFolder(folder)
    output.claim("simulated", *RESULTS)
    if not output.is_intact("simulated"):
        with output.writing("simulated") as voices:
            for name, speakers, seed in (("train", TRAIN_SPEAKERS, 1), ("eval", EVAL_SPEAKERS, 2)):
                simulate_corpus(voices / name, speakers, seed=seed)
    lists = {name: [str(folder / "simulated" / name / "list.tsv")] for name in ("train", "eval")}
    settings = Settings.of_recipe("ivector").update("data", **lists).update("ubm", components=64)
    settings.update("ivector", rank=50).update("field", training_share=0.2, calibration_copies=250)
    result = run_recipe(settings, folder)
    train, test = (Embeddings.load(folder / f"{name}.emb.h5") for name in lists)
    with progress.quiet():
        backends = {"jb": result.system.backends[0]} | {
            name: Backend(scorer=kind()).fit(train)
            for name, kind in registry.choices(Scorer).items()  # type: ignore[type-abstract]
            if name != "jb"
        }
    return {name: evaluate(backend.score(test, result.scores.trials)) for name, backend in backends.items()}
