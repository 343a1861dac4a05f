"""Embedding with networks and training them, beside the same networks in plain eager PyTorch."""

import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import voxbayes as vb
from voxbayes.compute import parallel
from voxbayes.compute.resources import current
from voxbayes.experiments.benchmarks.harness import Bench, Row, timed

_EMBEDDED = {"small": (200,), "resnet34": (20,), "rawnet2-gru": (8,), "autospeech": (12,)}
_TRAINED = {"small": 25, "resnet34": 2}  # steps
_TRAINING_BUDGET = 8  # seconds, which allows a second run: the first also prepares torch's kernels and memory


def _untrained(config: str, audio: vb.Utterances) -> vb.NeuralExtractor:
    """Speed does not depend on the weights."""
    return vb.Settings.of_config(config).override(["training.epochs=0"]).network().fit(audio.take(slice(0, None, 97)))


def _eager(network: Any, features: vb.Features, audio: vb.Utterances) -> None:
    """A recording to each core, which is faster than all cores on each; or, on a GPU, one after another."""
    import torch

    from voxbayes.frontend.neural.scopes import set_own_threads, threads

    def embed(row: int) -> None:
        set_own_threads(1)
        frames = torch.from_numpy(features.transform(*audio.read(row)))
        with torch.inference_mode():
            network(frames[None].to(next(network.parameters()).device)).cpu()

    with threads(1):
        parallel.run(embed, range(len(audio)))


def embedding(bench: Bench) -> Iterator[Row]:
    """The peer is the same network, with its normalisation folded in and its channels innermost too."""
    from voxbayes.frontend.neural.network import placed, torch_device

    everything = vb.read_utterances(bench.wav_list("libri-train"))
    for config, counts in _EMBEDDED.items():
        (model := _untrained(config, everything)).save("network.h5")
        plain = placed(model.network(folded=True), torch_device())
        for count in counts:
            audio = everything.take(np.random.default_rng(count).permutation(len(everything))[:count])
            vb.write_labels("some.tsv", audio.facts)
            seconds = model.transform(audio).facts["duration"].sum()
            peers = {"eager torch": bench.peer(partial(_eager, plain, model.features, audio))}
            runs: dict[str, tuple[vb.Extractor, str]] = {"Embedding": (model, "network.h5")}
            if config == "resnet34" and current().device.name == "cpu":
                vb.export(model, "network.onnx")
                runs["Embedding by ONNX Runtime"] = vb.load("network.onnx", vb.OnnxExtractor), "network.onnx"
            for stage, (extractor, file) in runs.items():
                ours = timed(partial(extractor.transform, audio))
                workload = f"{config}, {count} recordings, {seconds:,.0f} s; {seconds / ours:,.0f} s of audio a second"
                yield Row(stage, workload, ours, bench.command(f"embed {file} some.tsv -o some.h5"), peers)


def neural_training(bench: Bench) -> Iterator[Row]:
    """The peer is a plain loop in the same precision and layout, on one batch that it need not read or augment."""
    import torch

    from voxbayes.frontend.neural.fitting import TrainingSet
    from voxbayes.frontend.neural.network import placed, torch_device
    from voxbayes.frontend.neural.training import Phase

    audio = vb.read_utterances(bench.wav_list("libri-train")).take(slice(600))
    vb.write_labels("some.tsv", audio.facts)
    for config, steps in _TRAINED.items():
        steps *= 20 if current().device.name == "cuda" else 1
        changes = ["training.epochs=1", "training.batch=64", f"training.epoch_crops={64 * steps}"]
        training_set = TrainingSet.read(vb.Settings.of_config(config).override(changes).network(), audio, None)

        def ours(training_set: TrainingSet = training_set) -> None:
            training_set.trainer(training_set.learner()).run()

        def plain(training_set: TrainingSet = training_set, steps: int = steps) -> None:
            learner = placed(training_set.learner(), torch_device())
            optimizer = Phase.of_weights(list(learner.parameters()), training_set.crops()).optimizer
            batch = [torch.from_numpy(part).to(current().device.name) for part in training_set.crops()[0]]
            for _ in range(steps):
                optimizer.zero_grad()
                (loss := learner(*batch, 1.0)[0]).backward()
                optimizer.step()
            loss.item()

        seconds = timed(ours, _TRAINING_BUDGET)
        rate = f"{64 * steps / seconds:,.0f} a second"
        peers = {"eager torch": timed(plain, _TRAINING_BUDGET) if bench.peers else None}
        shutil.rmtree("trained", ignore_errors=True)  # or it would resume
        command = bench.command(" --set ".join([f"train-neural {config} some.tsv -o trained", *changes]), repeat=False)
        yield Row("Training", f"{config}, {64 * steps:,} crops; {rate}", seconds, command, peers)
