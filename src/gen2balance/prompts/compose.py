"""Writes what each class's book lacks: its profile, then its prompts."""

import itertools
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from tqdm import tqdm

from gen2balance import hub
from gen2balance.config import Prompts
from gen2balance.errors import UserError, bullets
from gen2balance.prompts.axes import brief, coverage
from gen2balance.prompts.book import Book
from gen2balance.prompts.writer import BadReply, Naive, Profile, Template, Writer
from gen2balance.store import Store

T = TypeVar("T")

WORDING = 1
"""Recorded with each reply. Raise it when the requests change."""
PER_REQUEST = 25
ATTEMPTS = 4
EXEMPLARS = 5
SIMILAR = 0.85


@dataclass(frozen=True)
class Order:
    name: str
    book: Book
    count: int
    exemplars: dict[str, str] = field(default_factory=dict)
    """Hash to path, of training clips."""
    corrected: Profile | None = None


def has_profile(settings: Prompts) -> bool:
    return settings.tier in ("profile", "exemplars")


def is_hosted(settings: Prompts) -> bool:
    return settings.tier != "naive" and settings.writer in ("gemini", "openai")


def watches(settings: Prompts) -> bool:
    return settings.tier == "exemplars" and settings.writer != "template"


def obstacles(settings: Prompts, *, profiles: bool) -> list[str]:
    """Why the writer cannot start. `profiles` says whether any profile is still to be written."""
    found, environment = [], os.environ.get
    vertex = any(environment(f"GOOGLE_GENAI_USE_{n}", "").lower() in ("1", "true") for n in ("VERTEXAI", "ENTERPRISE"))
    if not is_hosted(settings):
        return []
    if settings.writer == "gemini" and not (environment("GOOGLE_API_KEY") or environment("GEMINI_API_KEY") or vertex):
        found.append(
            "Prompts need a Gemini key. Export GEMINI_API_KEY (or GOOGLE_GENAI_USE_VERTEXAI=true with "
            "GOOGLE_CLOUD_PROJECT), or set prompts.writer to openai, local or template."
        )
    if settings.writer == "openai" and not (
        settings.base_url or environment("OPENAI_BASE_URL") or environment("OPENAI_API_KEY")
    ):
        found.append("The openai writer needs a server in prompts.base_url, or OPENAI_API_KEY.")
    if profiles and watches(settings) and not settings.send_videos:
        found.append(
            f"The exemplars tier would send up to {EXEMPLARS} training videos a class to {settings.writer}. Allow that "
            "with prompts.send_videos: true, or keep them here with prompts.writer: local or prompts.tier: profile."
        )
    return found


def open_writer(settings: Prompts, store: Store) -> Writer:
    if settings.tier == "naive":
        return Naive()
    if settings.writer == "gemini":
        from gen2balance.prompts.gemini import Gemini

        return Gemini(settings)
    if settings.writer == "openai":
        from gen2balance.prompts.openai import OpenAI

        return OpenAI(settings)
    if settings.writer == "local":
        from gen2balance.prompts.local import Local

        return Local(hub.obtain(settings.model, store), os.path.basename(settings.model))
    return Template()


class Novelty:
    """Refuses a prompt that has the words of any earlier one, or most of the words of a recent one."""

    def __init__(self) -> None:
        self.bits: dict[str, int] = {}
        self.seen: set[int] = set()
        self.recent: deque[int] = deque(maxlen=2000)

    def admit(self, text: str) -> bool:
        words = sum(
            1 << self.bits.setdefault(word, len(self.bits)) for word in set(re.findall(r"\w+", text.casefold()))
        )
        if words in self.seen or any((words & o).bit_count() >= SIMILAR * (words | o).bit_count() for o in self.recent):
            return False
        self.seen.add(words)
        self.recent.append(words)
        return True


class _Stopped(Exception):
    pass


def compose(settings: Prompts, writer: Writer, orders: Sequence[Order]) -> None:
    """Classes run side by side. One that keeps failing is named at the end; a fault of the service stops all."""
    needs_profile = any(not order.corrected and not order.book.profile_path.exists() for order in orders)
    if found := obstacles(settings, profiles=needs_profile):
        raise UserError("\n".join(found))
    stop, failed = threading.Event(), []
    bar = tqdm(desc="Prompts", total=sum(max(0, order.count - len(order.book)) for order in orders), delay=2)

    def attempt(ask: Callable[[], T]) -> T:
        for left in reversed(range(ATTEMPTS)):
            if stop.is_set():
                break
            try:
                return ask()
            except BadReply:
                if not left:
                    raise
        raise _Stopped

    def run(order: Order) -> None:
        try:
            with order.book.store.claim("prompts", str(order.book)):
                _fill(settings, writer, order, attempt, bar.update)
        except BadReply as error:
            failed.append(f"{order.name}: {error}")
        except _Stopped:
            pass
        except BaseException:
            stop.set()
            raise

    with bar, ThreadPoolExecutor(settings.concurrency) as pool:
        try:
            list(pool.map(run, orders))
        finally:
            stop.set()
    if failed:
        title = (
            f"No usable reply in {ATTEMPTS} tries for these classes. "
            "The others are done; run again, or try another prompts.model:"
        )
        raise UserError(bullets(title, sorted(failed)))


def _fill(
    settings: Prompts, writer: Writer, order: Order, attempt: Callable[..., Any], advance: Callable[[int], object]
) -> None:
    book, name = order.book, order.name
    record = {"class": name, "writer": settings.writer, "wording": WORDING}
    if has_profile(settings) and not book.profile_path.exists():
        if order.corrected:
            book.store.put_json(
                book.profile_path, {"class": name, "writer": "user", "profile": order.corrected.model_dump()}
            )
        else:
            shown = order.exemplars if watches(settings) else {}
            written, usage = attempt(lambda: writer.profile(name, list(shown.values())))
            book.store.put_json(
                book.profile_path, record | asdict(usage) | {"exemplars": list(shown), "profile": written.model_dump()}
            )
    profile, earlier, novelty = book.profile(), book.prompts(), Novelty()
    used = {prompt["number"] for prompt in earlier}
    for prompt in earlier if writer.repeats_itself else ():
        novelty.admit(prompt["text"])

    def next_page() -> None:
        """A brief whose prompt was a repeat is asked for again on the next page, which keeps the axes even."""
        free = (number for number in itertools.count() if number not in used)
        briefs = {n: brief(name, n) for n in itertools.islice(free, min(PER_REQUEST, order.count - len(used)))}
        texts, usage = writer.prompts(name, profile, list(briefs.values()))
        kept = [
            {"text": text, "number": number, "brief": {} if settings.tier == "naive" else briefs[number]}
            for number, text in zip(briefs, texts, strict=True)
            if not writer.repeats_itself or novelty.admit(text)
        ]
        if not kept:
            raise BadReply("every prompt repeated an earlier one")
        book.append(kept, record | asdict(usage))
        used.update(prompt["number"] for prompt in kept)
        advance(len(kept))

    while len(used) < order.count:
        attempt(next_page)


def summary(books: Sequence[Book]) -> str:
    """What the books now hold: how evenly the axes are covered, who answered, and the tokens used."""
    replies = [reply for book in books for reply in book.replies()]
    counts = [list(axis.values()) for book in books for axis in coverage(p["brief"] for p in book.prompts()).values()]
    values = [count for axis in counts for count in axis]
    tokens = [sum(reply.get(kind, 0) for reply in replies) for kind in ("input_tokens", "output_tokens")]
    covered, gap = sum(map(bool, values)) / len(values), max(max(axis) - min(axis) for axis in counts)
    models = ", ".join(sorted({reply.get("model", reply["writer"]) for reply in replies}))
    return (
        f"{sum(map(len, books)):,} prompts in {len(books)} classes, covering {covered:.0%} of the values of the nine "
        f"axes, whose counts differ by at most {gap}. Written by {models}, "
        f"with {tokens[0]:,} tokens in and {tokens[1]:,} out."
    )
