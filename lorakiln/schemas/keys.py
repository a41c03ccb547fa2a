"""Names each artefact by a hash of all that determines it. Stores depend on these values."""

import hashlib
import json
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lorakiln.schemas.asking import PassageKind
from lorakiln.schemas.config import Recipe

PAIR_MARK = "Q:\u2063 "
"""Keeps the key of a user's own pair apart from that of a document with the same title and text."""

UNUSED = "unused"
"""Stands for the fingerprint of an augmenter that no passage has needed, and so wasn't fetched."""

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)


def digest(*parts: Any) -> str:
    """Returns 128 bits of the SHA-256 of the parts' canonical JSON."""
    return hashlib.sha256(_CANONICAL.encode(parts).encode()).hexdigest()[:32]


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def seed(*parts: Any) -> int:
    """Derives a seed of 31 bits, which every endpoint and random number generator accepts."""
    return int(digest("seed", *parts)[:8], 16) >> 1


def text_key(title: str, text: str, kind: PassageKind = "text") -> str:
    return digest("text", PAIR_MARK + title if kind == "pair" else title, text)


def second_key(augmentation_key: str) -> str:
    """Returns the key of the augmentation that replaces one made from failed replies."""
    return digest("healed", augmentation_key)


@dataclass(frozen=True)
class Fingerprints:
    """Identifies the recipe's three models by their content, whatever their names and paths."""

    base: str
    augment: str
    embed: str
    warmup: str | None = None
    """Gives the key of the warm-up adapter that is added to the base, if one is."""

    @property
    def warmed_up(self) -> str:
        """Identifies the weights that adapters are added to."""
        return digest(self.base, self.warmup) if self.warmup else self.base


class Keys:
    """Derives the keys of a passage's artefacts under one recipe, from the key of its text."""

    def __init__(
        self,
        recipe: Recipe,
        models: Fingerprints,
        healed: Container[str] = (),
        imported: Mapping[str, str] | None = None,
    ) -> None:
        self._healed, self._imported = healed, imported or {}
        self._teacher = models.augment if recipe.train.teacher == "augmenter" else None
        sampling = recipe.augment.model_dump(
            exclude={"model", "revision", "endpoint"}, exclude_defaults=True
        )
        self._augmenter = digest(models.augment, sampling)
        unhashed = {"warmup", "document_passages"}  # a unit's key already says what it holds
        training = recipe.train.model_dump(exclude=unhashed, exclude_defaults=True)
        self._trainer = digest(models.warmed_up, training)
        reading = recipe.embed.model_dump(
            include={"passage_prompt", "windows"}, exclude_defaults=True
        )
        self._embedder = digest(models.embed, reading) if reading else models.embed

    def augmentation(self, text_key: str) -> str:
        key = digest("augmentation", text_key, self._augmenter)
        return self._imported.get(text_key, second_key(key) if text_key in self._healed else key)

    def adapter(self, unit_key: str, passages: Collection[str] = ()) -> str:
        """Returns the key of a unit's adapter. One of several passages needs their text keys."""
        if any(key in self._imported for key in (unit_key, *passages)):
            learned = list(map(self.augmentation, passages or [unit_key]))
            return digest("adapter", learned, self._trainer, self._teacher)
        healed = [key for key in passages if key in self._healed and key != unit_key]
        return digest("adapter", self.augmentation(unit_key), self._trainer, *healed)

    def embedding(self, text_key: str) -> str:
        return digest("embedding", text_key, self._embedder)

    def embeddings(self, text_keys: Iterable[str]) -> str:
        """Returns the key of a file with these passages' embeddings, in this order."""
        return digest("embeddings", [self.embedding(key) for key in text_keys])
