"""How long the report and the review page take to open in Chromium, with 223 classes and 140,000 clips.

The clips are links to a few real ones, each converted once, and the predictions are random.
"""

import argparse
import json
import os
import shutil
import tempfile
import threading
import time
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from playwright.sync_api import sync_playwright

from gen2balance.clipdir import ClipDir, own_id
from gen2balance.config import Filter
from gen2balance.report import pages, playback
from gen2balance.report.overview import render_report
from gen2balance.report.review import Review
from gen2balance.report.specs import FROZEN, ClassSpec, ClipIds, FillSpec, ReportSpec, RowSpec, ShownClip, TableSpec
from gen2balance.report.worklist import ClassGuide, Item, Worklist
from gen2balance.store import Store

NAMES = [f"class{number}" for number in range(223)]
CLIPS_A_CLASS = 628
TESTS_A_CLASS = 50
PROMPT = "A person does something in some place, seen from some angle. " * 6
REVIEW_IS_OPEN = "() => [...document.querySelectorAll('#tiles video')].filter((video) => video.videoWidth).length == 12"


def fill_class(store: Store, label: int, real: str, generated: str) -> ClassSpec:
    clip_dir = ClipDir(store, "big.set.recipe", NAMES[label])
    clip_dir.folder.mkdir(parents=True)
    ids = list(map(own_id, range(CLIPS_A_CLASS)))
    for clip in ids:
        os.symlink(generated, clip_dir.path(clip))
    record = {"time": 0, "prompt": PROMPT, "settings": {"backend": "wan"}}
    clip_dir.put_records(record | {"id": clip, "sha256": clip} for clip in ids)
    shown = [ShownClip(f"real{label}-{n}", real, f"{n}.mp4", NAMES[label]) for n in range(3)]
    clips = ClipIds(clip_dir.collection, clip_dir.name, ids, {})
    return ClassSpec(NAMES[label], "few", 5, len(ids), clips, "big.set", shown)


def tested_row(store: Store, name: str, tests: list[ShownClip], accuracy: float) -> RowSpec:
    rng = np.random.default_rng(0)
    labels = np.arange(len(tests)) // TESTS_A_CLASS
    predicted = np.where(rng.random(len(tests)) < accuracy, labels, rng.integers(len(NAMES), size=len(tests)))
    answers = {"clips": [clip.uid for clip in tests], "labels": labels.tolist(), "predicted": predicted.tolist()}
    store.put_json(store.result(name), answers)
    data = {"classes": NAMES, "counts": [5] * len(NAMES), "groups": dict.fromkeys(NAMES, "few"), "test_set": "all"}
    unused = {"info": {}, "focus": [], "costed": None, "distance": None, "sources": {}, "test_paths": {}}
    return RowSpec("best", name, "probe", 633, FROZEN, [0], tests=[name], is_free=name == "real", **data, **unused)


def write_report(store: Store, classes: list[ClassSpec], real: list[str], file: Path) -> None:
    tests = [
        ShownClip(f"test{n}", real[n % len(real)], f"{n}.mp4", NAMES[n // TESTS_A_CLASS])
        for n in range(len(NAMES) * TESTS_A_CLASS)
    ]
    rows = [tested_row(store, "real", tests, 0.6), tested_row(store, "filled", tests, 0.7)]
    table = TableSpec("best", "The best model", "real", [], rows, {row.name: {} for row in rows})
    fill = FillSpec(("best", "filled"), Filter(), None, [])
    spec = ReportSpec("big", [table], [], "best", fill, tests, classes, "unscored", None, None)
    convert = cache(playback.small_copy)
    with patch.object(playback, "small_copy", lambda path, *quality: convert(os.path.realpath(path), *quality)):
        file.write_text(render_report(store, spec, "key", file.with_suffix("")), encoding="utf-8")


def review_server(store: Store, classes: list[ClassSpec], place: Path) -> Review:
    """Neighbouring clips are of different classes, as they are when the worst come first."""

    def about(clip_dir: ClipDir, clip: str) -> str:
        return pages.caption(None, clip_dir.records()[clip][-1])

    folders = [ClipDir(store, own.clips.collection, own.name) for own in classes]
    items = [
        Item(f"{folder}/{clip}", str(folder.path(clip)), folder.name, partial(about, folder, clip), is_stored=True)
        for clip in classes[0].clips.ids
        for folder in folders
    ]
    guides = [ClassGuide(own.name, lambda: None, [clip.path for clip in own.real_clips]) for own in classes]
    return Review(0, Worklist(items, guides, {}, lambda _: None, place), "token")


def seconds_to_open(address: str, is_open: str) -> list[float]:
    seconds = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for _ in range(3):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(address)
            page.wait_for_function(is_open)
            seconds.append(round(time.perf_counter() - start, 2))
            page.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with ucf10/ and wan_k100/")
    data = parser.parse_args().data.resolve()
    real = [str(path) for path in sorted(data.glob("ucf10/test/*/*.mp4"))[::15]]
    generated = [str(path) for path in sorted(data.glob("wan_k100/generated/**/*.mp4"))[::7]]
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Path(scratch, "store")).open()
        classes = [fill_class(store, n, real[n % len(real)], generated[n % len(generated)]) for n in range(len(NAMES))]
        write_report(store, classes, real, file := Path(scratch, "report.html"))
        found = {"report_mb": round(file.stat().st_size / 1e6, 1)}
        found["report_seconds"] = seconds_to_open(file.as_uri(), "document.readyState == 'complete'")
        with review_server(store, classes, Path(scratch, "place.json")) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            found["review_seconds"] = seconds_to_open(server.url, REVIEW_IS_OPEN)
            server.shutdown()
    print(json.dumps(found))


if __name__ == "__main__":
    main()
