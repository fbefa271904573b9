"""From a decoded frame to the picture that a player shows: upright, with square pixels, in standard dynamic range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.uint8]
Light = NDArray[np.floating]

PQ = 16
HLG = 18
"""FFmpeg's numbers for the two HDR transfer functions."""
WHITE_NITS = 203
"""HDR's reference white (ITU-R BT.2408), which becomes the white of SDR."""
KNEE = 0.9
"""Light above this share of white is compressed, so that highlights keep some detail."""
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
SQUARE_WITHIN = 0.02


@dataclass(frozen=True)
class Display:
    """How a file asks for its frames to be shown."""

    pixel_aspect: float
    quarter_turns: int
    mirrored: bool
    transfer: int

    @classmethod
    def of(cls, stream: Any, frame: Any) -> "Display":
        aspect = float(stream.sample_aspect_ratio or 1)
        mirrored = False
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
            mirrored = a * d < b * c
        is_square = abs(aspect - 1) <= SQUARE_WITHIN or not 1 / 8 <= aspect <= 8
        return cls(1 if is_square else aspect, round(frame.rotation / 90), mirrored, frame.color_trc)

    @property
    def is_plain(self) -> bool:
        """Whether turning the stored frame is all that it takes."""
        return self.pixel_aspect == 1 and not self.mirrored and self.transfer not in (PQ, HLG)

    def show(self, frame: Any, side: int | None) -> Frames:
        """`side` is the size that the caller will reduce the picture to, which spares HDR most of its cost."""
        width = max(1, round(frame.width * self.pixel_aspect))
        if self.transfer in (PQ, HLG):
            height, width = _reduced(frame.height, width, side)
            signal = frame.to_ndarray(width=width, height=height, format="rgb48le", interpolation="AREA", threads=1)
            pixels = _tone_mapped(signal.astype(np.float32) / 65535, self.transfer)
        else:
            pixels = frame.to_ndarray(width=width, format="rgb24", threads=1)
        return np.rot90(pixels[::-1] if self.mirrored else pixels, self.quarter_turns)


def _nits(signal: Light, transfer: int) -> Light:
    """The display light of ITU-R BT.2100, with HLG on a display of 1,000 nits."""
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        return 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene**1.2  # The system gamma, channel by channel as in FFmpeg's zscale.


def _tone_mapped(signal: Light, transfer: int) -> Frames:
    light = np.maximum(_nits(signal, transfer) @ BT2020_TO_BT709.T / WHITE_NITS, 0)
    light = np.where(light > KNEE, KNEE + (1 - KNEE) * np.tanh((light - KNEE) / (1 - KNEE)), light)
    return (255 * light ** (1 / 2.4)).round().astype(np.uint8)


def _reduced(height: int, width: int, side: int | None) -> tuple[int, int]:
    shorter = min(height, width)
    if side and shorter > side:
        return round(height * side / shorter), round(width * side / shorter)
    return height, width


def fitted(frames: Iterator[Frames], side: int | None) -> list[Frames]:
    """All at the size of the first, with the short side reduced to at most `side`."""
    done: list[Frames] = []
    for frame in frames:
        height, width = (done[0] if done else frame).shape[:2]
        height, width = _reduced(height, width, side)
        if frame.shape[:2] != (height, width):
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
            frame = picture.reformat(width, height, interpolation="AREA", threads=1).to_ndarray().astype(np.uint8)
        done.append(frame)
    return done


def middle_square(height: int, width: int) -> tuple[slice, slice]:
    side = min(height, width)
    return slice((height - side) // 2, (height + side) // 2), slice((width - side) // 2, (width + side) // 2)
