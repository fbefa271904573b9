import ctypes
import importlib.util
import io
import os
import subprocess
import sys
import threading
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest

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


def encode(path, pixels, codec, pix_fmt="yuv420p", stamps=None, rate=25, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, options={"crf": "4", "x265-params": "log-level=none"})
        stream.height, stream.width, stream.pix_fmt, stream.bit_rate = *pixels.shape[1:3], pix_fmt, 2_000_000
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
