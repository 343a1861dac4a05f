"""Commands that learn from unlabelled vectors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import voxbayes as vb
from voxbayes.cli.frontend import job
from voxbayes.cli.options import HEAVY, VECTORS, Output, Set, Unlabeled, Vectors, command, option
from voxbayes.cli.terminal import show

if TYPE_CHECKING:
    from voxbayes.data.formats.reader import Reader


@command("train-ladder", *VECTORS, *HEAVY)
def train_ladder(
    read: "Reader", embeddings: Vectors, output: Output, unlabeled: Unlabeled = None, changes: Set = None
) -> None:
    """Train a ladder network on labelled and unlabelled vectors; `embed` applies it. Settings: ladder.*."""
    from voxbayes.experiments.idle import UNLABELED_LADDER

    settings = vb.Settings().override(changes or (), ["ladder"])
    ladder = settings.acting_under({UNLABELED_LADDER: unlabeled}).build(vb.Ladder, "ladder")
    train = read.embeddings(embeddings)
    others = read.embeddings(unlabeled) if unlabeled else None
    with job(output) as (work, _):
        ladder.fit(train, unlabeled=others, checkpoint=work.checkpoint(ladder, train, others)).save(output)


@command("pseudo-label", *VECTORS, "jobs")
def pseudo_label(
    read: "Reader",
    embeddings: Vectors,
    output: Output,
    backend: Annotated[
        Path | None, option("A back end for these vectors, in whose space to cluster.", metavar="FILE")
    ] = None,
    plot: Annotated[
        Path | None, option("Where to draw the choice of the count; by default, beside the output.", metavar="FILE.png")
    ] = None,
    changes: Set = None,
) -> None:
    """Cluster unlabelled vectors, and write a table of id and speaker for --labels. Settings: pseudo.*."""
    from voxbayes.backend.clustering.speakers import SAMPLE
    from voxbayes.experiments.idle import SAMPLED_CLUSTERS
    from voxbayes.reporting.plots import save_plot
    from voxbayes.system.loading import load_part

    settings, data = vb.Settings().override(changes or (), ["pseudo"]), read.embeddings(embeddings)
    labeler = settings.acting_under({SAMPLED_CLUSTERS: len(data) > SAMPLE}).build(vb.PseudoLabeler, "pseudo")
    labeler.fit(data, backend=load_part(vb.Backend, backend) if backend else None)
    plot = plot or output.with_name(f"{output.stem}.count.png")
    save_plot(plot, lambda axis: vb.plot_speaker_count(labeler, axis=axis))
    vb.write_labels(output, labeler.labels_)
    show(f"{labeler.count_:,} speakers, labelled by clustering; {plot} shows the choice.")
    if data.facts.known("speaker").all():
        purity, nmi = labeler.agreement(data.facts).values()
        show(f"Against the {len(set(data.facts['speaker'])):,} given speakers: purity {purity:.3f}, NMI {nmi:.3f}")
