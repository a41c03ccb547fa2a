"""Loads the reader's models, once for all snapshots and threads."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lorakiln.models.compute import ComputeThread, Runtime
from lorakiln.models.hub import find_model
from lorakiln.schemas.config import Ask, Model
from lorakiln.schemas.errors import ConfigError, LorakilnError, UnavailableError
from lorakiln.serving.reading.extractor import Extractor

if TYPE_CHECKING:
    from lorakiln.models.endpoint import Endpoint

log = logging.getLogger(__name__)

DEFAULT_READER = "deepset/tinyroberta-squad2"
"""The mode `reader` uses this in a store that names none."""
ENDPOINT_TIMEOUT, ENDPOINT_RETRIES = 60, 1


@dataclass(frozen=True)
class ReaderModels:
    extractor: Extractor
    endpoint: "Endpoint | None"
    compute: ComputeThread


def load_reader(settings: Ask, runtime: Runtime) -> ReaderModels | LorakilnError:
    """Returns the models, or the reason why they can't be loaded, of which it warns once."""
    names = (settings.reader or DEFAULT_READER, settings.segment_ranker)

    def load() -> ReaderModels | LorakilnError:
        try:
            reader, ranker = (find_model(Model(model=name)).folder for name in names)
            from lorakiln.models.reranker import Reranker
            from lorakiln.models.span_reader import SpanReader

            extractor = runtime.compute.run(lambda: Extractor(SpanReader(reader), Reranker(ranker)))
        except (ConfigError, UnavailableError) as error:
            log.warning("going on without a reader, which makes answers worse: %s", error)
            return error
        return ReaderModels(extractor, _endpoint(settings), runtime.compute)

    return runtime.models.get("reader", (*names, settings.endpoint, settings.endpoint_model), load)


def _endpoint(settings: Ask) -> "Endpoint | None":
    if not (settings.endpoint and settings.endpoint_model):
        return None
    from lorakiln.models.endpoint import Endpoint

    limits = ENDPOINT_TIMEOUT, ENDPOINT_RETRIES
    return Endpoint(settings.endpoint, settings.endpoint_model, "ask.endpoint_model", *limits)
