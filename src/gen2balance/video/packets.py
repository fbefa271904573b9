"""Finds a clip's frames from its packets, without decoding them, since headers misstate the number of frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from gen2balance.names import Span
from gen2balance.video.opening import MAX_FRAMES, Unreadable, opened

SEEKABLE = ("mov", "matroska")
"""Containers in which a seek to a frame's time stamp can be trusted."""
REORDER_SECONDS = 1.0
"""A frame is stored no longer than this before or after its turn."""
INTERLACED = range(2, 6)
"""FFmpeg's numbers for the field orders of interlaced video."""


class Packet(NamedTuple):
    pts: int | None
    dts: int | None
    is_keyframe: bool
    is_shown: bool
    is_field: bool


@dataclass(frozen=True)
class FrameIndex:
    """When each frame of a clip is shown, and how a decoder gets to it."""

    times: NDArray[np.float64]
    stamps: NDArray[np.int64] | None = None
    """Each frame's time stamp, if seeking to it can be trusted. Otherwise frames are counted."""
    seek: int | None = None
    """Where decoding starts, if not at the top of the file."""
    to_keyframe: bool = False
    """Whether the packets there may start between key frames."""
    skip: int = 0
    """Frames that are decoded before the clip's first."""
    is_plain: bool = True
    """Whether it is the whole file, with one frame to a packet."""


def container_kind(container: Any) -> str:
    return container.format.name.split(",")[0]


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or 30)


def _field_ticks(stream: Any) -> float:
    """A packet that lasts less than this holds one field of a frame, as AVCHD camcorders record them."""
    codec = stream.codec_context
    if codec.name != "h264" or codec.field_order not in INTERLACED:
        return 0
    return 0.75 / float((codec.framerate or _rate(stream)) * stream.time_base)


def _described(packet: Any, field_ticks: float) -> Packet:
    is_field = 0 < (packet.duration or 0) < field_ticks
    return Packet(packet.pts, packet.dts, packet.is_keyframe, not packet.is_discard, is_field)


def _frames(packets: Iterable[Packet]) -> list[Packet]:
    """One packet for each frame that can be shown. Those before the first key frame refer to pictures that are gone."""
    packets = list(packets)
    first = next((number for number, packet in enumerate(packets) if packet.is_keyframe), 0)
    frames: list[Packet] = []
    awaits_field = False
    leading = True
    for packet in packets[first:]:
        is_second_field = awaits_field and packet.is_field
        awaits_field = packet.is_field and not is_second_field
        if is_second_field:
            continue
        key_pts = packets[first].pts
        if leading and packet.pts is not None and key_pts is not None:
            leading = packet.pts <= key_pts
            if packet.pts < key_pts:
                continue
        if packet.is_shown:
            frames.append(packet)
    return frames


def _stamps(container: Any, frames: list[Packet]) -> NDArray[np.int64] | None:
    """In the order of showing, if the file has true ones."""
    stamps = [frame.pts for frame in frames]
    if container_kind(container) == "avi" or None in stamps or len(set(stamps)) < len(stamps):
        return None
    return np.sort(np.array(stamps, dtype=np.int64))


def whole(path: Path | str) -> FrameIndex:
    """Reads every packet, and refuses a file that is cut off."""
    with opened(path) as (container, stream):
        field_ticks = _field_ticks(stream)
        packets = []
        end = 0.0
        broken = False
        for packet in container.demux():
            if not packet.size:
                continue
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index == stream.index:
                packets.append(_described(packet, field_ticks))
                broken = packet.is_corrupt
                if len(packets) > MAX_FRAMES:
                    raise Unreadable(path, f"over the limit of {MAX_FRAMES:,} frames")
        frames = _frames(packets)
        if not frames:
            raise Unreadable(path, "it has no frames")
        if broken or _ends_early(container, stream, end):
            raise Unreadable(path, f"it is cut off after {len(frames)} frames")
        is_plain = len(frames) == sum(packet.is_shown for packet in packets)
        to_keyframe = not is_plain and any(packet.is_keyframe for packet in packets)
        index = FrameIndex(np.arange(len(frames)) / _rate(stream), to_keyframe=to_keyframe, is_plain=is_plain)
        stamps = _stamps(container, frames)
        if stamps is None:
            return index
        times = (stamps - stamps[0]) * float(stream.time_base)
        return replace(index, times=times, stamps=stamps if container_kind(container) in SEEKABLE else None)


def _ends_early(container: Any, stream: Any, end: float) -> bool:
    kind = container_kind(container)
    rate = _rate(stream)
    if kind == "mov":
        last = stream.index_entries[len(stream.index_entries) - 1]
        return last.pos + last.size > container.size
    promised = {"matroska": (container.duration or 0) / av.time_base, "avi": stream.frames / rate}.get(kind, 0)
    return promised - end > max(0.05 * promised, 3 / rate)


def _until(container: Any, stream: Any, last_tick: float) -> Iterator[Packet]:
    field_ticks = _field_ticks(stream)
    for packet in container.demux(stream):
        if (packet.dts or packet.pts or 0) > last_tick:
            return
        if packet.size:
            yield _described(packet, field_ticks)


def segment(path: Path | str, span: Span) -> FrameIndex:
    """Reads only the packets from a key frame before the span to its end.

    A seek may land after its target, or between key frames, so it is tried from further back until it does not.
    """
    for back in (0, 2, 16, 128, span.start):
        found = _segment_from(path, span, span.start - back)
        if found is not None:
            return found
    raise Unreadable(path, f"it has no frames from {span.start:g} s to {span.end:g} s")


def _segment_from(path: Path | str, span: Span, seconds: float) -> FrameIndex | None:
    with opened(path, will_seek=seconds > 0) as (container, stream):
        tick = float(stream.time_base)
        origin = stream.start_time or 0
        seek = None
        if seconds > 0 and stream.start_time is not None:  # A bare stream has no clock to seek by.
            seek = origin + int(seconds / tick)
            container.seek(seek, stream=stream)
        frames = _frames(_until(container, stream, origin + (span.end + REORDER_SECONDS) / tick))
        if not frames:
            return None
        stamps = _stamps(container, frames)
        times = np.arange(len(frames)) / _rate(stream)
        if stamps is not None:
            times = (stamps - origin) * tick
        elif container_kind(container) == "avi" and len(frames) > 1:
            times = np.array([frame.dts for frame in frames]) * tick
            times[0] = times[1] - 1 / _rate(stream)  # A key frame is stored ahead of any B-frames that lead up to it.
        elif seek is not None:
            times += np.inf if frames[0].pts is None else (frames[0].pts - origin) * tick
        slack = 0.002  # Times are rounded to milliseconds, in lists and in some containers.
        if seek is not None and (times[0] > span.start + slack or not frames[0].is_keyframe):
            return None
        if span.start > times[-1] + 2 / _rate(stream):
            return None
        start = min(int(times.searchsorted(span.start - slack)), len(times) - 1)
        kept = slice(start, max(start + 1, int(times.searchsorted(span.end - slack))))
        index = FrameIndex(times[kept] - times[start], None, seek, frames[0].is_keyframe, start, is_plain=False)
        if stamps is not None and container_kind(container) in SEEKABLE:
            return replace(index, stamps=stamps[kept])
        return index
