"""Finds the system turn that a chat template adds by itself, without importing torch.

That turn holds a default for the caller's system message, or a preamble that is there with or
without one, such as Llama 3's dates. A base model's fingerprint says whether its adapters are
trained without the preamble, so none is ever served under another prompt than its own.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

NO_PREAMBLE = "-no-preamble"
"""Ends the fingerprint of a base model whose template's preamble is dropped."""
FIXED = "{% set date_string = '1 Jan 2025' %}{% set enable_thinking = false %}"
"""Some templates print today's date or open a reasoning block unless they are told otherwise."""
SYSTEM, USER, REPLY = "SYSTEM-TEXT", "USER-TEXT", "REPLY-TEXT"


def default_system_turn(render: Callable[..., str], bos: str, or_preamble: bool) -> str:
    """Returns the system turn that the template adds, or "". `render` takes texts by role."""
    try:
        head, _, tail = render(system=SYSTEM, user=USER).partition(SYSTEM)
    except Exception:  # templates refuse a system role with any kind of error
        return ""
    bare, closing = render(user=USER), render(user=USER, assistant=REPLY).partition(REPLY)[2]
    if not (closing and tail.startswith(closing) and bare.endswith(tail)):
        return ""
    opened = bare.removesuffix(tail)
    is_default = opened.startswith(head) and opened != head
    if not (is_default or (or_preamble and opened.removeprefix(bos))):
        return ""
    # Where BOS also opens every turn, as in SmolLM, it belongs to the turn.
    return (opened if bos in tail else opened.removeprefix(bos)) + closing


def base_fingerprint(of_files: str, folder: Path, remembered: str | None) -> str:
    """Returns a base model's fingerprint: that of its files, marked if it has a preamble to drop.

    A store's `remembered` fingerprint of the same files stands, and with it the store's prompt.
    """
    if remembered and remembered.removesuffix(NO_PREAMBLE) == of_files:
        return remembered
    with suppress(Exception):  # there may be no template, and one may raise anything
        turn = partial(default_system_turn, partial(_render, _read_template(folder)), "<s>")
        if turn(or_preamble=True) != turn(or_preamble=False):
            return of_files + NO_PREAMBLE
    return of_files


def _read_template(folder: Path) -> str:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text("utf-8")
    found = json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]
    return found if isinstance(found, str) else {t["name"]: t["template"] for t in found}["default"]


def _render(template: str, **turns: str) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    rendered, _ = render_jinja_template(
        [[{"role": role, "content": content} for role, content in turns.items()]],
        chat_template=FIXED + template,
        add_generation_prompt="assistant" not in turns,
        bos_token="<s>",
        eos_token="</s>",
    )
    return rendered[0]
