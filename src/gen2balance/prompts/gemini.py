"""The Gemini writer, by API key or on Vertex."""

import io
import re
from collections.abc import Sequence
from typing import Any

import httpx2
from google import genai
from google.auth.exceptions import GoogleAuthError
from google.genai import errors, types

from gen2balance import video
from gen2balance.config import Prompts
from gen2balance.errors import UserError
from gen2balance.prompts.hosted import RESUME, Hosted, Unavailable
from gen2balance.prompts.writer import BadReply, Blocked, Usage

FPS = 4
SECONDS = 10
FILTERED = {"SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "OTHER"}
OUT_OF_CREDIT = re.compile(r"credits are depleted|spend(ing)? cap", re.IGNORECASE)


def _small_copy(path: str) -> bytes:
    """Small and silent, so that five clips fit in one request with no upload."""
    copy = io.BytesIO()
    video.write(copy, video.excerpt(path, SECONDS, FPS, side=256), FPS, crf=28)
    return copy.getvalue()


class Gemini(Hosted):
    def __init__(self, settings: Prompts) -> None:
        super().__init__(settings)
        options = types.HttpOptions(base_url=settings.base_url, timeout=round(settings.timeout * 1000))
        try:
            self.client = genai.Client(http_options=options)
        except (ValueError, GoogleAuthError) as error:
            raise UserError(f"Gemini's client did not start: {error}") from None

    def send(self, text: str, videos: Sequence[str], schema: dict[str, Any]) -> tuple[str, Usage]:
        parts = [
            types.Part(
                inline_data=types.Blob(data=_small_copy(path), mime_type="video/mp4"),
                video_metadata=types.VideoMetadata(fps=FPS),
            )
            for path in videos
        ]
        try:
            reply = self.client.models.generate_content(
                model=self.settings.model,
                contents=types.Content(role="user", parts=[*parts, types.Part(text=text)]),
                config=types.GenerateContentConfig(
                    response_mime_type="application/json",
                    response_json_schema=schema,
                    automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
                ),
            )
        except errors.APIError as error:
            raise self._explained(error) from None
        except httpx2.TransportError as error:
            raise Unavailable(f"Gemini did not answer ({type(error).__name__}; see prompts.timeout)") from None
        except GoogleAuthError as error:
            raise UserError(f"Vertex did not accept the credentials: {error}") from None
        except (errors.UnknownApiResponseError, ValueError):
            raise BadReply("the reply was not JSON") from None
        if not reply.candidates:
            reason = reply.prompt_feedback and reply.prompt_feedback.block_reason
            raise Blocked(f"the request was blocked ({reason.value})") if reason else BadReply("the reply was empty")
        if (finish := reply.candidates[0].finish_reason) != types.FinishReason.STOP:
            why = finish.value if finish else None
            raise (Blocked if why in FILTERED else BadReply)(f"the reply stopped early ({why})")
        used = reply.usage_metadata or types.GenerateContentResponseUsageMetadata()
        written = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
        return reply.text or "", Usage(
            reply.model_version or self.settings.model, used.prompt_token_count or 0, written
        )

    def _explained(self, error: errors.APIError) -> Exception:
        """The SDK ignores the wait that a 429 asks for, and a spent daily quota asks for a short one too."""
        body = error.details.get("error") if isinstance(error.details, dict) else None
        details = body.get("details", []) if isinstance(body, dict) else []
        for quota in (quota for detail in details for quota in detail.get("violations", [])):
            if "PerDay" in quota.get("quotaId", "") or str(quota.get("quotaValue")) == "0":
                return UserError(f"Gemini's quota {quota.get('quotaId')} is used up for today. {RESUME}")
        if error.status == "FAILED_PRECONDITION" or OUT_OF_CREDIT.search(error.message or ""):
            return self.not_served(f"gemini answered {error.code}: {error.message}")
        wait = next((float(detail["retryDelay"].rstrip("s")) for detail in details if "retryDelay" in detail), None)
        return self.failure(error.code, error.message or "", wait)
