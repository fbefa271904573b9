"""What every hosted writer shares: our wording, the reply's schema, the rate limit and the retries."""

import json
import os
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from gen2balance.config import Prompts
from gen2balance.errors import UserError, note
from gen2balance.names import phrase
from gen2balance.prompts.axes import AXES, Brief, guidance
from gen2balance.prompts.writer import BadReply, Profile, Sentence, Usage

PATIENCE_SECONDS = 1800.0
"""How long a rate limit or an overload is waited out."""
LONGEST_BACKOFF = 60.0
MAX_FAILURES = 4
"""Tries of a server that has never answered, since its address is then likely to be wrong."""
OWN_FAULTS = 8
"""After this many server errors, while other requests succeed, the fault is taken to be the request's."""
NOT_SERVED = re.compile(r"billing|location is not supported|country|region|territory", re.IGNORECASE)
KEY_VARIABLES = ("GOOGLE_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY")
RESUME = "Everything written so far is kept, and the same command resumes."

PROFILE = """\
We are adding footage to an action recognition data set, and need a guide to one of its classes: {name}.
{evidence}
Reply in JSON. "definition": one sentence that says who does what, with what. "must_see": three to six things that \
a viewer has to see before accepting a clip, most of them movements. "must_not_see": three to six other readings of \
the name, or similar actions, that would make a clip wrong."""
WITH_CLIPS = (
    "The attached clips come from that class. Where the name could mean several things, they decide. "
    "Describe what they have in common, and ignore the places and people that happen to be in them."
)
WITHOUT_CLIPS = "Take the meaning that the name most likely has as a label for everyday videos of people."
PROMPTS = """\
Write exactly {count} captions for a text-to-video model, one for each numbered brief, in order. Every caption must \
give a few seconds of realistic footage of this action: {name}.
{guide}
A caption is one sentence of 20 to 40 words. Begin with who is doing the action, then say how bodies and objects \
move, then the scene. Turn the brief into concrete detail, and bend any part of it that the action makes impossible. \
Describe only what is visible, never what is absent. No two captions should share their wording.
{briefs}
Reply in JSON, with the captions in "prompts"."""
GUIDE = "This guide says what the action means. Show what must be seen, and steer clear of the rest: {profile}"


class Busy(Exception):
    """A rate limit or an overload, with any wait that the server asked for."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds


class RateLimit(Busy):
    """It holds for every request, so all wait."""


class Unavailable(Busy):
    """A time-out or a lost connection."""


def without_keys(text: str) -> str:
    for key in filter(None, map(os.environ.get, KEY_VARIABLES)):
        text = text.replace(key, "[key]") if len(key) >= 8 else text
    return text


class Hosted(ABC):
    """A writer behind an API. A subclass gives `send`, and gets the requests, the rate limit and the retries."""

    repeats_itself = True

    def __init__(self, settings: Prompts) -> None:
        self.settings = settings
        self._turns = threading.Lock()
        self._next_turn = 0.0
        self._paused_until = 0.0
        self._quiet_until = -1.0
        self._last_answer: float | None = None
        self._was_reached = False

    @abstractmethod
    def send(self, text: str, videos: Sequence[str], schema: dict[str, Any]) -> tuple[str, Usage]:
        """One request. Raises BadReply, or what `failure` returns."""

    def failure(self, status: int, message: str, wait: float | None = None) -> Exception:
        message = without_keys(f"{self.settings.writer} answered {status}: {message}")
        if status == 429:
            return RateLimit(message, wait)
        if status == 408 or status >= 500:
            return Busy(message, wait)
        if status == 402 or (status in (400, 403) and NOT_SERVED.search(message)):
            return self.not_served(message)
        if status == 404:
            return UserError(f"{message}\nSet prompts.model to a model that it serves, not `{self.settings.model}`.")
        if status in (401, 403) or "API key" in message:
            return UserError(f"{message}\nCheck the key in the environment.")
        return BadReply(message)

    def not_served(self, message: str) -> UserError:
        return UserError(
            f"{without_keys(message)}\nThe service does not serve this account or this region. Check its billing, run "
            f"`snakemake prompts` from a place that it serves, or choose another prompts.writer. {RESUME}"
        )

    def profile(self, name: str, videos: Sequence[str], description: str = "") -> tuple[Profile, Usage]:
        meaning = guidance({"meaning": description})
        evidence = [meaning, WITH_CLIPS if videos else "" if meaning else WITHOUT_CLIPS]
        text = PROFILE.format(
            name=json.dumps(phrase(name), ensure_ascii=False), evidence=" ".join(filter(None, evidence))
        )
        return self._ask(text, videos, Profile)

    def prompts(self, name: str, profile: Profile | None, briefs: Sequence[Brief]) -> tuple[list[str], Usage]:
        guide = GUIDE.format(profile=profile.model_dump_json()) if profile else ""
        varied = [{axis: value for axis, value in brief.items() if value and axis in AXES} for brief in briefs]
        text = PROMPTS.format(
            count=len(briefs),
            name=json.dumps(phrase(name), ensure_ascii=False),
            guide="\n".join(filter(None, [guide, guidance(briefs[0])])),
            briefs="\n".join(f"{n}. {json.dumps(own)}" for n, own in enumerate(varied, 1)),
        )
        exactly = Field(min_length=len(briefs), max_length=len(briefs))
        shape = create_model("Prompts", __config__=ConfigDict(extra="forbid"), prompts=(list[Sentence], exactly))
        reply, usage = self._ask(text, (), shape)
        return reply.model_dump()["prompts"], usage

    def _wait_turn(self) -> None:
        while True:
            with self._turns:
                turn = max(time.monotonic(), self._next_turn, self._paused_until)
                self._next_turn = turn + 60 / self.settings.requests_per_minute
            time.sleep(max(0.0, turn - time.monotonic()))
            if self._paused_until <= turn:
                return

    def _ask[M: BaseModel](self, text: str, videos: Sequence[str], shape: type[M]) -> tuple[M, Usage]:
        failures = 0
        first_failure = 0.0
        while True:
            self._wait_turn()
            asked = time.monotonic()
            try:
                reply, usage = self.send(text, videos, _portable(shape.model_json_schema()))
                self._last_answer = time.monotonic()
                return shape.model_validate_json(reply), usage
            except ValidationError as error:
                raise BadReply(f"the reply did not fit the schema ({error.errors()[0]['msg']})") from None
            except Busy as error:
                failures += 1
                first_failure = asked if failures == 1 else first_failure
                self._wait_out(error, failures, first_failure)

    def _wait_out(self, error: Busy, failures: int, since: float) -> None:
        """Waits before a request is sent again, or gives it up. It has failed `failures` times `since` then."""
        message = without_keys(str(error))
        seconds = max(error.seconds or 0.0, min(2.0**failures, LONGEST_BACKOFF))
        if not isinstance(error, Unavailable):
            self._was_reached = True
        elif not self._was_reached and self._last_answer is None and failures == MAX_FAILURES:
            raise UserError(f"{message}, {failures} times in a row. {RESUME}") from None
        others_succeed = self._last_answer is not None and self._last_answer > since
        if others_succeed and failures >= OWN_FAULTS and not isinstance(error, RateLimit):
            raise BadReply(message) from None
        if time.monotonic() + seconds - since > PATIENCE_SECONDS:
            advice = "Wait, or lower prompts.requests_per_minute." if isinstance(error, RateLimit) else "Try later."
            raise UserError(f"{message}\n{advice} {RESUME}") from None
        if failures == MAX_FAILURES and time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + LONGEST_BACKOFF
            note(f"{message}\nWaiting for it, for up to {PATIENCE_SECONDS / 60:.0f} minutes.")
        if isinstance(error, RateLimit):
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        else:
            time.sleep(seconds)


def _portable(schema: Any) -> Any:
    """Drops the length limits on strings, which servers do not all accept. Replies are still checked for them."""
    if not isinstance(schema, dict):
        return schema
    return {key: _portable(value) for key, value in schema.items() if key not in ("minLength", "maxLength")}
