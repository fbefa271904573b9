"""Fills the HTML templates, and makes the small clips that a page carries inside it."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gen2balance import video
from gen2balance.files import names_in, replace
from gen2balance.hardware import prefetch_map
from gen2balance.report import playback
from gen2balance.report.specs import ShownClip

QUALITIES = ((100, 240, 12, 30), (400, 144, 8, 33), (None, 96, 5, 37))
"""Up to how many clips, then their side, rate and compression. So a large page stays small enough to send."""


def render(template: str, **values: Any) -> str:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters["picture"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    pages.filters["count"] = "{:,}".format
    return pages.get_template(template).render(**values)


def previews(clips: Iterable[ShownClip], folder: Path) -> dict[str, str]:
    """By uid, each readable clip in base 64. `folder` keeps them for the next time, and loses any others."""
    paths = {clip.uid: clip.path for clip in clips}
    _, side, fps, crf = next(own for own in QUALITIES if own[0] is None or len(paths) <= own[0])
    names = {uid: f"{uid}.{side}.mp4" for uid in paths}
    for name in set(names_in(folder)) - set(names.values()):
        (folder / name).unlink()

    def preview(uid: str) -> str:
        file = folder / names[uid]
        if not file.exists():
            try:
                replace(file, playback.small_copy(paths[uid], side, fps, crf))
            except video.Unreadable:
                return ""
        return base64.b64encode(file.read_bytes()).decode()

    return {uid: data for uid, data in zip(paths, prefetch_map(preview, paths), strict=True) if data}


def caption(score: dict[str, Any] | None, record: dict[str, Any]) -> str:
    judged = f"Quality {score['quality']:.2f}{', a near-duplicate' if score['duplicate_of'] else ''}. " if score else ""
    return judged + (record.get("prompt") or record.get("source") or "")
