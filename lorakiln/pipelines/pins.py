"""Fixes which models a bake means, before it writes anything."""

from typing import TypeVar

from lorakiln.models.architectures import feed_forward_projections
from lorakiln.models.hub import find_model, model_type
from lorakiln.schemas.config import Augment, Config, Model
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.keys import Fingerprints, digest
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.schemas.work import Setup
from lorakiln.store.store import Store

AnyModel = TypeVar("AnyModel", bound=Model)


def pin_models(store: Store, config: Config, previous: Snapshot | None) -> Setup:
    base, base_print = pin("base", config.base, previous)
    warmup = store.warmups.latest() if config.train.warmup else None
    if warmup and warmup.base != base_print:
        raise ConfigError(
            f"the warm-up in {store.uri} is for another base model than {base.model}; run "
            "`lorakiln warmup` with this one, or bake with --set train.warmup=false"
        )
    augment, augment_print = pin("augment", config.augment, previous)
    embed, embed_print = pin("embed", config.embed, previous)
    pinned = config.model_copy(update={"base": base, "augment": augment, "embed": embed})
    prints = Fingerprints(base_print, augment_print, embed_print, warmup.key if warmup else None)
    return Setup(store.uri, pinned, prints, warmup)


def pin(role: str, model: AnyModel, previous: Snapshot | None) -> tuple[AnyModel, str]:
    if _is_served(model):
        return model, digest("endpoint", model.model, model.revision)
    if previous:
        known: Model = getattr(previous.recipe, role)
        # A commit never changes, so it needs neither hub nor cache. A folder has none, and may.
        same = known.model == model.model and model.revision in (None, known.revision)
        if same and known.revision and not _is_served(known):
            pinned = model.model_copy(update={"revision": known.revision})
            return pinned, getattr(previous.fingerprints, role)
    try:
        if role == "base":
            feed_forward_projections(model_type(model), model.model)
        files = find_model(model)
        return model.model_copy(update=files.pinned.model_dump()), files.fingerprint()
    except ConfigError as error:
        raise ConfigError(f"{role}.model: {error}") from error


def _is_served(model: Model) -> bool:
    return isinstance(model, Augment) and model.endpoint is not None
