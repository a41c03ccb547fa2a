"""Finds the prompts that an embedder was trained with, without loading it."""

import json
import re
from pathlib import Path

from lorakiln.schemas.errors import ConfigError, brief

_UNDECLARED = {
    r"\be5-(small|base|large)(?!.*instruct)": ("query: ", "passage: "),
    r"\bbge-(small|base|large)-en": (
        "Represent this sentence for searching relevant passages: ",
        None,
    ),
}
"""These families, known by their names, state their prompts only in their model cards."""


def prompts_of(name: str, folder: Path) -> tuple[str | None, str | None]:
    """Returns the prompts for a question and for a passage."""
    path = folder / "config_sentence_transformers.json"
    try:
        config = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"embed.model: can't read {path}: {brief(error)}") from error

    def declared(*keys: str) -> str | None:
        prompts = config.get("prompts") or {}
        return next(
            filter(None, map(prompts.get, (*keys, config.get("default_prompt_name")))), None
        )

    own = declared("query"), declared("document", "passage", "corpus")
    known = (prompts for family, prompts in _UNDECLARED.items() if re.search(family, name.lower()))
    return own if any(own) else next(known, own)
