"""Tokenizes prompts in the same way for training, answering and an exported folder."""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from lorakiln.models.thinking import TAG, without_thinking
from lorakiln.schemas.asking import Message, Role

_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{% if message.role == 'assistant' %}Answer: {{ message.content }}{{ eos_token }}"
    "{% elif message.role == 'user' %}Question: {{ message.content }}"
    "{% else %}{{ message.content }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Answer:{% endif %}"
)
# Some templates print today's date or open a reasoning block unless they are told otherwise.
_FIXED = "{% set date_string = '1 Jan 2025' %}{% set enable_thinking = false %}"
_SYSTEM, _USER, _REPLY = "SYSTEM-TEXT", "USER-TEXT", "REPLY-TEXT"
_TURN = re.compile(r"TURN-(\d+)-TEXT")
_TOKENIZER_LOCK = threading.Lock()
"""Guards the tokenizer, on which splitting special tokens is a switch and not an argument."""


@dataclass(frozen=True)
class Sample:
    tokens: tuple[int, ...]
    first_target: int
    """The loss covers the tokens from this index on. It is at least 1."""


class Chat:
    """Sets `tokenizer.chat_template` to the template that adapters are trained with."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        own = tokenizer.get_chat_template() if tokenizer.chat_template else _PLAIN_TEMPLATE
        tokenizer.chat_template = _FIXED + own
        before_reply, _, closing = self._render(user=_USER, assistant=_REPLY).partition(_REPLY)
        if turn := self._default_system_turn(closing):
            # It would be most of every training sample, and says nothing about the passage.
            removal = f"replace({json.dumps(turn, ensure_ascii=False)}, '')"
            # llama.cpp's Jinja can run neither a filter block nor a replace with a count.
            rendered = f"{{% set rendered %}}{own}{{% endset %}}"
            tokenizer.chat_template = f"{_FIXED}{rendered}{{{{ rendered | {removal} }}}}"
        self._head, _, self._tail = self._render(user=_USER).partition(_USER)
        self._gap = " " if before_reply.endswith(" ") and not self._tail.endswith(" ") else ""
        special = {i: t.content for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        self._special_texts = tuple(special.values())
        self._unspoken = {token for token, text in special.items() if not TAG.fullmatch(text)}
        ends = (token for token in self._markup(closing) if token in special)
        self.end_of_turn: int = next(ends, tokenizer.eos_token_id)
        self.stop_tokens = sorted({self.end_of_turn, tokenizer.eos_token_id} - {None})

    def prompt(self, message: str, history: Sequence[Message] = ()) -> list[int]:
        pieces = [self._head, message.strip(), self._tail]
        if history:
            pieces = self._conversation([*history, Message("user", message)])
        if any(special in text for text in pieces[1::2] for special in self._special_texts):
            each = (self.text(p) if n % 2 else self._markup(p) for n, p in enumerate(pieces))
            return [token for tokens in each for token in tokens]
        return self._markup("".join(pieces))

    def pair(self, question: str, answer: str) -> Sample:
        prompt = self.prompt(question)
        return Sample((*prompt, *self.reply(answer), self.end_of_turn), len(prompt))

    def question_sample(self, question: str, limit: int) -> Sample:
        """Returns the start of a prompt, with the question's first `limit` tokens as targets."""
        head = self._markup(self._head.rstrip(" "))
        spaced = " " * self._head.endswith(" ") + question.strip()
        return Sample((*head, *self.text(spaced)[:limit]), max(len(head), 1))

    def reply(self, text: str) -> list[int]:
        """Tokenizes the start of the model's turn."""
        return self.text(self._gap + text)

    def windows(self, text: str, size: int) -> list[Sample]:
        """Cuts plain text into samples of up to `size` targets, each led by the token before."""
        first = self.tokenizer.bos_token_id
        tokens = [self.end_of_turn if first is None else first, *self.text(text)]
        return [Sample(tuple(tokens[i : i + size + 1]), 1) for i in range(0, len(tokens) - 1, size)]

    def _markup(self, text: str) -> list[int]:
        with _TOKENIZER_LOCK:
            return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def text(self, text: str) -> list[int]:
        """Tokenizes untrusted text, in which a special token's name is only text."""
        with _TOKENIZER_LOCK:
            return self.tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=True, verbose=False
            )

    def decode(self, tokens: Sequence[int]) -> str:
        with _TOKENIZER_LOCK:
            return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def answer(self, tokens: Sequence[int], message: str) -> str:
        """Decodes the reply to a message, without thinking, which the template may have opened."""
        with _TOKENIZER_LOCK:
            text = self.tokenizer.decode([token for token in tokens if token not in self._unspoken])
        opened = [tag["opening"] or "" for tag in TAG.finditer(self._tail)][-1:]
        return without_thinking("".join([*opened, text]), message)

    def _conversation(self, messages: list[Message]) -> list[str]:
        """Returns the template's markup and the messages' texts, alternating.

        A template may refuse a system role, leave it out, or insist that roles alternate.
        """
        for turns in (messages, _alternating(messages)):
            marked = [{"role": m.role, "content": f"TURN-{n}-TEXT"} for n, m in enumerate(turns)]
            with suppress(Exception):  # a template may raise anything
                pieces = _TURN.split(
                    self.tokenizer.apply_chat_template(
                        marked, tokenize=False, add_generation_prompt=True
                    )
                )
                if len(set(pieces[1::2])) == len(turns):
                    pieces[1::2] = [turns[int(n)].content.strip() for n in pieces[1::2]]
                    return pieces
        return [self._head, "\n\n".join(m.content.strip() for m in messages), self._tail]

    def _render(self, **turns: str) -> str:
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt="assistant" not in turns
        )

    def _default_system_turn(self, closing: str) -> str:
        """Returns the system turn that the template adds when it is given none, if it adds one."""
        try:
            head, _, tail = self._render(system=_SYSTEM, user=_USER).partition(_SYSTEM)
        except Exception:  # templates refuse a system role with any kind of error
            return ""
        bare = self._render(user=_USER)
        fits = bare.startswith(head) and bare.endswith(tail) and tail.startswith(closing)
        if not (fits and closing and len(bare) > len(head) + len(tail)):
            return ""
        turn = bare.removesuffix(tail) + closing
        # Where BOS also opens every turn, as in SmolLM, it belongs to the turn.
        bos = self.tokenizer.bos_token or ""
        return turn if bos in tail else turn.removeprefix(bos)


def _alternating(messages: list[Message]) -> list[Message]:
    """Merges the messages into alternating user and assistant turns, the user's first."""
    turns: list[Message] = []
    for message in messages:
        role: Role = "assistant" if message.role == "assistant" and turns else "user"
        before = [turns.pop().content] if turns and turns[-1].role == role else []
        turns.append(Message(role, "\n\n".join([*before, message.content])))
    return turns
