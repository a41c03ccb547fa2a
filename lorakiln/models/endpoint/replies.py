"""Reads a chat completion: its answer apart from any thinking, or why it has none."""

from dataclasses import dataclass
from typing import Any

from lorakiln.models.endpoint.errors import ReplyError
from lorakiln.models.thinking import without_thinking
from lorakiln.schemas.results import Usage

_FILTERED = ("content_filter", "safety", "recitation", "prohibited_content", "refusal")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_CUT_SHORT = ("length", "max_tokens", "model_length")


@dataclass(frozen=True)
class EndpointReply:
    text: str
    usage: Usage
    truncated: bool
    thought: bool
    """Says whether the model spent tokens on thinking, shown or not."""

    @property
    def is_starved(self) -> bool:
        """Says whether thinking may have taken the place of the answer, or of its end."""
        return self.truncated and self.thought if self.text else self.truncated or self.thought


def read_reply(body: Any, prompt: str, where: str) -> EndpointReply:
    try:
        choice, counts = body["choices"][0], body.get("usage") or {}
        ending, message = str(choice.get("finish_reason")).lower(), choice.get("message") or {}
        if ending.startswith(_FILTERED):
            raise ReplyError(f"{where} withheld its reply: the finish_reason is {ending}")
        if ending in _BROKEN_OFF or choice.get("error"):
            raise ReplyError(f"{where} broke off its reply: the finish_reason is {ending}")
        if refusal := message.get("refusal"):
            raise ReplyError(f"the model at {where} refused: {' '.join(refusal.split())[:200]}")
        content = message.get("content") or ""
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        written = "".join(part["text"] for part in parts if part["type"] == "text").strip()
        text = without_thinking(written, prompt)
        usage = Usage(
            *(int(counts.get(f"{side}_tokens") or 0) for side in ("prompt", "completion"))
        )
        signs_of_thought = (
            text != written,
            any(part["type"] == "thinking" for part in parts),
            message.get("reasoning_content") or message.get("reasoning"),
            (counts.get("completion_tokens_details") or {}).get("reasoning_tokens"),
            # Gemini counts its thinking in the total alone.
            usage.prompt_tokens
            and (counts.get("total_tokens") or 0) > usage.prompt_tokens + usage.completion_tokens,
        )
    except (LookupError, TypeError, AttributeError):
        raise ReplyError(f"{where} sent something other than a chat completion") from None
    return EndpointReply(text, usage, ending in _CUT_SHORT, any(signs_of_thought))
