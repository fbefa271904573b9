"""Fills the HTML templates, and makes the small moving pictures that the report shows."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from gen2balance import video
from gen2balance.files import replace

PREVIEW_SECONDS = 2
PREVIEW_FPS = 6
PREVIEW_SIDE = 112


def render(template: str, **values: Any) -> str:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters["picture"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    return pages.get_template(template).render(**values)


def preview(source: str, target: Path, seconds: float = PREVIEW_SECONDS, side: int = PREVIEW_SIDE) -> bool:
    """Writes an animated WebP, which every browser shows whatever the clip's codec. False if there is no clip."""
    if not target.exists():
        try:
            first, *rest = map(Image.fromarray, video.excerpt(source, seconds, PREVIEW_FPS, side))
        except video.Unreadable:
            return False
        data = io.BytesIO()
        first.save(
            data, "WEBP", save_all=True, append_images=rest, duration=1000 // PREVIEW_FPS, loop=0, quality=60, method=0
        )
        replace(target, data.getvalue())
    return True


def caption(score: dict[str, Any] | None, record: dict[str, Any]) -> str:
    judged = f"Quality {score['quality']:.2f}{', a near-duplicate' if score['duplicate_of'] else ''}. " if score else ""
    return judged + (record.get("prompt") or record.get("source") or "")
