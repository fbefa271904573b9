"""The prompt writers: what each needs, costs and sends away, and how to open it. No SDK is imported until then."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from gen2balance import hub
from gen2balance.config import Prompts
from gen2balance.plugins import Plugin
from gen2balance.prompts.writer import Naive, Template, Writer
from gen2balance.store import Store

EXEMPLARS = 5
"""Training clips in a request for a profile."""
ATTEMPTS = 4
"""Requests for one reply. After a block, each shows other clips."""
# Estimates: Gemini's list price for a million tokens, and replies that think for as long as they write.
_DOLLARS_IN = 1.5
_DOLLARS_OUT = 7.5


@dataclass(frozen=True)
class WriterInfo:
    open: Callable[[Prompts, Store], Writer]
    sends_videos: bool = True
    """Whether the videos that it is shown leave this machine. A writer that does not say is taken to send them."""
    watches_videos: bool = True
    lacks: Callable[[Prompts], str | None] = lambda settings: None
    """What the user must still supply, such as a key."""
    runs_model: bool = False
    """Whether it loads prompts.model itself, and so takes a GPU."""
    dollars_per_profile: float = 0.0
    dollars_per_prompt: float = 0.0


def _gemini(settings: Prompts, store: Store) -> Writer:
    from gen2balance.prompts.gemini import Gemini

    return Gemini(settings)


def _gemini_lacks(settings: Prompts) -> str | None:
    switches = (os.environ.get(f"GOOGLE_GENAI_USE_{name}", "") for name in ("VERTEXAI", "ENTERPRISE"))
    on_vertex = any(switch.lower() in ("1", "true") for switch in switches)
    if on_vertex or os.environ.get("GOOGLE_API_KEY") or os.environ.get("GEMINI_API_KEY"):
        return None
    return (
        "Prompts need a Gemini key. Export GEMINI_API_KEY (or GOOGLE_GENAI_USE_VERTEXAI=true with "
        "GOOGLE_CLOUD_PROJECT), or set prompts.writer to openai, local or template."
    )


def _openai(settings: Prompts, store: Store) -> Writer:
    from gen2balance.prompts.openai import OpenAI

    return OpenAI(settings)


def _openai_lacks(settings: Prompts) -> str | None:
    if settings.base_url or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_KEY"):
        return None
    return "The openai writer needs a server in prompts.base_url, or OPENAI_API_KEY."


def _local(settings: Prompts, store: Store) -> Writer:
    from gen2balance.prompts.local import Local

    return Local(hub.obtain(settings.model, store), os.path.basename(settings.model))


WRITERS = {
    "gemini": WriterInfo(
        _gemini,
        lacks=_gemini_lacks,
        dollars_per_profile=(14_000 * _DOLLARS_IN + 2_000 * _DOLLARS_OUT) / 1e6,
        dollars_per_prompt=(85 * _DOLLARS_IN + 120 * _DOLLARS_OUT) / 1e6,
    ),
    "openai": WriterInfo(_openai, lacks=_openai_lacks),
    "local": WriterInfo(_local, sends_videos=False, runs_model=True),
    "template": WriterInfo(lambda settings, store: Template(), watches_videos=False),
}
_NAIVE = WriterInfo(lambda settings, store: Naive(), watches_videos=False)


def writer_info(settings: Prompts, own: Plugin | None = None) -> WriterInfo:
    if settings.tier == "naive":
        return _NAIVE
    if own is None:
        return WRITERS[settings.writer]
    return WriterInfo(
        lambda settings, store: own.call(settings, options=settings.options),
        sends_videos=own.declared("sends_videos", True) is not False,
    )


def shows_videos(settings: Prompts, info: WriterInfo) -> bool:
    """Whether profiles are written from training clips."""
    return settings.tier == "exemplars" and info.watches_videos


def obstacles(settings: Prompts, info: WriterInfo, *, profiles: bool) -> list[str]:
    """Why the writer cannot start. `profiles` says whether any profile is still to be written."""
    found = []
    if lacking := info.lacks(settings):
        found.append(lacking)
    if profiles and shows_videos(settings, info) and info.sends_videos and not settings.send_videos:
        own_advice = (
            "" if settings.writer in WRITERS else " If it sends nothing, give its class `sends_videos = False`."
        )
        found.append(
            f"The exemplars tier would send up to {EXEMPLARS} training videos a class to {settings.writer}, and "
            "others if those are blocked. Allow that with prompts.send_videos: true, or keep them here with "
            "prompts.writer: local or prompts.tier: profile." + own_advice
        )
    return found
