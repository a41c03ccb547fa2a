"""Learns how many tokens a reasoning model needs for its thinking, on top of its answer's."""

from lorakiln.models.endpoint.replies import EndpointReply

THINKING_TOKENS = (4096, 12288, 30720)
"""A request that runs out of tokens as the model thinks is sent again with the next of these."""


def is_starved(reply: EndpointReply) -> bool:
    """Says whether thinking may have taken the place of the answer, or of its end."""
    return reply.truncated and reply.thought if reply.text else reply.truncated or reply.thought


class ThinkingBudget:
    def __init__(self) -> None:
        self.tokens = 0
        """Each request starts with so many."""
        self._thinks: bool | None = None

    def may_be_thinking(self, reply: EndpointReply, room: int) -> bool:
        """Says whether the reply may be the start of a block that the chat template opened.

        Such a model closes that block in every whole reply, so one without it clears the model.
        So does a reply that had room to think, and shows no sign of it.
        """
        if reply.thought or (self._thinks is None and reply.text and (room or not reply.truncated)):
            self._thinks = reply.thought
        return (
            bool(reply.text) and reply.truncated and not reply.thought and self._thinks is not False
        )

    def after(self, room: int) -> int | None:
        """Returns the room to try after one that was too small, if there is more."""
        return next((each for each in THINKING_TOKENS if room < each >= self.tokens), None)

    def sufficed(self, reply: EndpointReply, room: int) -> None:
        if reply.text and not reply.truncated:
            self.tokens = max(self.tokens, room)
