"""python -m voxbayes.experiments.benchmarks.speech SPEECH: the speech detector's table in docs/frontend.md.

SPEECH is the folder of real speech, whose field test supplies the recordings and most of the conditions.
"""

import runpy
from pathlib import Path

import numpy as np
import typer

import voxbayes as vb

RATE = 16000


def row(name: str, clips: list[np.ndarray]) -> str:
    found = [vb.NetworkDetector().measure(clip.astype(np.float32), RATE) for clip in clips]
    refused = np.mean([not own.is_enough for own in found])
    speech, bandwidth, snr = np.array([own.quality[:3] for own in found]).T
    cells = f"{refused:.0%}", f"{speech.mean():.1f} s", f"{np.median(bandwidth):,.0f} Hz", f"{np.median(snr):.0f} dB"
    return f"| {name} | {' | '.join(cells)} |"


def main(speech: Path) -> None:
    test, rng = runpy.run_path(str(speech / "field_test.py")), np.random.default_rng(0)
    talks = [test["read"](speech / own["path"]) for own in test["chosen"](speech / "libri-eval.tsv")[::4]]
    conditions = test["conditions"]() | {
        "chainsaw at 0 dB": test["under"](test["read"](speech / "noise/chainsaw-3-118656-A.opus"), 0),
        "music at 0 dB": test["under"](test["read"](speech / "music/strings.opus"), 0),
    }
    print("| Audio | Refused | Mean `net_speech` | Median `bandwidth` | Median `snr` |\n|---|---|---|---|---|")
    print(row(f"{len(talks)} clean recordings", talks))
    for name, change in conditions.items():
        print(row(name, [change(samples, rng) for samples in talks]))
    sounds = test["sounds"]()
    print(row(f"{len(sounds)} sounds without speech", sounds))


if __name__ == "__main__":
    typer.run(main)
