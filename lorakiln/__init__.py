"""Bake a corpus into one LoRA adapter per passage, and answer questions from the weights.

What this module exports is the public Python interface. Nothing else is.
"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from lorakiln.schemas.errors import (
    ConfigError,
    InputError,
    LorakilnError,
    RefusedError,
    StoreError,
    UnavailableError,
)
from lorakiln.schemas.results import Answer, BakeReport, SearchResult, Source

if TYPE_CHECKING:
    from lorakiln.pipelines.bake import bake
    from lorakiln.serving.engine import Engine

__version__ = version("lorakiln")
__all__ = [
    "Answer",
    "BakeReport",
    "ConfigError",
    "Engine",
    "InputError",
    "LorakilnError",
    "RefusedError",
    "SearchResult",
    "Source",
    "StoreError",
    "UnavailableError",
    "bake",
]

_LAZY = {"bake": "lorakiln.pipelines.bake", "Engine": "lorakiln.serving.engine"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lorakiln' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
