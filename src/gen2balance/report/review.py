"""The review page's server. It listens on loopback, serves clips by number only, and obeys only its own page."""

import io
import json
import re
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gen2balance import video
from gen2balance.errors import UserError
from gen2balance.report.pages import render
from gen2balance.scoring.verdicts import VERDICTS

# Every clip is shown alike: a blind rater must not tell a generated one by its size, length, rate or sound.
SECONDS = 4
FPS = 16
SIDE = 256


@dataclass(frozen=True)
class Item:
    name: str
    path: str
    label: str
    about: Callable[[], str] = str


def _playable(path: str, *, square: bool) -> bytes:
    frames = video.excerpt(path, SECONDS / 2 if square else SECONDS, FPS, SIDE if square else 2 * SIDE)
    if square:
        frames = frames[:, *video.middle_square(*frames.shape[1:3])]
    data = io.BytesIO()
    video.write(data, frames, FPS, crf=23, side=SIDE if square else None, preset="veryfast")
    return data.getvalue()


class Review(ThreadingHTTPServer):
    def __init__(
        self, port: int, items: Sequence[Item], said: dict[str, str], save: Callable[[str, str], None], *, blind: bool
    ) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise UserError(f"Cannot listen on port {port} ({error}). Choose another with --port.") from None
        self.items = items
        self.said = said
        self.save = save
        self.blind = blind
        self.token = secrets.token_urlsafe(16)
        self.saving = threading.Lock()

    @property
    def url(self) -> str:
        """The token keeps out other users of a shared machine, and other sites' pages."""
        return f"http://127.0.0.1:{self.server_port}/?token={self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: Review
    timeout = 30

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _send(self, status: int, kind: str, body: bytes | str) -> None:
        data = body.encode() if isinstance(body, str) else body
        policy = (
            "default-src 'self'; style-src 'unsafe-inline'; script-src "
            f"'nonce-{self.server.token}'; frame-ancestors 'none'"
        )
        self.send_response(status)
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(data)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
        }
        for name, value in (headers | ({"Content-Security-Policy": policy} if status == 200 else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _route(self) -> tuple[str, Item | None] | None:
        path, _, token = self.path.partition("?token=")
        host = self.headers.get("Host", "")
        origin = self.headers.get("Origin")
        ours = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host) and origin in (None, f"http://{host}")
        if not (ours and secrets.compare_digest(token.encode(), self.server.token.encode())):
            self._send(403, "text/plain", "Open the address that `gen2balance review` printed")
        elif path == "/" and self.command == "GET":
            return "page", None
        elif (match := re.fullmatch(r"/(item|clip)/([0-9]{1,9})", path)) and int(match[2]) < len(self.server.items):
            return match[1], self.server.items[int(match[2])]
        else:
            self._send(404, "text/plain", "No such clip")
        return None

    def do_GET(self) -> None:
        server = self.server
        match self._route():
            case "page", _:
                start = next((n for n, item in enumerate(server.items) if item.name not in server.said), 0)
                self._send(
                    200,
                    "text/html; charset=utf-8",
                    render("review.html", token=server.token, total=len(server.items), start=start),
                )
            case "item", Item() as item:
                self._send(
                    200,
                    "application/json",
                    json.dumps({"label": item.label, "about": item.about(), "verdict": server.said.get(item.name, "")}),
                )
            case "clip", Item() as item:
                try:
                    self._send(200, "video/mp4", _playable(item.path, square=server.blind))
                except video.Unreadable as error:
                    self._send(500, "text/plain", error.reason)
                except ConnectionError:
                    pass  # The page has moved on to another clip.

    def do_POST(self) -> None:
        if not (route := self._route()):
            return
        length = self.headers.get("Content-Length", "")
        item = route[1]
        verdict = self.rfile.read(int(length)).decode(errors="replace") if re.fullmatch("[0-9]", length) else ""
        if route[0] != "item" or item is None or verdict not in VERDICTS:
            self._send(400, "text/plain", "Not a verdict")
            return
        with self.server.saving:
            self.server.save(item.name, verdict)
            self.server.said[item.name] = verdict
            if verdict == "none":
                del self.server.said[item.name]
        self._send(200, "application/json", "{}")
