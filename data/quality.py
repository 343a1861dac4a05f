"""What is measured on each recording."""

from typing import NamedTuple


class Quality(NamedTuple):
    """What is measured on a recording. Each field is also a fact of the statistics and vectors that come from audio.

    Attributes:
        net_speech: In seconds.
        bandwidth: The upper edge of the speech, up to 8,000 Hz.
        snr: From −5 to 40 dB.
        reverberation: A room's energy after 50 ms over that before (minus C50), from −30 to 10 dB.
        clipping: The share of the speech's samples that lie at its highest or lowest value.
        distortion: From 0 to 1, by low-rate codecs and overload.
    """

    net_speech: float
    bandwidth: float
    snr: float
    reverberation: float
    clipping: float
    distortion: float
