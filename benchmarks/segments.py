"""What it costs to train on segments of one long recording, against the same segments as files of their own."""

import argparse
import json
import tempfile
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from timing import timed

from gen2balance import video
from gen2balance.workspace import create

FPS = 25
SIZE = (320, 240)


def encode(path: Path, frames) -> None:
    """With x264's usual ten seconds between key frames, and none at a cut, which is the worst case for a seek."""
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "x264-params": "keyint=250:scenecut=0"}
        stream = container.add_stream("libx264", rate=FPS, options=options, width=SIZE[0], height=SIZE[1])
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def write_recording(path: Path, footage: Path, minutes: int) -> None:
    """One minute of real footage, repeated packet by packet."""
    files = map(video.scan, cycle(sorted(footage.glob("*/*"))[::5]))
    frames = (np.ascontiguousarray(frame) for file in files for frame in file.read(range(len(file))))
    encode(minute := path.with_name("minute.mp4"), islice(frames, 60 * FPS))
    with av.open(str(path), "w") as container:
        for number in range(minutes):
            with av.open(str(minute)) as source:
                if not number:
                    stream = container.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.size:
                        shift = int(number * 60 / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        container.mux(packet)


def write_data(folder: Path, footage: Path, count: int, seconds: float) -> None:
    write_recording(folder / "hour.mp4", footage, 60)
    segments, cuts = ["path,label,source,start,end"], ["path,label,source"]
    for number in range(count):
        start = round(number * 3590 / count, 2)
        file = video.scan(f"{folder}/hour.mp4#t={start},{start + seconds:.2f}")
        encode(folder / f"{number}.mp4", file.read(range(len(file))))
        with open(folder / f"{number}.mp4", "ab") as cut:  # An MP4 `free` box, so that no two are the same file.
            cut.write((16).to_bytes(4) + b"free" + number.to_bytes(8))
        segments.append(f"hour.mp4,class {number % 5},{number // 10},{start},{start + seconds:.2f}")
        cuts.append(f"{number}.mp4,class {number % 5},{number // 10}")
    (folder / "segments.csv").write_text("\n".join(segments))
    (folder / "cuts.csv").write_text("\n".join(cuts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, help="class folders of 320 x 240 videos")
    parser.add_argument("--segments", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--folder", type=Path, help="in which to keep the videos between calls")
    parser.add_argument("--only", nargs="*", choices=["cuts", "segments"], default=["cuts", "segments"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="on top of the small preset")
    args = parser.parse_args()
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        if not (folder / "cuts.csv").exists():
            folder.mkdir(exist_ok=True)
            write_data(folder, args.footage, args.segments, args.seconds)
        for name in args.only:
            settings = [f"dataset.train={folder}/{name}.csv", "tables=[one]", "rows.one.ce.method=ce", *args.set]
            create.create(Path(scratch, name), "small", settings)
            found[name] = timed("snakemake", Path(scratch, name))
    if len(found) == 2:
        found["ratio"] = {key: round(found["segments"][key] / found["cuts"][key], 2) for key in found["cuts"]}
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
