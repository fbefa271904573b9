"""The cards that go with a generated data set and with an exported model."""

import re
from collections.abc import Mapping
from typing import Any

from gen2balance.clipdir import ClipDir
from gen2balance.store import Store

_FRONT_MATTER = """\
---
pretty_name: Generated clips for rare classes
task_categories: [video-classification]
tags: [gen2balance, long-tail, synthetic, video]
configs:
- config_name: default
  data_files:
  - split: train
    path: ["*/*/*.mp4", metadata.jsonl]
---
"""


def plain(value: object) -> str:
    """Text that stays text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_)", r"\\\1", " ".join(str(value).split()))


def dataset_card(store: Store, clips: Mapping[str, int]) -> str:
    lines = [
        _FRONT_MATTER,
        "# Generated clips",
        "",
        "Clips for the rare classes of a video data set, made with gen2balance (after Gen2Balance, arXiv 2606.22416).",
        "A clip's label is the class that it was asked for. It is unchecked unless its verdict is accept or reject.",
        "",
        '`datasets.load_dataset("data/synthetic")` gives each `video` with its `class`, `prompt`, `collection` and',
        "`verdict`. `<collection>/<class>/` there holds the clips. Its `records-*.json` give each clip's hash, seed,",
        "model revision and settings, and `data/prompts/` holds the profiles and prompts with their writer.",
        "The generator's licence applies to its output. Clips from a published pool, or imported from the paper's",
        "release (Gatti, Jenni, Caba Heilbron and Damen; CC BY-NC 4.0), keep their own terms.",
    ]
    collections: dict[str, dict[str, int]] = {}
    for clip_dir, count in clips.items():
        collection, _, name = clip_dir.partition("/")
        collections.setdefault(collection, {})[name] = count
    for collection, counts in collections.items():
        records = ClipDir(store, collection, next(iter(counts))).records()
        settings = records[min(records)][-1]["settings"] if records else {}
        lines += ["", f"## {collection}", "", f"{sum(counts.values()):,} clips in {len(counts)} classes.", ""]
        lines += [f"- {key}: {plain(value)}" for key, value in settings.items() if value not in (None, "")]
    return "\n".join(lines) + "\n"


def _fine_tuned(about: Mapping[str, Any]) -> list[str]:
    """Where the model came from, and how it sees a video."""
    seen = about["settings"]
    clock = " at 30 fps" if seen["video"]["sampling"] == "time" else ""
    correction = f" It applies a prior correction ({about['adjust']}) that transformers does not."
    return [
        f"The last block and the head of {plain(about['base'])}, trained with gen2balance as row "
        f"{plain(about['row'])}, in {about['mode']} mode, from {sum(about['counts']):,} real clips and any that the "
        "row added. The base model's licence applies.",
        f"A view is {seen['backbone']['frames']} frames, {seen['video']['stride']} apart{clock}. The prediction is the "
        f"mean softmax over {seen['evaluation']['temporal_views']} x {seen['evaluation']['spatial_views']} views."
        + ("" if about["adjust"] == "none" else correction),
    ]


def _frozen(about: Mapping[str, Any]) -> list[str]:
    return [
        f"A head on the frozen encoders {plain(', '.join(about['encoders']))}, fitted with gen2balance as row "
        f"{plain(about['row'])}, from {about['clips']['real']:,} real clips and {about['clips']['generated']:,} added "
        "ones. Each encoder's licence applies.",
        f"It sees frames spread over a whole video, and was fitted on clips of about {about['seconds']:g} s. Below a "
        f"probability of {about['threshold']:.2f} it says that it does not know.",
    ]


def model_card(about: Mapping[str, Any], *, onnx: bool = False) -> str:
    scores = ", ".join(f"{group} {value:.1f}%" for group, value in about["accuracy"].items() if value is not None)
    origin, viewing = _frozen(about) if "encoders" in about else _fine_tuned(about)
    usage = "pip install onnxruntime av\npython THIS_FOLDER/predict.py" if onnx else "gen2balance predict THIS_FOLDER"
    counts = [f"| {plain(name)} | {count} |" for name, count in zip(about["classes"], about["counts"], strict=True)]
    lines = [
        "---\npipeline_tag: video-classification\ntags: [gen2balance, long-tail]\n---",
        f"# A video classifier for {len(about['classes'])} classes",
        origin,
        f"Class-average accuracy on its own test clips, averaged over the row's seeds: {scores}. "
        "It knows only the classes below, and gives one of them for any video.",
        f"```\n{usage} VIDEO\n```",
        viewing,
        "\n".join(["| Class | Real clips |", "|---|---|", *counts]),
    ]
    return "\n\n".join(lines) + "\n"
