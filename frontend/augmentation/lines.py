"""Simulated microphones and lines, and the codecs that they carry."""

import io
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from scipy import fft

from voxbayes.frontend.augmentation.effects import convolve

TELEPHONE_RATE = 8000
TELEPHONE_CODECS = ("GSM610", "IMA_ADPCM")  # libsndfile's, at 13 and 32 kbit/s
# Each encoder's decoder, its sample format, its delay in samples, and a quick level of effort.
COMPRESSORS = {"libopus": ("libopus", "flt", 104, "2"), "libmp3lame": ("mp3float", "fltp", 1105, "7")}
_COMPRESSED_RATE = 16000
_TELEPHONE_SHARE = 0.55
_CURVE_HZ = 8000  # a microphone's ripples are drawn up to here
_TAPS = 512
_BLOCK_SECONDS = 0.032
_BANDS = 16


@dataclass(frozen=True)
class Line:
    """A pass band with Butterworth edges, and a microphone's ripples in dB at evenly spaced frequencies."""

    low_hz: float
    high_hz: float
    order: int
    ripples_db: np.ndarray
    telephone: bool

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        telephone = rng.random() < _TELEPHONE_SHARE
        low = rng.uniform(100, 350) if telephone else np.exp(rng.uniform(np.log(30), np.log(500)))
        high = rng.uniform(3000, 3900) if telephone else rng.uniform(2300, 9000)
        ripples = rng.normal(0, rng.uniform(0, 6), rng.integers(4, 40))
        return cls(low, high, int(rng.integers(2, 13)), ripples, bool(telephone))

    def transmit(self, samples: np.ndarray, rate: int) -> np.ndarray:
        hz = np.linspace(1, rate / 2, _TAPS // 2 + 1)
        edges = (1 + (self.low_hz / hz) ** self.order) * (1 + (hz / self.high_hz) ** (4 * self.order))
        ripples = np.interp(hz, np.linspace(0, _CURVE_HZ, len(self.ripples_db)), self.ripples_db)
        response = fft.fftshift(fft.irfft(10 ** (ripples / 20) / np.sqrt(edges))) * np.hanning(_TAPS + 1)[:-1]
        return convolve(samples, response.astype(np.float32))


def telephone_codec(samples: np.ndarray, rate: int, codec: str) -> np.ndarray:
    """Through one of libsndfile's codecs at 8 kHz, and back to `rate`."""
    import soundfile
    import soxr

    narrow = soxr.resample(samples, rate, TELEPHONE_RATE, "MQ")
    scale = np.float32(0.5 / max(np.abs(narrow).max(initial=0), 1e-9))
    coded = io.BytesIO()
    soundfile.write(coded, narrow * scale, TELEPHONE_RATE, codec, format="WAV")
    coded.seek(0)
    decoded = soundfile.read(coded, dtype="float32")[0] / scale
    return np.resize(soxr.resample(decoded, TELEPHONE_RATE, rate, "MQ"), len(samples))


def compress(samples: np.ndarray, rate: int, codec: str, bit_rate: int) -> np.ndarray:
    """Through one of the `COMPRESSORS` in FFmpeg at 16 kHz, and back to `rate`, less the codec's delay."""
    import av
    import soxr

    decoder, sample_format, delay, quickest = COMPRESSORS[codec]
    encoder = cast(av.AudioCodecContext, av.CodecContext.create(codec, "w"))
    encoder.sample_rate, encoder.bit_rate, encoder.layout = _COMPRESSED_RATE, bit_rate, "mono"
    encoder.format, encoder.options = sample_format, {"compression_level": quickest}
    scale = np.float32(0.5 / max(np.abs(samples).max(), 1e-9))
    wide = soxr.resample(samples.astype(np.float32) * scale, rate, _COMPRESSED_RATE, "MQ")
    frame = av.AudioFrame.from_ndarray(wide[None], sample_format, "mono")
    frame.sample_rate = _COMPRESSED_RATE
    reader = cast(av.AudioCodecContext, av.CodecContext.create(decoder, "r"))
    reader.layout = "mono"
    packets = [*encoder.encode(frame), *encoder.encode(None)]
    frames = [part for packet in packets for part in reader.decode(av.Packet(bytes(packet)))]
    dtype = frames[0].to_ndarray().dtype  # that call is slow, and there are fifty frames a second
    decoded = np.concatenate([np.frombuffer(part.planes[0], dtype, part.samples) for part in frames])  # type: ignore[call-overload]
    decoded = decoded.astype(np.float32) / (32768 if decoded.dtype.kind == "i" else 1)
    decoded = soxr.resample(decoded, frames[0].sample_rate, rate, "MQ")
    return np.resize(decoded[delay * rate // _COMPRESSED_RATE :], len(samples)) / scale


def transform_codec(samples: np.ndarray, rate: int, coarseness: float) -> np.ndarray:
    """As MP3, AAC and Opus do at a low bit rate, and far faster: round each block's cosine spectrum.

    The step is `coarseness` times a level between the band's and the whole block's, so weak bands fall silent.
    """
    size = _BANDS * round(rate * _BLOCK_SECONDS / _BANDS)
    blocks = np.pad(samples, (0, -len(samples) % size)).reshape(-1, size)
    bands = fft.dct(blocks, norm="ortho").reshape(len(blocks), _BANDS, -1)
    powers = np.mean(bands**2, axis=2, keepdims=True) + np.float32(1e-20)
    steps = np.float32(coarseness) * powers**0.4 * powers.mean(axis=1, keepdims=True) ** 0.1
    return fft.idct((np.round(bands / steps) * steps).reshape(blocks.shape), norm="ortho").ravel()[: len(samples)]
