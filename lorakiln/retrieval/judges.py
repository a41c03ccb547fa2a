"""Loads the models that say whether two questions ask the same."""

from collections.abc import Callable
from typing import Literal

from lorakiln.models.ask_models import loader_for
from lorakiln.models.compute import Runtime
from lorakiln.schemas.config import Ask

JudgeKind = Literal["entailment", "paraphrase"]
Judge = Callable[[str, str], float]
"""Scores two questions. It must be called on the compute thread."""


def judges(settings: Ask, runtime: Runtime) -> dict[JudgeKind, Judge]:
    """Returns the judges that can be had at present, the quickest first."""
    found: dict[JudgeKind, Judge] = {}
    if settings.entailment_judge and (
        model := loader_for("entailment_judge", settings, runtime).load()
    ):
        found["entailment"] = model.both_ways
    if settings.paraphrase_judge and (
        model := loader_for("paraphrase_judge", settings, runtime).load()
    ):
        found["paraphrase"] = model.same_question
    return found
