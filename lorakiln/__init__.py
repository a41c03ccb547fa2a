"""Bake a corpus into one LoRA adapter per passage, and answer questions from the weights.

What this module exports is the public Python interface. Nothing else is.
"""

# `X as X` exports X to type checkers. The import sorter would give each a statement of its own.
# ruff: noqa: I001
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from lorakiln.schemas.asking import Sampling as Sampling
from lorakiln.schemas.errors import (
    ConfigError as ConfigError,
    IncompleteError as IncompleteError,
    InputError as InputError,
    LorakilnError as LorakilnError,
    RefusedError as RefusedError,
    StoreError as StoreError,
    UnavailableError as UnavailableError,
)
from lorakiln.schemas.questions import QuestionsReport as QuestionsReport
from lorakiln.schemas.results import (
    Answer as Answer,
    BakeReport as BakeReport,
    Citation as Citation,
    Correction as Correction,
    CorrectionReport as CorrectionReport,
    EraseReport as EraseReport,
    GcReport as GcReport,
    Hop as Hop,
    RetrofitReport as RetrofitReport,
    RollbackReport as RollbackReport,
    SearchResult as SearchResult,
    Source as Source,
    TuningReport as TuningReport,
    Usage as Usage,
    VerifyReport as VerifyReport,
    WarmupReport as WarmupReport,
)
from lorakiln.schemas.scores import Evaluation as Evaluation

if TYPE_CHECKING:
    from lorakiln.answering.engine import Engine as Engine
    from lorakiln.evaluation.evaluate import evaluate as evaluate
    from lorakiln.experiments.retro.retrofit import retrofit as retrofit
    from lorakiln.experiments.tune_retriever import tune_retriever as tune_retriever
    from lorakiln.maintenance.erase import erase as erase
    from lorakiln.maintenance.gc import gc as gc
    from lorakiln.maintenance.rollback import rollback as rollback
    from lorakiln.maintenance.verify import verify as verify
    from lorakiln.pipelines.bake import bake as bake
    from lorakiln.pipelines.corrections import (
        correct as correct,
        correct_from as correct_from,
        list_corrections as list_corrections,
        remove_correction as remove_correction,
    )
    from lorakiln.pipelines.submit.job import submit as submit
    from lorakiln.pipelines.warmup import warmup as warmup
    from lorakiln.pipelines.watch import watch as watch
    from lorakiln.question_log.summary import questions as questions
else:  # each is imported at its first use, since most of them need torch or pyarrow
    _MODULES = {
        **{name: f"pipelines.{name}" for name in ("bake", "warmup", "watch")},
        **{name: f"maintenance.{name}" for name in ("verify", "rollback", "gc", "erase")},
        **dict.fromkeys(
            ("correct", "correct_from", "list_corrections", "remove_correction"),
            "pipelines.corrections",
        ),
        "submit": "pipelines.submit.job",
        "retrofit": "experiments.retro.retrofit",
        "tune_retriever": "experiments.tune_retriever",
        "evaluate": "evaluation.evaluate",
        "questions": "question_log.summary",
        "Engine": "answering.engine",
    }
    __all__ = list(_MODULES) + [
        name for name, value in globals().items() if "lorakiln" in getattr(value, "__module__", "")
    ]

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'lorakiln' has no attribute {name!r}")
        return getattr(import_module(f"lorakiln.{_MODULES[name]}"), name)


try:
    __version__ = version("lorakiln")
except PackageNotFoundError:  # run from a clone, as the GPU check is
    __version__ = "0+unknown"
