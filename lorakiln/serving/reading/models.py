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
    from lorakiln.models.seq2seq_reader import Seq2SeqReader

log = logging.getLogger(__name__)

DEFAULT_READER = "deepset/tinyroberta-squad2"
"""The mode `reader` uses this in a store that names none."""
ENDPOINT_TIMEOUT, ENDPOINT_RETRIES = 60, 1


@dataclass(frozen=True)
class ReaderModels:
    extractor: Extractor
    second: "Seq2SeqReader | None"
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
            second = _second_reader(settings.second_reader, runtime)
        except (ConfigError, UnavailableError) as error:
            log.warning("going on without a reader, which makes answers worse: %s", error)
            return error
        return ReaderModels(extractor, second, _endpoint(settings), runtime.compute)

    identity = (*names, settings.second_reader, settings.endpoint, settings.endpoint_model)
    return runtime.models.get("reader", identity, load)


def _second_reader(name: str | None, runtime: Runtime) -> "Seq2SeqReader | None":
    if not name:
        return None
    from lorakiln.models.seq2seq_reader import load_seq2seq

    return load_seq2seq(name, runtime)


def _endpoint(settings: Ask) -> "Endpoint | None":
    if not (settings.endpoint and settings.endpoint_model):
        return None
    from lorakiln.models.endpoint import Endpoint

    limits = ENDPOINT_TIMEOUT, ENDPOINT_RETRIES
    return Endpoint(settings.endpoint, settings.endpoint_model, "ask.endpoint_model", *limits)
