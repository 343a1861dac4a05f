import numpy as np
import pytest

from voxbayes.compute.device import CPU, PLAIN_CPU


@pytest.mark.parametrize("device", [CPU, PLAIN_CPU])
@pytest.mark.parametrize(
    ("length", "size"), [(2, 2), (3, 4), (13, 16), (200, 256), (512, 512), (1200, 2048), (1411, 1440)]
)
@pytest.mark.parametrize(("count", "center"), [(1, False), (37, True)])
def test_power_spectra_equal_the_formula(device, length, size, count, center):
    rng, shift = np.random.default_rng(0), 1 + length // 3
    signal = rng.standard_normal(length + shift * (count - 1), np.float32) + 1
    signal[length + shift :][: 2 * length] = 0  # silent frames must stay silent beside loud ones
    window = rng.random(length, np.float32)
    frames = np.array([signal[shift * t :][:length] for t in range(count)], np.float64)
    frames -= frames.mean(axis=1, keepdims=True) * center
    emphasised = frames - 0.9 * np.c_[frames[:, :1], frames[:, :-1]]
    expected = np.abs(emphasised * window @ np.exp(-2j * np.pi * np.outer(range(length), range(size // 2 + 1)) / size))
    power, energies = device.kernels.power_spectra(signal, shift, window, size, 0.9, center)
    assert (np.abs(np.sqrt(power) - expected) <= 1e-5 * expected.max(axis=1, keepdims=True)).all()
    filters = rng.random((size // 2, 5), np.float32) * (rng.random((size // 2, 5)) < 0.3)  # without the highest bin
    bands, _ = device.kernels.power_spectra(signal, shift, window, size, 0.9, center, filters)
    np.testing.assert_allclose(bands, power[:, :-1] @ filters, rtol=1e-5)
    np.testing.assert_allclose(energies, (frames**2).sum(axis=1), rtol=1e-4)
