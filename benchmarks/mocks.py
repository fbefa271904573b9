"""A loopback server that answers as Gemini and as an OpenAI-compatible server do, for tests and benchmarks."""

import json
import random
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "not-a-real-key-1234567890"
MODEL = "mock-model-002"


def answer(path: str, text: str | None, finished: bool = True) -> tuple[int, dict]:
    if "chat/completions" in path:
        choice = {
            "index": 0,
            "finish_reason": "stop" if finished else "length",
            "message": {"role": "assistant", "content": text},
        }
        return 200, {"model": MODEL, "choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}
    content = {"role": "model", "parts": [] if text is None else [{"text": text}]}
    usage = {"promptTokenCount": 11, "candidatesTokenCount": 4, "thoughtsTokenCount": 3}
    candidate = {"content": content, "finishReason": "STOP" if finished else "MAX_TOKENS"}
    return 200, {"candidates": [candidate], "modelVersion": MODEL, "usageMetadata": usage}


def schema_of(body: dict) -> dict:
    if "response_format" in body:
        return body["response_format"]["json_schema"]["schema"]
    return body["generationConfig"]["responseJsonSchema"]


def strict_fault(body: dict) -> tuple[int, dict] | None:
    """OpenAI refuses a strict schema that allows further fields, or that has optional ones."""
    if not body.get("response_format", {}).get("json_schema", {}).get("strict"):
        return None
    schema = schema_of(body)
    if schema.get("additionalProperties") is False and set(schema["required"]) == set(schema["properties"]):
        return None
    return 400, {"error": {"message": "Invalid schema for response_format", "code": None}}


class Service(ThreadingHTTPServer):
    """`script(path, body)` may return (status, reply) or (status, reply, headers) in place of a good answer."""

    request_queue_size = 256

    def __init__(self, latency: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.latency, self.rng = f"http://127.0.0.1:{self.server_port}", latency, random.Random(0)
        self.requests: list[dict] = []
        self.script = lambda path, body: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def good(self, body: dict) -> str:
        def sentence() -> str:
            return " ".join(f"w{n}" for n in self.rng.sample(range(600), 30))

        fields = schema_of(body)["properties"].items()
        return json.dumps(
            {
                k: [sentence() for _ in range(v.get("minItems", 2))] if v["type"] == "array" else sentence()
                for k, v in fields
            }
        )


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        threading.Event().wait(self.server.latency)
        scripted = self.server.script(self.path, body) or strict_fault(body)
        status, reply, *headers = scripted or answer(self.path, self.server.good(body))
        data = json.dumps(reply).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(data),
                **dict(*headers),
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)
