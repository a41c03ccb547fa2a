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
from lorakiln.schemas.results import Answer, BakeReport, SearchResult, Source, WarmupReport
from lorakiln.schemas.scores import Evaluation

if TYPE_CHECKING:
    from lorakiln.evaluation.evaluate import evaluate
    from lorakiln.pipelines.bake import bake
    from lorakiln.pipelines.warmup import warmup
    from lorakiln.serving.engine import Engine

__version__ = version("lorakiln")
__all__ = [
    "Answer",
    "BakeReport",
    "ConfigError",
    "Engine",
    "Evaluation",
    "InputError",
    "LorakilnError",
    "RefusedError",
    "SearchResult",
    "Source",
    "StoreError",
    "UnavailableError",
    "WarmupReport",
    "bake",
    "evaluate",
    "warmup",
]

_LAZY = {
    "bake": "lorakiln.pipelines.bake",
    "evaluate": "lorakiln.evaluation.evaluate",
    "warmup": "lorakiln.pipelines.warmup",
    "Engine": "lorakiln.serving.engine",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lorakiln' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
