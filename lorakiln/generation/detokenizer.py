"""Turns a growing list of tokens into text, without decoding all of it at each token."""

from lorakiln.models.chat import Chat


class Detokenizer:
    """Decodes new tokens together with the last piece, on which a leading space may depend."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._final = ""
        self._last_piece: list[int] = []
        self._pending: list[int] = []
        """Tokens that have no text yet, or end inside a character."""

    def add(self, token: int) -> str:
        """Returns all the text so far."""
        self._pending.append(token)
        known = len(self._chat.decode(self._last_piece))
        new = self._chat.decode(self._last_piece + self._pending)[known:]
        if not new or new.endswith("\ufffd"):
            return self._final + new
        self._final += new
        self._last_piece, self._pending = self._pending, []
        return self._final
