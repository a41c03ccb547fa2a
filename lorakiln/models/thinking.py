"""Separates a reasoning model's answer from its thinking, whose drafts it may have retracted."""

import re

_NAMES = "think|thinking|thought|reasoning"
_OPENING = rf"<(?:{_NAMES})>|\[THINK\]|<\|channel\|>analysis"
_CLOSING = rf"</(?:{_NAMES})>|\[/THINK\]|<\|channel\|>final<\|message\|>"
TAG = re.compile(rf"(?P<opening>{_OPENING})|{_CLOSING}", re.IGNORECASE)
_UNQUOTED_TAG = re.compile(
    rf"\A\s*(?P<opening>{_OPENING})|^(?:{_CLOSING})|(?:{_CLOSING})$", re.IGNORECASE | re.MULTILINE
)


def without_thinking(reply: str, prompt: str = "") -> str:
    """Returns the reply's text outside its `<think>` blocks, which may lack either tag.

    If the prompt is about such tags, those in the middle of a line are taken as quoted from it.
    """
    answer, start, is_thinking = "", 0, False
    for tag in (_UNQUOTED_TAG if TAG.search(prompt) else TAG).finditer(reply):
        if not is_thinking:  # a lone closing tag ends a block that the chat template opened
            answer = answer + reply[start : tag.start()] if tag["opening"] else ""
        start, is_thinking = tag.end(), bool(tag["opening"])
    return (answer if is_thinking else answer + reply[start:]).strip()
