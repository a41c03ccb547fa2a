"""Loads the reader's models, once for all snapshots and threads."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lorakiln.answering.readers.extractor import Extractor
from lorakiln.models.ask_models import loader_for
from lorakiln.models.compute import Runtime
from lorakiln.schemas.config import Ask, AskRole
from lorakiln.schemas.errors import LorakilnError

if TYPE_CHECKING:
    from lorakiln.models.endpoint import Endpoint
    from lorakiln.models.seq2seq_reader import Seq2SeqReader

_NEEDED: tuple[AskRole, ...] = ("reader", "segment_ranker")
ENDPOINT_TIMEOUT, ENDPOINT_RETRIES = 60, 1


@dataclass(frozen=True)
class ReaderModels:
    extractor: Extractor
    second: "Seq2SeqReader | None"
    endpoint: "Endpoint | None"


def load_reader(settings: Ask, runtime: Runtime) -> ReaderModels | LorakilnError:
    """Returns the models, or the reason why they can't be had at present."""
    spans, ranker = (loader_for(role, settings, runtime) for role in _NEEDED)
    for loader in (spans, ranker):
        if loader.load() is None and loader.error:
            return loader.error
    second = settings.second_reader and loader_for("second_reader", settings, runtime).load()
    identity = type(settings.endpoint), settings.endpoint, settings.endpoint_model
    endpoint = runtime.models.get("endpoint", identity, lambda: _endpoint(settings))
    return ReaderModels(
        Extractor(spans.model, ranker.model, runtime.compute), second or None, endpoint
    )


def _endpoint(settings: Ask) -> "Endpoint | None":
    if not (settings.endpoint and settings.endpoint_model):
        return None
    from lorakiln.models.endpoint import Endpoint

    limits = ENDPOINT_TIMEOUT, ENDPOINT_RETRIES
    return Endpoint(settings.endpoint, settings.endpoint_model, "ask.endpoint_model", *limits)
