"""Sampled data and brute-force formulas that the tests share."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import voxbayes as vb

FIXTURES = Path(__file__).parent / "fixtures"
ROOT = Path(__file__).parents[1]
needs_kaldi = pytest.mark.skipif(not shutil.which("ivector-compute-plda"), reason="Kaldi's programs are not on PATH")


def kaldi(command, folder):
    result = subprocess.run(["bash", "-o", "pipefail", "-ec", command], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def random_covariance(rng, dim, scale=1.0):
    root = rng.standard_normal((dim, 2 * dim)) * np.geomspace(1, 0.3, dim)[:, None]
    return scale * root @ root.T / (2 * dim)


class Population:
    """Speakers from a two-covariance model with known parameters."""

    def __init__(self, dim=12, seed=0, noise=1.0):
        self.rng = np.random.default_rng(seed)
        self.mean = self.rng.standard_normal(dim)
        self.between = random_covariance(self.rng, dim)[::-1, ::-1]
        self.within = random_covariance(self.rng, dim, noise)

    def sample(self, speakers, each=6, prefix="s"):
        counts = np.broadcast_to(each, speakers)
        owner = np.repeat(np.arange(speakers), counts)
        voices = self.rng.multivariate_normal(self.mean, self.between, speakers)
        vectors = voices[owner] + self.rng.multivariate_normal(0 * self.mean, self.within, len(owner))
        ids = [f"{prefix}{speaker:04d}-{row:05d}" for row, speaker in enumerate(owner)]
        return vb.Embeddings(vectors, ids, speaker=[name.split("-")[0] for name in ids])


def stacked_log_density(vectors, mean, within, between):
    """Of one speaker's vectors, as one long Gaussian vector."""
    count = len(vectors)
    covariance = np.kron(np.eye(count), within) + np.kron(np.ones((count, count)), between)
    return multivariate_normal(np.tile(mean, count), covariance).logpdf(np.ravel(vectors))


def stacked_llr(first, second, *model):
    together = stacked_log_density(np.vstack([first, second]), *model)
    return together - stacked_log_density(first, *model) - stacked_log_density(second, *model)


def eer(backend, embeddings):
    return vb.evaluate(backend.score(embeddings, vb.draw_trials(embeddings.facts))).eer


def chirps(rate, seconds=1.6):
    """16-bit test audio: bursts of a gliding harmonic tone over faint noise, with an offset."""
    time = np.arange(int(rate * seconds) + 37) / rate
    phase = 2 * np.pi * (110 * time + 25 * time**2)
    tone = sum(np.sin(k * phase) / k * (1.2 + np.sin(3 * k + 9 * time)) for k in range(1, 20))
    noise = np.random.default_rng(0).random(len(time)) - 0.5
    return np.round(3000 * tone * (np.sin(2 * np.pi * 1.5 * time) > -0.3) + 30 * noise + 40).astype(np.int16)


def pairs(trials):
    return list(zip(trials.enroll.ids[trials.i], trials.test.ids[trials.j], strict=True))
