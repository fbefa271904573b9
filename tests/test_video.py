import ctypes
import importlib.util
import io
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
from PIL import Image

from gen2balance import video
from gen2balance.config import Video
from gen2balance.features import frames
from gen2balance.synthesis.figures import Look, draw

READERS = ["pyav", *(["decord"] if importlib.util.find_spec("decord") else [])]
BARS = np.array([(230, 20, 20), (20, 230, 20), (20, 20, 230), (200, 200, 200)], np.uint8).repeat(16, 0)


def numbered(count):
    """Frames whose two halves spell their number in base 32."""
    number = np.arange(count)
    digits = np.stack([number // 32, number % 32], 1).repeat(32, 1) * 8 + 4
    return np.broadcast_to(digits[:, None, :, None], (count, 32, 64, 3)).astype(np.uint8)


def numbers(pixels):
    high, low = (pixels[:, 16, column, 1].astype(int) // 8 for column in (16, 48))
    return (high * 32 + low).tolist()


CODEC_OPTIONS = {
    "libx264": {"crf": "4"},
    "libx265": {"crf": "4", "x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "4"},
}


def encode(path, pixels, codec, pix_fmt="yuv420p", stamps=None, rate=25, **options):
    with av.open(str(path), "w", options=options) as container:
        layout = {"height": pixels.shape[1], "width": pixels.shape[2], "pix_fmt": pix_fmt, "bit_rate": 2_000_000}
        stream = container.add_stream(codec, rate=rate, options=CODEC_OPTIONS.get(codec), **layout)
        for number, picture in enumerate(pixels):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts, frame.time_base = stamps[number] if stamps else number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("as_float", [False, True])
def test_colour_bars_come_back(tmp_path, as_float):
    bars = np.broadcast_to(BARS, (65, 32, 64, 3))
    video.write(tmp_path / "a.mp4", bars / 255 if as_float else bars, 16)
    file = video.scan(tmp_path / "a.mp4")
    assert len(file) == 65 and file.times[16] == pytest.approx(1)
    assert np.abs(file.read([64])[0, 16, 8::16].astype(int) - BARS[::16]).max() <= 4


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mov", "libx265", "yuv420p10le"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.mkv", "ffv1", "gray"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.ts", "libx264", "yuv420p"),
    ],
)
def test_the_frames_asked_for_are_the_frames_read(tmp_path, name, codec, pix_fmt):
    file, wanted = video.scan(encode(tmp_path / name, numbered(700), codec, pix_fmt)), [699, 0, 5, 5, 251, 249, 600]
    assert len(file) == 700 and numbers(file.read(wanted)) == wanted


def test_a_gif_reads(tmp_path):
    file = video.scan(encode(tmp_path / "a.GIF", np.broadcast_to(BARS, (3, 32, 64, 3)), "gif", "rgb8"))
    assert file.read([2])[0, :, 8:48:16].mean(0).argmax(1).tolist() == [0, 1, 2]


def test_both_readers_give_the_same_frames(videos):
    file = video.scan(videos / "train/running/0.mp4")
    first, last = (file.read([11, 0, 3, 3], reader, side=16) for reader in (READERS[0], READERS[-1]))
    assert first.shape == (4, 16, 32, 3) and np.array_equal(first, last)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")])
@pytest.mark.parametrize("kept", [0.6, 0.9])
def test_a_cut_off_file_is_found_without_decoding(tmp_path, name, codec, kept):
    noise = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    path = encode(tmp_path / name, noise, codec, **({"movflags": "+faststart"} if name == "a.mp4" else {}))
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(video.Unreadable, match="cut off"):
        video.scan(path)


@pytest.mark.parametrize("reader", READERS)
def test_reading_past_the_real_end_neither_hangs_nor_invents_frames(tmp_path, reader):
    path = encode(tmp_path / "a.mp4", numbered(431), "libx264", movflags="+faststart")
    code = (
        "import os, sys; from gen2balance import video; video.opening.READ_SECONDS = 5; file = video.scan(sys.argv[1]);"
        "os.truncate(file.path, os.path.getsize(file.path) * 3 // 4); file.read([430], sys.argv[2])"
    )
    done = subprocess.run([sys.executable, "-c", code, path, reader], capture_output=True, text=True, timeout=60)
    assert done.returncode and "Unreadable" in done.stderr


def test_a_hung_reader_is_abandoned(videos, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(video.opening, "READ_SECONDS", 0.05)
    monkeypatch.setattr(video.reading, "_scan", lambda path: release.wait())
    with pytest.raises(video.Unreadable, match="no answer"):
        video.scan(videos / "train/running/0.mp4")
    release.set()


def test_a_playlist_cannot_pull_in_other_files(tmp_path):
    encode(tmp_path / "other.mp4", numbered(3), "libx264")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(video.Unreadable):
        video.scan(tmp_path / "a.mp4")


def test_sampling_by_time_sees_the_same_motion_at_any_rate(tmp_path):
    slow, fast = (frames.timeline(np.arange(4 * fps) / fps, Video()) for fps in (16, 60))
    assert len(slow) == len(fast) == 120 and (slow[60], fast[60]) == (32, 120)
    assert frames.timeline(np.arange(65) / 16, Video(sampling="stride")).tolist() == list(range(65))
    uneven = video.scan(encode(tmp_path / "a.mkv", numbered(30), "libx264", stamps=[*range(25), *range(25, 50, 5)]))
    assert numbers(uneven.read(frames.timeline(uneven.times, Video())[[0, 30, 48]])) == [0, 25, 28]


def test_the_papers_frames():
    rng = np.random.default_rng(0)
    offsets = [0, 4, 8, 12, 17, 21, 25, 29, 34, 38, 42, 46, 51, 55, 59, 63]
    assert frames.training_frames(65, 16, 4, rng).tolist() == offsets
    window = frames.training_frames(300, 16, 4, rng)
    assert window[0] > 0 and (window - window[0]).tolist() == offsets
    assert frames.training_frames(12, 16, 4, rng).tolist() == [0, 6, *[11] * 14]
    assert [w[0] for w in frames.scoring_frames(300, 16, 4, 5)] == [0, 56, 116, 176, 236]
    assert frames.scoring_frames(9, 16, 4, 5)[4].tolist() == [0, 4, *[8] * 14]


@pytest.mark.data
def test_awkward_files_are_read_whole_and_upright(data):
    files = {path.name: video.scan(path) for path in (data / "awkward").iterdir()}
    ends = {name: file.read([0, len(file) - 1]) for name, file in files.items()}
    assert (len(files["discard_first_keyframe.mp4"]), len(files["test.webm"])) == (25, 94)
    assert ends["testsrc2_odd_height_and_width_vp9.mp4"].shape == (2, 241, 321, 3)
    for name, shape in (("nasa_13013_rotated.mp4", (480, 270)), ("video_90.mov", (568, 320))):
        with av.open(str(files[name].path)) as container:  # FFmpeg's own filter is the reference.
            frame, graph = next(container.decode(video=0)), av.filter.Graph()
            turn = graph.add("transpose", "cclock" if frame.rotation == 90 else "clock")
            graph.link_nodes(
                graph.add_buffer(template=container.streams.video[0]), turn, graph.add("buffersink")
            ).configure()
            graph.push(frame)
            upright = graph.pull().to_ndarray(format="rgb24")
        assert ends[name].shape[1:3] == shape and np.abs(ends[name][0].astype(int) - upright).mean() < 2
        assert np.abs(ends[name][0].astype(int) - files[name].read([0], READERS[-1])[0]).mean() < 4


@pytest.mark.data
def test_both_readers_agree_on_real_footage(data):
    for path in sorted((data / "ucf10" / "train").glob("*/*"))[::10]:
        file = video.scan(path)
        assert np.array_equal(*(file.read([0, 9, len(file) - 1], reader) for reader in (READERS[0], READERS[-1])))


def test_a_clips_bytes_do_not_depend_on_what_was_in_memory():
    look = Look((190, 228, 240), (136, 200, 136), (190, 40, 90), height=0.85, clutter=8, outlined=True)
    clips = [draw("star jumps", look, seed, (40, 128, 160), 16) for seed in range(6)]
    fill_fresh_memory_with, files = partial(ctypes.CDLL(None).mallopt, -6), set()
    for byte in (1, 37, 129, 255, 0):  # 0 turns it off again.
        fill_fresh_memory_with(byte)
        for clip in clips:
            video.write(file := io.BytesIO(), clip, 16)
            files.add(file.getvalue())
    assert len(files) == len(clips)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mov", "libx265"),
        ("a.mkv", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.ts", "libx264"),
        ("a.mpg", "mpeg2video"),
        ("a.flv", "libx264"),
        ("a.h264", "libx264"),
    ],
)
def test_a_segment_has_the_frames_of_its_seconds(tmp_path, name, codec):
    path = encode(tmp_path / name, numbered(700), codec)
    slack = int(name == "a.mpg")  # Several small frames share one time stamp there.
    for first, count in ((0, 5), (249, 3), (260, 300), (498, 10), (690, 10)):
        file = video.scan(f"{path}#t={first / 25},{(first + count) / 25}")
        assert len(file) == count and file.times[-1] == pytest.approx((count - 1) / 25)
        assert numbers(file.read([0, 2, count - 1])) == pytest.approx([first, first + 2, first + count - 1], abs=slack)
    assert name == "a.h264" or file.index.skip < 450, "it was decoded from the top"
    with pytest.raises(video.Unreadable, match="no frames from 30 s"):
        video.scan(f"{path}#t=30,31")


def test_segments_of_one_recording_are_read_side_by_side_and_afresh_once_it_changes(tmp_path):
    path = encode(tmp_path / "a.mp4", numbered(700), "libx264")
    firsts = [690, 5, 400, 690, 251, 30, 600, 249] * 2
    with ThreadPoolExecutor(4) as pool:
        read = pool.map(lambda first: numbers(video.spread(f"{path}#t={first / 25},{(first + 10) / 25}", 10)), firsts)
    assert list(read) == [list(range(first, first + 10)) for first in firsts]
    encode(tmp_path / "b.mp4", numbered(400)[100:], "libx264").replace(path)
    assert numbers(video.spread(f"{path}#t=4,4.04", 1)) == [200]


def test_a_folder_of_frames_is_read_in_numerical_order(tmp_path):
    for number, picture in enumerate(numbered(12)):
        Image.fromarray(picture).save(tmp_path / f"img_{number}.png")
    Image.fromarray(picture).save(tmp_path / "flow_x_1.png")
    assert numbers(video.spread(tmp_path, 6)) == [1, 3, 5, 7, 9, 11] and video.inspect(
        str(tmp_path)
    ).seconds == pytest.approx(0.4)
    (tmp_path / "img_7.png").write_text("broken")
    with pytest.raises(video.Unreadable, match=r"img_7\.png"):
        video.inspect(str(tmp_path))


def tagged(path, pixels, tag, pix_fmt="yuv420p", source_format="rgb24"):
    height, width = pixels.shape[1:3]
    """Losslessly coded, after `tag` has set something on the stream."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", rate=25, options={"qp": "0"}, height=height, width=width, pix_fmt=pix_fmt
        )
        tag(stream)
        for picture in pixels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), source_format)))
        container.mux(stream.encode())
    return video.scan(path)


@pytest.mark.parametrize("reader", READERS)
def test_anamorphic_pixels_are_made_square(tmp_path, reader):
    def squeeze(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert tagged(tmp_path / "a.mp4", numbered(2), squeeze).read([1], reader).shape == (1, 32, 96, 3)
    assert not video.inspect(str(tmp_path / "a.mp4")).is_plain


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), lambda picture: picture[:, ::-1]),
        ((1, 0, 0, -1), lambda picture: picture[::-1]),
        ((0, 1, 1, 0), lambda picture: picture.transpose(1, 0, 2)),
        ((0, -1, -1, 0), lambda picture: picture[::-1, ::-1].transpose(1, 0, 2)),
        ((0, 1, -1, 0), lambda picture: np.rot90(picture, -1)),
    ],
)
def test_a_display_matrix_is_applied_whole(tmp_path, matrix, shown):
    """By ISO 14496-12, the matrix (a, b, c, d) shows the point (x, y) at (a x + c y, b x + d y)."""
    pixels = np.zeros((1, 32, 64, 3), np.uint8)
    pixels[:, :8, :16] = 255
    a, b, c, d = (n << 16 for n in matrix)
    file = tagged(
        tmp_path / "a.mp4", pixels, lambda stream: stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
    )
    assert np.array_equal(file.read([0], READERS[-1])[0] > 127, shown(pixels[0]) > 127)


@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_reference_levels_become_those_of_sdr(tmp_path, transfer, grey, white):
    """ITU-R BT.2408's signal levels of a grey card (26 nits, so 255 x (26 / 203) ^ (1 / 2.4) = 108) and of white."""
    signal = np.array([0, grey, white]).repeat(16)[None, None, :, None] * np.ones((1, 16, 1, 3))

    def tag(stream):
        stream.codec_context.color_trc = transfer

    file = tagged(tmp_path / "a.mp4", (signal * 65535).astype(np.uint16), tag, "yuv420p10le", "rgb48le")
    assert file.read([0])[0, 8, 8::16, 1].tolist() == pytest.approx([0, 108, 252], abs=4)


def remuxed(source, target, change):
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return target


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_stream_that_starts_between_key_frames_starts_at_the_next(tmp_path, codec):
    whole = encode(tmp_path / "a.ts", numbered(300), codec)
    with av.open(str(whole)) as container:
        first = next(n for n, frame in enumerate(container.decode(video=0)) if n >= 41 and frame.key_frame)
    file = video.scan(remuxed(whole, tmp_path / "b.ts", lambda packets: packets[41:]))
    assert numbers(file.read([0, 10, len(file) - 1])) == [first, first + 10, 299]
    assert not video.inspect(str(file.path)).damaged


def field_coded(lumas):
    """H.264 that has a picture for each field, written bit by bit since x264 cannot. Each is one raw macroblock."""

    def unit(header, bits, raw=b""):
        bits = bits.replace(" ", "") + ("" if raw else "1")
        body = int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8)) + (raw and raw + b"\x80")
        return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", body)

    timing = f"1 0000 1 {1:032b} {50:032b} 1 0000"
    data = unit(0x67, f"{77:08b} {0:08b} {30:08b} 1 1 011 010 0 1 1 0 0 1 0 {timing}")
    data += unit(0x68, "1 1 0 0 1 1 1 0 00 1 1 1 0 0 0")
    fields = []
    for number, luma in enumerate(lumas):
        raw = bytes([luma] * 256 + [128] * 128)
        fields.append(data + unit(0x65, f"1 0001000 1 0000 1 0 {'010' if number % 2 else '1'} 00 1 000011010", raw))
        fields.append(unit(0x61, "1 0001000 1 0000 1 1 0 1 000011010", raw))
    return fields


def test_field_coded_video_plays_at_its_true_speed(tmp_path):
    with av.open(str(tmp_path / "a.MTS"), "w", format="mpegts") as container:
        stream = container.add_stream("h264", rate=25, width=16, height=32)
        for number, field in enumerate(field_coded(range(20, 220, 4))):
            packet = av.Packet(field)
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 50), number, number
            container.mux(packet)
    file = video.scan(tmp_path / "a.MTS")
    assert len(file) == 50 and file.times[10] == pytest.approx(0.4)
    assert (file.read([10, 49])[:, 0, 0, 0] * (219 / 255) + 16).tolist() == pytest.approx([60, 216], abs=2)


def test_sound_with_a_cover_picture_is_unreadable(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        sound = container.add_stream("aac", rate=8000, layout="mono")
        cover = container.add_stream("mjpeg", width=64, height=32, pix_fmt="yuvj420p")
        cover.disposition = 1024
        container.mux(cover.encode(av.VideoFrame.from_ndarray(numbered(1)[0], "rgb24")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence) + sound.encode())
    with pytest.raises(video.Unreadable, match="cover picture"):
        video.inspect(str(tmp_path / "a.mp4"))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx265"), ("a.avi", "mpeg4"), ("a.ts", "libx264")]
)
def test_a_damaged_video_is_found_at_once_or_else_reads_to_its_end(tmp_path, name, codec):
    rng = np.random.default_rng(0)
    path = encode(tmp_path / name, rng.integers(256, size=(60, 32, 32, 3), dtype=np.uint8), codec)
    sound, found = path.read_bytes(), []
    assert not video.inspect(str(path)).damaged
    for share in (0.001, 0.01, 0.05, 0.3):
        start, size = len(sound) // 3, int(share * len(sound))
        path.write_bytes(sound[:start] + rng.bytes(size) + sound[start + size :])
        try:
            found.append(bool(video.inspect(str(path)).damaged))
        except video.Unreadable:
            found.append(True)
        if not found[-1]:
            file = video.scan(path)
            assert len(file.read(range(len(file)))) > 30
    assert found[-1] or name == "a.ts"  # A transport stream loses those frames, and plays on.


def test_a_video_whose_end_depends_on_a_lost_stretch_is_found_at_once(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    whole = encode(tmp_path / "whole.mkv", pixels, "libx265")
    with av.open(str(whole)) as source, av.open(str(tmp_path / "a.mkv"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(source.demux()):
            if packet.size and not 20 <= number < 45:
                packet.stream = stream
                target.mux(packet)
    with pytest.raises(video.Unreadable, match="of its 35 frames decode"):
        video.inspect(str(tmp_path / "a.mkv"))


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "libx264"), ("a.mpg", "mpeg2video"), ("a.ts", "libx264")])
def test_both_readers_give_the_frames_asked_for_in_any_container(tmp_path, name, codec):
    file = video.scan(encode(tmp_path / name, numbered(60), codec))
    assert numbers(file.read([0, 16, 32, 48], READERS[-1])) == [0, 16, 32, 48]


def test_a_view_is_spread_over_a_short_clip_except_under_the_papers_stride():
    times = np.arange(12) / 25

    def view(sampling):
        timeline = frames.timeline(times, Video(sampling=sampling, stride=16), 4)
        training = frames.training_frames(len(timeline), 4, 16, np.random.default_rng(0))
        return timeline[training].tolist(), timeline[frames.scoring_frames(len(timeline), 4, 16, 1)[0]].tolist()

    assert view("time") == ([0, 4, 8, 11], [0, 3, 6, 9])
    assert view("stride") == ([0] * 4, [0] * 4)
