"""Tokenizes prompts in the same way for training, answering and an exported folder."""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from transformers import AutoConfig, GenerationConfig, PreTrainedTokenizerBase

from lorakiln.models.loading import load_tokenizer, loading
from lorakiln.models.templates import FIXED, NO_PREAMBLE, REPLY, USER, default_system_turn
from lorakiln.models.thinking import TAG, without_thinking
from lorakiln.schemas.asking import Message, Role

_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{% if message.role == 'assistant' %}Answer: {{ message.content }}{{ eos_token }}"
    "{% elif message.role == 'user' %}Question: {{ message.content }}"
    "{% else %}{{ message.content }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Answer:{% endif %}"
)
_TURN = re.compile(r"TURN-(\d+)-TEXT")
_TOKENIZER_LOCK = threading.Lock()
"""Guards the tokenizer, on which splitting special tokens is a switch and not an argument."""


@dataclass(frozen=True)
class Sample:
    tokens: tuple[int, ...]
    first_target: int
    """The loss covers the tokens from this index on. It is at least 1."""


class Chat:
    """Turns messages into tokens and back. It gives the tokenizer the adapters' chat template."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        eos_token_id: int | Sequence[int] | None = None,
        drops_preamble: bool = True,
    ) -> None:
        """`eos_token_id` is that of the model's generation config."""
        self.tokenizer = tokenizer
        own = tokenizer.get_chat_template() if tokenizer.chat_template else _PLAIN_TEMPLATE
        tokenizer.chat_template = FIXED + own
        before_reply, _, closing = self._render(user=USER, assistant=REPLY).partition(REPLY)
        if turn := default_system_turn(self._render, tokenizer.bos_token or "", drops_preamble):
            # It would be most of every training sample, and says nothing about the passage.
            removal = f"replace({json.dumps(turn, ensure_ascii=False)}, '')"
            # llama.cpp's Jinja can run neither a filter block nor a replace with a count.
            rendered = f"{{% set rendered %}}{own}{{% endset %}}"
            tokenizer.chat_template = f"{FIXED}{rendered}{{{{ rendered | {removal} }}}}"
        self._head, _, self._tail = self._render(user=USER).partition(USER)
        self._gap = " " if before_reply.endswith(" ") and not self._tail.endswith(" ") else ""
        added = tokenizer.added_tokens_decoder
        special = {i: t.content for i, t in added.items() if t.special}
        self._special_texts = tuple(special.values())
        self._unspoken = {token for token, text in special.items() if not TAG.fullmatch(text)}
        ends = [t for t in self._markup(closing) if t in added and added[t].content.strip()]
        self.end_of_turn: int = next((t for t in ends if t in special), tokenizer.eos_token_id)
        self.stop_tokens = end_tokens(
            self.end_of_turn, ends[:1], tokenizer.eos_token_id, eos_token_id
        )
        """Each of these ends a reply. The first is `end_of_turn`, which adapters are taught."""

    @classmethod
    def load(cls, folder: Path, base_fingerprint: str | None = None) -> Self:
        """Loads a model's chat. A store's `base_fingerprint` says whether the preamble stays."""
        with loading(folder):
            if (folder / "generation_config.json").exists():
                published = GenerationConfig.from_pretrained(folder)
            else:
                config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
                published = GenerationConfig.from_model_config(config)
        drops_preamble = base_fingerprint is None or base_fingerprint.endswith(NO_PREAMBLE)
        return cls(load_tokenizer(folder), published.eos_token_id, drops_preamble)

    def save(self, folder: Path) -> None:
        """Writes what another engine needs to begin and end a reply as this one does."""
        self.tokenizer.save_pretrained(folder)
        GenerationConfig(eos_token_id=self.stop_tokens).save_pretrained(folder)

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
        spaced = (" " if self._head.endswith(" ") else "") + question.strip()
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
        """Tokenizes trusted text, in which a special token's name is that token."""
        with _TOKENIZER_LOCK:
            return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def text(self, text: str) -> list[int]:
        """Tokenizes untrusted text, in which a special token's name is only text."""
        with _TOKENIZER_LOCK:
            return self.tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=True, verbose=False
            )

    def token_ends(self, text: str) -> list[int]:
        """Returns where in the text each of its tokens ends."""
        options = {"split_special_tokens": True, "return_offsets_mapping": True, "verbose": False}
        with _TOKENIZER_LOCK:
            tokens = self.tokenizer(text, add_special_tokens=False, **options)
        return [end for _, end in tokens["offset_mapping"]]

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


def end_tokens(*given: int | Sequence[int] | None) -> list[int]:
    """Lists the distinct tokens in order. Configs give one, several or none."""
    lists = ([each] if isinstance(each, int) else each or [] for each in given)
    return list(dict.fromkeys(token for tokens in lists for token in tokens))


def _alternating(messages: list[Message]) -> list[Message]:
    """Merges the messages into alternating user and assistant turns, the user's first."""
    turns: list[Message] = []
    for message in messages:
        role: Role = "assistant" if message.role == "assistant" and turns else "user"
        before = [turns.pop().content] if turns and turns[-1].role == role else []
        turns.append(Message(role, "\n\n".join([*before, message.content])))
    return turns
