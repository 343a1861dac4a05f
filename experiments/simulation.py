"""A corpus of simulated voices, written as a user's would be."""

from itertools import chain
from pathlib import Path

import numpy as np

from voxbayes.compute import parallel, progress
from voxbayes.core.files import PathLike
from voxbayes.data import audio
from voxbayes.data.facts import Facts
from voxbayes.data.formats.labels import write_labels
from voxbayes.data.utterances import Utterances
from voxbayes.data.voices import Voice


def simulate_corpus(
    folder: PathLike,
    speakers: int,
    *,
    sessions: int = 3,
    takes: int = 3,
    seconds: float = 3,
    rate: int = 16000,
    seed: int = 0,
) -> Utterances:
    """Write folder/speaker/session/take.wav and the list folder/list.tsv. Another seed gives other speakers."""

    def record(number: int) -> list[tuple[str, str, str, str, str]]:
        rng = np.random.default_rng([seed, number])
        speaker = f"sim{seed}-{number:03d}"
        rows = []
        voice = Voice.draw(rng, female=number % 2 == 1)
        for session in map(str, range(sessions)):
            today = voice.on_another_day(rng)
            for take in range(takes):
                name = f"{speaker}/{session}/{take}"
                audio.write(Path(folder, f"{name}.wav"), today.speak(rng, seconds * rng.uniform(0.6, 1.4), rate), rate)
                rows.append((name, f"{name}.wav", speaker, session, "mf"[number % 2]))
        advance(1)
        return rows

    with progress.task("Simulating voices", speakers) as advance:
        rows = chain.from_iterable(parallel.run(record, range(speakers)))
    ids, paths, names, days, genders = zip(*rows, strict=True)
    facts = Facts(ids, path=paths, speaker=names, session=days, gender=genders)
    write_labels(Path(folder, "list.tsv"), facts)
    return Utterances(facts.assign(path=[str(Path(folder, path).absolute()) for path in paths]))
