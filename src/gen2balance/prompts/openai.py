"""The writer for any server that speaks OpenAI's chat API, such as vLLM."""

import base64
import io
import os
from collections.abc import Sequence
from typing import Any

import openai
from PIL import Image

from gen2balance import video
from gen2balance.config import Prompts
from gen2balance.errors import UserError
from gen2balance.prompts.hosted import RESUME, Hosted, Unavailable
from gen2balance.prompts.writer import BadReply, Blocked, Usage

FRAMES = 8
FILTERED = {"content_filter", "content_policy_violation", "image_content_policy_violation"}


def _picture(frame: video.Frames) -> dict[str, Any]:
    jpeg = io.BytesIO()
    Image.fromarray(frame).save(jpeg, "JPEG", quality=85)
    url = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


class OpenAI(Hosted):
    def __init__(self, settings: Prompts) -> None:
        super().__init__(settings)
        key = os.environ.get("OPENAI_API_KEY") or "none"  # The SDK insists on one; a server of your own may not.
        self.client = openai.OpenAI(api_key=key, base_url=settings.base_url, timeout=settings.timeout, max_retries=0)

    def send(self, text: str, videos: Sequence[str], schema: dict[str, Any]) -> tuple[str, Usage]:
        content: list[Any] = []
        for number, path in enumerate(videos, 1):  # As pictures, which every server takes; `video_url` is vLLM's own.
            content.append({"type": "text", "text": f"Clip {number}, frame by frame:"})
            content += map(_picture, video.spread(path, FRAMES, side=224))
        try:
            reply = self.client.chat.completions.create(
                model=self.settings.model,
                messages=[{"role": "user", "content": [*content, {"type": "text", "text": text}]}],
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": schema["title"], "schema": schema, "strict": True},
                },
            )
        except openai.APIStatusError as error:
            if error.code == "insufficient_quota":
                raise UserError(f"The account's quota is used up. {RESUME}") from None
            if str(error.code).startswith("billing_"):
                raise self.not_served(f"openai answered {error.status_code}: {error.message}") from None
            if error.code in FILTERED:
                raise Blocked(f"the request was blocked ({error.code})") from None
            wait = error.response.headers.get("retry-after", "")
            seconds = float(wait) if wait.replace(".", "", 1).isdecimal() else None
            raise self.failure(error.status_code, error.message, seconds) from None
        except openai.APIConnectionError as error:
            cause = type(error).__name__
            raise Unavailable(
                f"The server did not answer ({cause}; see prompts.base_url and prompts.timeout)"
            ) from None
        except ValueError:
            raise BadReply("the reply was not JSON") from None
        if not getattr(reply, "choices", None):
            raise BadReply("the reply was empty")
        choice = reply.choices[0]
        used = reply.usage
        if choice.finish_reason in FILTERED or choice.message.refusal:
            raise Blocked(f"the reply was refused ({choice.message.refusal or choice.finish_reason})")
        if choice.finish_reason != "stop":
            raise BadReply(f"the reply stopped early ({choice.finish_reason})")
        tokens = (used.prompt_tokens, used.completion_tokens) if used else (0, 0)
        return choice.message.content or "", Usage(reply.model or self.settings.model, *tokens)
