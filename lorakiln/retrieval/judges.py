"""Loads the models that say whether two questions ask the same."""

import logging
from collections.abc import Callable, Iterator
from typing import Literal

from lorakiln.models.compute import Runtime
from lorakiln.models.hub import find_model
from lorakiln.schemas.config import Ask, Model
from lorakiln.schemas.errors import ConfigError, UnavailableError

log = logging.getLogger(__name__)

JudgeKind = Literal["entailment", "paraphrase"]
Judge = Callable[[str, str], float]
"""Scores two questions. It must be called on the compute thread."""


def judges(settings: Ask, runtime: Runtime) -> dict[JudgeKind, Judge]:
    """Returns the judges that can be loaded, the quickest first. It warns of the others once."""
    names = (settings.entailment_judge, settings.paraphrase_judge)

    def entailment(name: str) -> tuple[JudgeKind, Judge]:
        from lorakiln.models.entailment import Entailment

        folder = find_model(Model(model=name)).folder
        return "entailment", runtime.compute.run(lambda: Entailment(folder)).both_ways

    def paraphrase(name: str) -> tuple[JudgeKind, Judge]:
        from lorakiln.models.seq2seq_reader import load_seq2seq

        return "paraphrase", load_seq2seq(name, runtime).same_question

    def load() -> Iterator[tuple[JudgeKind, Judge]]:
        for name, judge in zip(names, (entailment, paraphrase), strict=True):
            try:
                yield from [judge(name)] if name else []
            except (ConfigError, UnavailableError) as error:
                log.warning("corrections will miss rewordings, for lack of a judge: %s", error)

    return runtime.models.get("judges", names, lambda: dict(load()))
