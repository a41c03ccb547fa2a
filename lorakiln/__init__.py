"""Bake a corpus into one LoRA adapter per passage, and answer questions from the weights.

What this module exports is the public Python interface. Nothing else is.
"""

from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.errors import (
    ConfigError,
    IncompleteError,
    InputError,
    LorakilnError,
    RefusedError,
    StoreError,
    UnavailableError,
)
from lorakiln.schemas.questions import QuestionsReport
from lorakiln.schemas.results import (
    Answer,
    BakeReport,
    Citation,
    Correction,
    CorrectionReport,
    EraseReport,
    GcReport,
    Hop,
    RollbackReport,
    SearchResult,
    Source,
    TuningReport,
    Usage,
    VerifyReport,
    WarmupReport,
)
from lorakiln.schemas.scores import Evaluation

if TYPE_CHECKING:
    from lorakiln.answering.engine import Engine
    from lorakiln.evaluation.evaluate import evaluate
    from lorakiln.experiments.tune_retriever import tune_retriever
    from lorakiln.maintenance.erase import erase
    from lorakiln.maintenance.gc import gc
    from lorakiln.maintenance.rollback import rollback
    from lorakiln.maintenance.verify import verify
    from lorakiln.pipelines.bake import bake
    from lorakiln.pipelines.corrections import (
        correct,
        correct_from,
        list_corrections,
        remove_correction,
    )
    from lorakiln.pipelines.submit.job import submit
    from lorakiln.pipelines.warmup import warmup
    from lorakiln.pipelines.watch import watch
    from lorakiln.question_log.summary import questions

try:
    __version__ = version("lorakiln")
except PackageNotFoundError:  # run from a clone, as the GPU check is
    __version__ = "0+unknown"
__all__ = [
    "Answer",
    "BakeReport",
    "Citation",
    "ConfigError",
    "Correction",
    "CorrectionReport",
    "Engine",
    "EraseReport",
    "Evaluation",
    "GcReport",
    "Hop",
    "IncompleteError",
    "InputError",
    "LorakilnError",
    "QuestionsReport",
    "RefusedError",
    "RollbackReport",
    "Sampling",
    "SearchResult",
    "Source",
    "StoreError",
    "TuningReport",
    "UnavailableError",
    "Usage",
    "VerifyReport",
    "WarmupReport",
    "bake",
    "correct",
    "correct_from",
    "erase",
    "evaluate",
    "gc",
    "list_corrections",
    "questions",
    "remove_correction",
    "rollback",
    "submit",
    "tune_retriever",
    "verify",
    "warmup",
    "watch",
]

_LAZY = {
    **{name: f"pipelines.{name}" for name in ("bake", "warmup", "watch")},
    "tune_retriever": "experiments.tune_retriever",
    **dict.fromkeys(
        ("correct", "correct_from", "list_corrections", "remove_correction"),
        "pipelines.corrections",
    ),
    **{name: f"maintenance.{name}" for name in ("verify", "rollback", "gc", "erase")},
    "submit": "pipelines.submit.job",
    "evaluate": "evaluation.evaluate",
    "questions": "question_log.summary",
    "Engine": "answering.engine",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lorakiln' has no attribute {name!r}")
    return getattr(import_module(f"lorakiln.{_LAZY[name]}"), name)
