"""The network of `frontend.speech.network` in torch, and its training."""

import logging
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from voxbayes.frontend.speech.network import BANDS, DILATIONS, network_input

log = logging.getLogger(__name__)

_WIDTH = 64
_PEAK_RATE = 6e-3
_BATCH_FRAMES = 8000
_CROP_FRAMES = 32, 50, 76, 150, 298, 298, 298, 298
# The middle and the spread of each output: log odds, bandwidth, SNR, reverberation and distortion.
_CENTRES = np.array([0, 6000, 20, -20, 0.2], np.float32)
_SCALES = np.array([1, 2000, 10, 10, 0.5], np.float32)
_MEASURE_WEIGHTS = torch.tensor([0.15, 0.25, 0.3, 0.3])
_KNEES = torch.tensor([0.2, 0.3, 0.3, 2.0])  # where each measure's loss turns from squared to absolute


class SpeechNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = [4 * BANDS] + [3 * _WIDTH] * len(DILATIONS)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(size, _WIDTH, bias=False), nn.BatchNorm1d(_WIDTH), nn.ReLU(inplace=True))
            for size in sizes
        )
        self.last = nn.Linear(_WIDTH, len(_CENTRES))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        def apply(layer: nn.Module, *taps: torch.Tensor) -> torch.Tensor:
            return layer(torch.cat(taps, dim=2).flatten(0, 1)).view(len(frames), -1, _WIDTH)

        pairs = functional.pad(frames, (0, 0, 1, 1)).view(len(frames), -1, 2 * BANDS)
        hidden = apply(self.layers[0], pairs[:, :-1], pairs[:, 1:])
        for layer, lag in zip(self.layers[1:], DILATIONS, strict=True):
            padded = functional.pad(hidden, (0, 0, lag, lag))
            hidden = hidden + apply(layer, padded[:, : -2 * lag], hidden, padded[:, 2 * lag :])
        return self.last(hidden)

    @torch.no_grad()
    def arrays(self) -> list[np.ndarray]:
        """Each layer's matrix and bias, with the batch norms and the outputs' units folded in."""
        arrays = []
        for layer in self.layers:
            linear, norm, _ = cast(Any, layer)
            gain = norm.weight / torch.sqrt(norm.running_var + norm.eps)
            arrays += [(linear.weight.T * gain).contiguous(), norm.bias - norm.running_mean * gain]
        last = [self.last.weight.numpy().T * _SCALES, self.last.bias.numpy() * _SCALES + _CENTRES]
        return [array.numpy().astype(np.float16) for array in arrays] + last


def train(network: SpeechNetwork, bands: np.ndarray, targets: np.ndarray, steps: int, rng: np.random.Generator) -> None:
    """On (examples, frames, BANDS) log powers and their (examples, frames / 2, outputs) targets."""
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _PEAK_RATE, total_steps=steps, pct_start=0.05)
    losses = []
    for step in range(1, steps + 1):
        frames, truth = _batch(bands, targets, rng)
        outputs = network(frames)
        detection = functional.binary_cross_entropy_with_logits(outputs[..., 0], truth[..., 0])
        known = truth[..., 1:].isfinite()
        misses = (outputs[..., 1:] - truth[..., 1:].nan_to_num()) / _KNEES
        errors = functional.smooth_l1_loss(misses, torch.zeros_like(misses), reduction="none") * _KNEES
        measures = torch.where(known, errors, 0).sum((0, 1)) / known.sum((0, 1)).clamp(1)
        optimizer.zero_grad()
        (detection + measures @ _MEASURE_WEIGHTS).backward()
        optimizer.step()
        schedule.step()
        losses.append([detection.item(), *measures.tolist()])
        if step % 500 == 0:
            log.info(f"step {step}: losses {np.mean(losses[-500:], axis=0).round(3)}")


def _batch(bands: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Crops of one length, each under a microphone's curve of its own."""
    length = rng.choice(_CROP_FRAMES)
    rows = rng.integers(len(bands), size=_BATCH_FRAMES // length)
    start = rng.integers((bands.shape[1] - length) // 2 + 1)
    ripples = np.cos(np.outer(np.arange(1, 13), np.linspace(0, np.pi, BANDS))) / np.arange(1, 13)[:, None] ** 0.7
    curves = (rng.normal(0, 0.8, (len(rows), 1, len(ripples))) * rng.random((len(rows), 1, 1))) @ ripples
    powers = np.exp(bands[rows, 2 * start : 2 * start + length] + curves.astype(np.float32))
    truth = (targets[rows, start : start + length // 2] - _CENTRES) / _SCALES
    return torch.from_numpy(network_input(powers)), torch.from_numpy(truth)
