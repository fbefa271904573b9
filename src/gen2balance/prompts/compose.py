"""Writes what each class's prompt log lacks: its profile, then its prompts."""

import inspect
import itertools
import re
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

from tqdm import tqdm

from gen2balance.clipdir import ClipDir
from gen2balance.config import Prompts
from gen2balance.files import names_in
from gen2balance.names import phrase
from gen2balance.prompts.axes import AXES, Axes, Brief, axes_of, brief, coverage, leaves_context
from gen2balance.prompts.log import Prompt, PromptLog
from gen2balance.prompts.registry import ATTEMPTS, EXEMPLARS
from gen2balance.prompts.writer import BadReply, Blocked, Profile, Usage, Writer, has_profile

WORDING = 2
"""Recorded with each reply. Raise it when the requests change."""
PER_REQUEST = 25
SIMILAR = 0.85
RECALLED = 20
"""Earlier prompts that a writer is shown, when it is to aim at a gap."""


@dataclass(frozen=True)
class Order:
    """The length that a class's prompt log should reach."""

    name: str
    prompt_log: PromptLog
    count: int
    exemplars: dict[str, str] = field(default_factory=dict)
    """Hash to path, of the training clips that the writer may be shown, in order."""
    corrected: Profile | None = None
    description: str = ""
    taken_for: Sequence[str] = ()
    own_prompts: Sequence[str] = ()
    """The user's, which come first."""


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


def compose(settings: Prompts, writer: Writer, orders: Sequence[Order]) -> dict[str, str]:
    """Classes run side by side. Gives the fault of each that kept failing; a fault of the service stops all."""
    stop = threading.Event()
    failed = {}
    bar = tqdm(desc="Prompts", total=sum(max(0, order.count - len(order.prompt_log)) for order in orders), delay=2)

    def attempt[T](ask: Callable[[], T]) -> T:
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
            with order.prompt_log.store.claim("prompts", str(order.prompt_log)):
                _fill(settings, writer, order, attempt, bar.update)
        except BadReply as error:
            failed[order.name] = str(error)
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
    return failed


def _unrendered_spares(log: PromptLog) -> list[Prompt]:
    """Displaced prompts that no clip was made from. They are used before any new ones are asked for."""
    spares = log.spares()
    collections = names_in(log.store.root / "synthetic", f"{log.prompt_set}.") if spares else []
    records = (ClipDir(log.store, collection, log.name).records() for collection in collections)
    rendered = {record["prompt"] for by_name in records for own in by_name.values() for record in own}
    return [prompt for prompt in spares if prompt["text"] not in rendered]


def _draws(clips: list[str]) -> list[list[str]]:
    """The exemplars for each try: others while the class has any, and then fewer of the first ones."""
    first = clips[:EXEMPLARS]
    others = [clips[start : start + EXEMPLARS] for start in range(EXEMPLARS, len(clips), EXEMPLARS)]
    half = len(first) // 2
    return [first, *others, *([first[half:], first[:half], first[-1:]] if half else [])]


def _profile_request(writer: Writer, order: Order) -> Callable[[], tuple[Profile, Usage, list[str]]]:
    """A request that can be repeated. It also gives the hashes of the clips that it showed."""
    draws = deque(_draws(list(order.exemplars)))
    takes_description = "description" in inspect.signature(writer.profile).parameters
    told = {"description": order.description} if takes_description and order.description else {}

    def ask() -> tuple[Profile, Usage, list[str]]:
        shown = draws[0]
        try:
            return *writer.profile(order.name, [order.exemplars[clip] for clip in shown], **told), shown
        except Blocked:
            draws.rotate(-1)
            raise

    return ask


def append_own(order: Order) -> int:
    """Adds those of the user's prompts that the log lacks, as far as there is call for them. Gives their number."""
    log = order.prompt_log
    texts = log.unwritten(order.own_prompts)[: max(0, order.count - len(log))]
    if texts:
        record = {"class": order.name, "writer": "user", "model": "user"}
        log.append([{"text": text, "number": None, "brief": {}} for text in texts], record)
    return len(texts)


def _guidance(settings: Prompts, order: Order, earlier: list[Prompt]) -> Brief:
    told = {"footage": settings.context.strip(), "meaning": order.description}
    if order.taken_for:
        told["unlike"] = ", ".join(map(phrase, order.taken_for))
        told["covered"] = " ".join(prompt["text"] for prompt in earlier[-RECALLED:])
    return {key: text for key, text in told.items() if text}


def _in_context(text: str, context: str) -> str:
    """Whatever the writer made of the context, the generator is given it."""
    context = context.strip().rstrip(".")
    return text if context.casefold() in text.casefold() else f"{text} The footage is from {context}."


def _fill(
    settings: Prompts, writer: Writer, order: Order, attempt: Callable[..., Any], advance: Callable[[int], object]
) -> None:
    prompt_log = order.prompt_log
    name = order.name
    record = {"class": name, "writer": settings.writer, "wording": WORDING}
    if has_profile(settings) and not prompt_log.profile_path.exists():
        if order.corrected:
            prompt_log.store.put_json(
                prompt_log.profile_path, {"class": name, "writer": "user", "profile": order.corrected.model_dump()}
            )
        else:
            written, usage, shown = attempt(_profile_request(writer, order))
            prompt_log.store.put_json(
                prompt_log.profile_path,
                record | asdict(usage) | {"exemplars": shown, "profile": written.model_dump()},
            )
    profile = prompt_log.profile()
    spares = _unrendered_spares(prompt_log)[: max(0, order.count - len(prompt_log))]
    if spares:
        prompt_log.append(spares, record | {"model": spares[0]["model"]})
        advance(len(spares))
    earlier = prompt_log.prompts() + prompt_log.spares()
    length = len(prompt_log)
    novelty = Novelty()
    used = {prompt["number"] for prompt in earlier}
    for prompt in earlier if writer.repeats_itself else ():
        novelty.admit(prompt["text"])

    axes = axes_of(settings)
    told = _guidance(settings, order, earlier)
    own_words = " ".join([phrase(name), settings.context, order.description, *itertools.chain(*settings.axes.values())])

    def is_usable(text: str) -> bool:
        if not writer.repeats_itself:
            return True
        return not (settings.context and leaves_context(text, own_words)) and novelty.admit(text)

    def next_page() -> None:
        """A brief whose prompt was a repeat is asked for again on the next page, which keeps the axes even."""
        nonlocal length
        free = (number for number in itertools.count() if number not in used)
        briefs = {n: brief(name, n, axes) for n in itertools.islice(free, min(PER_REQUEST, order.count - length))}
        texts, usage = writer.prompts(name, profile, [own | told for own in briefs.values()])
        if len(texts) != len(briefs):
            raise BadReply(f"{len(texts)} prompts came for {len(briefs)} briefs")
        kept = [
            {
                "text": _in_context(text, settings.context),
                "number": number,
                "brief": {} if settings.tier == "naive" else briefs[number],
            }
            for number, text in zip(briefs, texts, strict=True)
            if is_usable(text)
        ]
        if not kept:
            raise BadReply("every prompt repeated an earlier one, or left prompts.context")
        prompt_log.append(kept, record | asdict(usage))
        used.update(prompt["number"] for prompt in kept)
        length += len(kept)
        advance(len(kept))

    while length < order.count:
        attempt(next_page)


def summary(prompt_logs: Sequence[PromptLog], axes: Axes = AXES) -> str:
    """What the logs now hold: how evenly the axes are covered, who answered, and the tokens used."""
    replies = [reply for prompt_log in prompt_logs for reply in prompt_log.replies()]
    counts = [
        list(axis.values())
        for prompt_log in prompt_logs
        for axis in coverage((p["brief"] for p in prompt_log.prompts()), axes).values()
    ]
    values = [count for axis in counts for count in axis]
    tokens = [sum(reply.get(kind, 0) for reply in replies) for kind in ("input_tokens", "output_tokens")]
    covered = sum(map(bool, values)) / max(1, len(values))
    gap = max((max(axis) - min(axis) for axis in counts), default=0)
    models = ", ".join(sorted({reply.get("model", reply["writer"]) for reply in replies}))
    return (
        f"{sum(map(len, prompt_logs)):,} prompts in {len(prompt_logs)} classes, covering {covered:.0%} of the values "
        f"of the axes, whose counts differ by at most {gap}. Written by {models}, "
        f"with {tokens[0]:,} tokens in and {tokens[1]:,} out."
    )
