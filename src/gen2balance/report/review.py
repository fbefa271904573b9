"""The review page's server. It listens on loopback, serves clips by number only, and obeys only its own page."""

import json
import re
import secrets
import threading
from contextlib import suppress
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from pydantic import TypeAdapter, ValidationError

from gen2balance import video
from gen2balance.errors import UserError
from gen2balance.hardware import cores
from gen2balance.report import playback
from gen2balance.report.pages import render
from gen2balance.report.worklist import Worklist
from gen2balance.scoring.verdicts import VERDICTS

LONGEST_BODY = 4096
_VERDICTS_BY_NUMBER = TypeAdapter(dict[int, str])


class Review(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int, worklist: Worklist, token: str) -> None:
        """The token keeps out other users of a shared machine, and other sites' pages."""
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise UserError(f"Cannot listen on port {port} ({error}). Choose another with --port.") from None
        self.worklist = worklist
        self.token = token
        self.nonce = secrets.token_urlsafe(16)
        self.saving = threading.Lock()
        self.converting = threading.Semaphore(cores())
        self.playable = lru_cache(64)(self._playable)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/?token={self.token}"

    def _playable(self, path: str, *, is_stored: bool) -> bytes:
        if is_stored:
            return playback.stored_clip(path)
        with self.converting:
            return playback.disguised(path) if self.worklist.blind else playback.small_copy(path)


class _Handler(BaseHTTPRequestHandler):
    server: Review
    timeout = 30

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _send(self, status: int, body: bytes | str, kind: str = "text/plain; charset=utf-8") -> None:
        data = body.encode() if isinstance(body, str) else body
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(data)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; style-src 'unsafe-inline'; "
            f"script-src 'nonce-{self.server.nonce}'; frame-ancestors 'none'",
        }
        with suppress(ConnectionError):  # The page has moved on to other clips.
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def _send_json(self, value: object) -> None:
        self._send(200, json.dumps(value), "application/json")

    def _route(self) -> list[str | int] | None:
        """The parts of the path, or None if the request has been refused."""
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        host = self.headers.get("Host", "")
        origin = self.headers.get("Origin")
        ours = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host) and origin in (None, f"http://{host}")
        if not (ours and secrets.compare_digest(query.get("token", "").encode(), self.server.token.encode())):
            self._send(403, "Open the address that `gen2balance review` printed.")
        elif query.get("listing", self.server.worklist.key) != self.server.worklist.key:
            self._send(409, "The clips or their order have changed. Reload this page.")
        else:
            return [int(part) if re.fullmatch("[0-9]{1,9}", part) else part for part in address.path.split("/")[1:]]
        return None

    def _send_clip(self, path: str, *, is_stored: bool = False) -> None:
        try:
            self._send(200, self.server.playable(path, is_stored=is_stored), "video/mp4")
        except video.Unreadable as error:
            self._send(422, "it is unreadable" if self.server.worklist.blind else error.reason)

    def do_GET(self) -> None:
        server = self.server
        worklist = server.worklist
        match self._route():
            case None:
                pass
            case [""]:
                state = worklist.opening() | {"token": server.token}
                page = render("review.html", nonce=server.nonce, state=state, longest=playback.LONGEST)
                self._send(200, page, "text/html; charset=utf-8")
            case ["list", int(group), int(position)] if group < len(worklist.groups):
                self._send_json(worklist.page(group, position))
            case ["class", int(number)] if number < len(worklist.classes):
                self._send_json(worklist.describe_class(number))
            case ["clip", int(number)] if number < len(worklist.items):
                self._send_clip(worklist.items[number].path, is_stored=worklist.items[number].is_stored)
            case ["real", int(number), int(clip)] if clip < len(paths := worklist.real_clips(number)):
                self._send_clip(paths[clip])
            case _:
                self._send(404, "No such clip")

    def _verdicts(self) -> dict[int, str]:
        """Those in the request, or none if any is amiss."""
        length = self.headers.get("Content-Length", "")
        if re.fullmatch("[0-9]{1,9}", length) and int(length) <= LONGEST_BODY:
            with suppress(ValidationError):
                said = _VERDICTS_BY_NUMBER.validate_json(self.rfile.read(int(length)))
                if all(0 <= number < len(self.server.worklist.items) and said[number] in VERDICTS for number in said):
                    return said
        return {}

    def do_POST(self) -> None:
        worklist = self.server.worklist
        route = self._route()
        try:
            match route:
                case None:
                    pass
                case ["verdicts"] if said := self._verdicts():
                    with self.server.saving:
                        worklist.judge(said)
                    self._send_json(worklist.tally())
                case ["place", int(group), int(number)] if group < len(worklist.groups) and number < len(
                    worklist.items
                ):
                    worklist.remember(group, number)
                    self._send_json({})
                case _:
                    self._send(400, "Not a verdict")
        except OSError as error:
            self._send(507, f"The file cannot be written: {error.strerror}.")
