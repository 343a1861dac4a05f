"""python -m voxbayes.experiments.benchmarks.diarization SYSTEM SHARED [PART...]: the figures of docs/diarization.md.

SHARED is the folder that holds `speech` and `reference`. Times are by the clock and, in brackets, of the CPU.
"""

import runpy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

import voxbayes as vb
from voxbayes.compute import linalg, parallel
from voxbayes.core.checks import check_choice
from voxbayes.data.formats.rttm import read_segments
from voxbayes.system.loading import load_system

RATE = 16000
_CALLS, _CALL_SECONDS = 60, 35
_TRIAL_CALLS = 240  # with few target trials, minCllr fits their very scores and comes out too low
_KNOWN = 4  # recordings of each session
_CUT_SECONDS = 1.5, 6  # of a turn that starts and ends in mid-speech


class Calls(NamedTuple):
    """Each call's samples, who speaks when in them, and the sessions that each was taken from."""

    audio: dict[str, tuple[np.ndarray, int]]
    turns: vb.Turns
    sessions: dict[str, set[tuple[str, str]]]


def joined_calls(utterances: vb.Utterances, count: int, *, cut: bool, seed: int = 0) -> Calls:
    """Two speakers of one sex take turns, at one level and with no gap: whole utterances, or pieces of them."""
    rng, facts, sessions = np.random.default_rng(seed), utterances.facts, defaultdict(list)
    for row, key in enumerate(zip(facts["speaker"], facts["session"], facts["gender"], strict=True)):
        sessions[key].append(row)
    keys = [key for key, rows in sessions.items() if len(rows) >= 5]
    audio, turns, taken = {}, [], {}
    for name in (f"call{number}" for number in range(count)):
        first = keys[rng.integers(len(keys))]
        others = [key for key in keys if key[0] != first[0] and key[2] == first[2]]
        pair = first, others[rng.integers(len(others))]
        parts, end = [], 0.0
        for row in np.ravel(list(zip(*(rng.permutation(sessions[key]) for key in pair), strict=False))):
            samples = utterances.read(row)[0]
            if cut:
                length = min(len(samples), round(rng.uniform(*_CUT_SECONDS) * RATE))
                samples = samples[rng.integers(len(samples) - length + 1) :][:length]
            parts.append(0.05 * samples / samples.std())
            turns.append((name, end, end := end + len(samples) / RATE, facts["speaker"][row]))
            if end >= _CALL_SECONDS and len(parts) > 1:
                break
        audio[name], taken[name] = (np.concatenate(parts), RATE), {key[:2] for key in pair}
    return Calls(audio, vb.Turns(*zip(*turns, strict=True)), taken)


def plain_vbx(x: np.ndarray, psi: np.ndarray, labels: np.ndarray, fa: float, fb: float, stay: float) -> np.ndarray:
    """The paper's equations as they stand, in NumPy."""
    gamma, rho, before = np.eye(labels.max() + 1)[labels], x * np.sqrt(psi), -np.inf
    priors = np.full(gamma.shape[1], 1 / gamma.shape[1])
    for _ in range(40):
        variances = 1 / (1 + fa / fb * gamma.sum(axis=0)[:, None] * psi)
        means = fa / fb * variances * (gamma.T @ rho)
        scores = fa * (rho @ means.T - (variances + means**2) @ psi / 2)
        likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True))
        moves = stay * np.eye(len(priors)) + (1 - stay) * priors
        forward, backward, scales = np.empty_like(gamma), np.ones_like(gamma), np.empty(len(x))
        for t in range(len(x)):
            joint = (forward[t - 1] @ moves if t else priors) * likelihoods[t]
            scales[t] = joint.sum()
            forward[t] = joint / scales[t]
        for t in range(len(x) - 1, 0, -1):
            backward[t - 1] = moves @ (likelihoods[t] * backward[t]) / scales[t]
        gamma = forward * backward
        priors = gamma[0] + (1 - stay) * priors * (likelihoods * backward / scales[:, None])[1:].sum(axis=0)
        priors /= priors.sum()
        bound = np.log(scales).sum() + scores.max(axis=1).sum()
        bound += fb / 2 * (np.log(variances) - variances - means**2 + 1).sum()
        if bound - before < 1e-4:
            break
        before = bound
    return gamma.argmax(axis=1)


def timed(*works: Callable[[], object], rounds: int = 2) -> np.ndarray:
    """(works, 2): the least seconds by the clock and of the CPU, with the works taking turns."""
    seconds = np.empty((rounds, len(works), 2))
    for number, place in np.ndindex(rounds, len(works)):
        start = time.perf_counter(), time.process_time()
        works[place]()
        seconds[number, place] = np.subtract((time.perf_counter(), time.process_time()), start)
    return seconds.min(axis=0)


def against(what: str, ours: np.ndarray, other: str, theirs: np.ndarray) -> str:
    ratios = ours / theirs
    return f"{what}: {ours[0]:.3g} s ({ours[1]:.3g}), {ratios[0]:.2f} ({ratios[1]:.2f}) times {other}"


def summary(turns: vb.Turns, reference: vb.Turns, collar: float, *, skip_overlap: bool = False) -> str:
    result = vb.evaluate_turns(turns, reference, collar=collar, skip_overlap=skip_overlap)
    shares = ", ".join(
        f"{name} {value / result.total.speech:.2%}" for name, value in list(result.total._asdict().items())[1:]
    )
    rule = f"collar {collar}{', no overlap' if skip_overlap else ''}"
    return f"{rule}: DER {result.der:.2%} ({shares}); right count in {result.right_count:.0%}"


def example(system: vb.System, shared: Path) -> Iterator[str]:
    """VBx's own example. Both sides start from an average linkage to 40 clusters, which is timed too."""
    from scipy.cluster.hierarchy import fcluster, linkage

    folder, backend = shared / "reference/vbx", vb.assemble([vb.load(shared / "reference/kaldi/vbx.plda")])
    assert isinstance(backend, vb.Backend) and backend.scorer_.gaussian
    model = backend.scorer_.gaussian
    windows, segments = vb.read_embeddings(folder / "ES2005a.ark"), read_segments(folder / "segments")
    published, reference = vb.Diarization(fa=0.3, fb=17, stay=0.99), vb.read_turns(folder / "reference.rttm")

    def ours(settings: vb.Diarization | None = published, speakers: int | None = None) -> vb.Turns:
        return vb.System(None, backend).diarize(windows, segments=segments, settings=settings, speakers=speakers)

    def plain() -> np.ndarray:
        psi, basis = linalg.diagonalize(*model.covariances)
        first = fcluster(linkage(windows.vectors, "average", "cosine"), 40, "maxclust") - 1
        return plain_vbx((windows.vectors - model.parameters[0]) @ basis, psi, first, 0.3, 17, 0.99)

    for title, turns in (("The authors' settings", ours()), ("Ours", ours(None)), ("Ours, told 4", ours(None, 4))):
        yield f"{title}, {summary(turns, reference, 0.25, skip_overlap=True)}"
    with parallel.serial_blas():
        first, second = timed(ours, plain, rounds=5)
    yield against("Clustering", first, "plain NumPy", second)


def calls(system: vb.System, shared: Path) -> Iterator[str]:
    """Diarization, and how many of the calls `verify` notices."""
    utterances = vb.read_utterances(shared / "speech/libri-eval.tsv")
    for title, cut in (("Whole utterances", False), ("Cut in mid-speech", True)):
        audio, reference, _ = joined_calls(utterances, _CALLS, cut=cut)
        turns = system.diarize(audio)
        yield from (f"{title}, {summary(turns, reference, collar)}" for collar in (0, 0.25))
        yield f"{title}: a second voice is noticed in {len(noticed(system, audio))} of {len(audio)}"


def trials(system: vb.System, shared: Path) -> Iterator[str]:
    """Each call against recordings of every session of its sex that it was not taken from."""
    utterances = vb.read_utterances(shared / "speech/libri-eval.tsv")
    (audio, _, sessions), facts = joined_calls(utterances, _TRIAL_CALLS, cut=False), utterances.facts
    usable = np.flatnonzero((facts["duration"] > 5) & (facts["duration"] < 15)).tolist()
    models = defaultdict(list)
    for row in usable:
        models[facts["speaker"][row], facts["session"][row]].append(row)
    genders = dict(zip(facts["speaker"], facts["gender"], strict=True))
    pairs = [
        (facts.ids[row], call, model[0] in dict(own))
        for call, own in sessions.items()
        for model, rows in models.items()
        if model not in own and genders[model[0]] == genders[min(own)[0]]
        for row in rows[-_KNOWN:]
    ]
    key = vb.Trials.from_ids(*zip(*pairs, strict=True))
    everything = audio | {facts.ids[row]: utterances.read(row) for rows in models.values() for row in rows[-_KNOWN:]}
    yield f"{len(key):,} trials, of which {key.labels.sum()} are targets"
    for rule in ("ignore", "test"):
        found = vb.evaluate(system.score(everything, key, multi_speaker=rule))
        yield f"{rule}: EER {found.eer:.2%}, Cllr {found.cllr:.3f}, minCllr {found.min_cllr:.3f}"


def singles(system: vb.System, shared: Path) -> Iterator[str]:
    """The field test's recordings of one speaker, under its conditions. Every third one is also diarized."""
    test, rng = runpy.run_path(str(shared / "speech/field_test.py")), np.random.default_rng(0)
    clean = [test["read"](shared / "speech" / row["path"]) for row in test["chosen"](shared / "speech/libri-eval.tsv")]
    for name, change in {"clean": lambda samples, rng: samples, **test["conditions"]()}.items():
        audio = {str(number): (change(samples, rng), RATE) for number, samples in enumerate(clean)}
        sample = dict(list(audio.items())[::3])
        split = sum(len(own.by_speaker()) > 1 for own in system.diarize(sample).by_recording().values())
        asked = len(noticed(system, audio))
        yield f"{name}: asked about {asked} of {len(audio)}; diarized as two {split} of {len(sample)}"


def meetings(system: vb.System, shared: Path) -> Iterator[str]:
    """Half-minutes of real meetings."""
    folder = shared / "reference/meetings"
    audio, reference = (
        {path.stem: path for path in sorted(folder.glob("*.opus"))},
        vb.read_turns(folder / "meetings.rttm"),
    )
    turns = system.diarize(audio)
    yield summary(turns, reference, 0)
    yield summary(turns, reference, 0.25, skip_overlap=True)
    alone = {
        name: sorted(np.diff(own.alone(speaker)).sum() for speaker in own.by_speaker())
        for name, own in reference.by_recording().items()
    }
    two, asked = (
        {name for name, seconds in alone.items() if len(seconds) > 1 and seconds[-2] >= 2.5},
        noticed(system, audio),
    )
    yield f"Noticed {len(asked & two)} of the {len(two)} in which two talk alone for 2.5 s; {len(asked - two)} more"


def cost(system: vb.System, shared: Path) -> Iterator[str]:
    """Against embedding the same audio whole, warm, from samples in memory."""
    utterances = vb.read_utterances(shared / "speech/libri-eval.tsv")
    audio = joined_calls(utterances, 8, cut=False, seed=1).audio
    diarizing, embedding = timed(lambda: system.diarize(audio), lambda: system.embed(audio))
    yield against("Diarizing 8 calls", diarizing, "embedding them", embedding)
    sessions = defaultdict(list)
    for row, session in enumerate(utterances.facts["session"]):
        sessions[session].append(row)
    short = {str(row): utterances.read(row) for row in range(0, len(utterances), 16)}
    long = {
        name: (np.concatenate([utterances.read(row)[0] for row in rows])[: 40 * RATE], RATE)
        for name, rows in list(sessions.items())[::6]
    }
    for title, own in ((f"{len(short)} utterances", short), (f"{len(long)} monologues of 40 s", long)):
        checking, embedding = timed(lambda own=own: noticed(system, own), lambda own=own: system.embed(own))  # type: ignore[misc]
        yield against(
            f"Checking {title} ({len(noticed(system, own))} asked about)", checking, "embedding them", embedding
        )


def noticed(system: vb.System, audio: "dict[str, tuple[np.ndarray, int]] | dict[str, Path]") -> set[str]:
    """The recordings about which `verify` would ask."""
    try:
        system.voices().of_known(vb.Clips(audio))
    except vb.SeveralVoices as error:
        return set(error.turns.recording)
    return set()


PARTS = {part.__name__: part for part in (example, calls, trials, singles, meetings, cost)}


def main(
    system: Path,
    shared: Path,
    parts: Annotated[list[str] | None, typer.Argument(help=f"By default, all of: {', '.join(PARTS)}.")] = None,
) -> None:
    model = load_system(system)
    for name in parts or PARTS:
        check_choice("part", name, PARTS)
        for line in PARTS[name](model, shared):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    typer.run(main)
