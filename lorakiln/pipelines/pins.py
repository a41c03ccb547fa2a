"""Fixes which models a bake means, before it writes anything."""

import logging
from dataclasses import replace
from typing import TypeVar, get_args

from lorakiln.models.embedder_prompts import prompts_of
from lorakiln.models.hub import commit_of, find_model, require_causal, stamp
from lorakiln.models.templates import base_fingerprint
from lorakiln.schemas.config import Ask, AskRole, Augment, Config, Embed, Model
from lorakiln.schemas.errors import ConfigError, UnavailableError
from lorakiln.schemas.keys import UNUSED, Fingerprints, digest
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.schemas.work import StageContext
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

AnyModel = TypeVar("AnyModel", bound=Model)


def pin_models(
    store: Store, config: Config, previous: Snapshot | None, importing: bool = False
) -> StageContext:
    """Pins the models. In a store of imported pairs, the augmenter is left to `with_augmenter`."""
    base, base_print, base_stamps = pin("base", config.base, previous)
    warmup = store.warmups.latest() if config.train.warmup else None
    if warmup and warmup.base != base_print:
        raise ConfigError(
            f"the warm-up in {store.uri} is for another base model than {base.model}; run "
            "`lorakiln warmup` with this one, or bake with --set train.warmup=false"
        )
    embed, embed_print, embed_stamps = pin("embed", config.embed, previous)
    embed = _with_defaults(embed, embed_print, previous)
    ask = _pin_ask(config.ask, previous.recipe.ask if previous else Ask())
    models = {"base": base, "embed": embed, "ask": ask}
    pinned = config.model_copy(update=models)
    prints = Fingerprints(base_print, UNUSED, embed_print, warmup.key if warmup else None)
    context = StageContext(store.uri, pinned, prints, warmup, base_stamps | embed_stamps)
    is_unused = previous.fingerprints.augment == UNUSED if previous else importing
    if is_unused and config.train.teacher != "augmenter":
        return context
    return with_augmenter(context, previous)


def with_augmenter(context: StageContext, previous: Snapshot | None) -> StageContext:
    """Returns the context with its augmenter pinned, if it isn't yet."""
    if context.fingerprints.augment != UNUSED:
        return context
    known = previous if previous and previous.fingerprints.augment != UNUSED else None
    model, fingerprint, stamps = pin("augment", context.config.augment, known)
    return replace(
        context,
        config=context.config.model_copy(update={"augment": model}),
        fingerprints=replace(context.fingerprints, augment=fingerprint),
        stamps=context.stamps | stamps,
    )


def pin(
    role: str, model: AnyModel, previous: Snapshot | None
) -> tuple[AnyModel, str, frozenset[str]]:
    """Returns the pinned model, its fingerprint, and a stamp if its files were hashed for that."""
    if _is_served(model):
        return model, digest("endpoint", model.model, model.revision), frozenset()
    if previous:
        known: Model = getattr(previous.recipe, role)
        # A commit never changes, so it needs neither hub nor cache. A folder has none, and may.
        same = known.model == model.model and model.revision in (None, known.revision)
        if same and known.revision and not _is_served(known):
            pinned = model.model_copy(update={"revision": known.revision})
            return pinned, getattr(previous.fingerprints, role), frozenset()
    try:
        if role == "base":
            require_causal(model)
        files = find_model(model)
        identity = files.identity()  # first, so that a change during the hashing voids the stamp
        fingerprint = files.fingerprint()
        if role == "base":
            remembered = previous.fingerprints.base if previous else None
            fingerprint = base_fingerprint(fingerprint, files.folder, remembered)
        pinned = model.model_copy(update=files.pinned.model_dump())
        return pinned, fingerprint, frozenset({stamp(identity, fingerprint)})
    except ConfigError as error:
        raise ConfigError(f"{role}.model: {error}") from error


def _with_defaults(embed: Embed, fingerprint: str, previous: Snapshot | None) -> Embed:
    """Fills in the settings that weren't given. An embedder that stays keeps its vectors valid."""
    if previous and previous.fingerprints.embed == fingerprint:
        defaults = previous.recipe.embed.model_dump()
    else:
        query, passage = prompts_of(embed.model, find_model(embed).folder)
        defaults = {"query_prompt": query, "passage_prompt": passage, "windows": True}
    return Embed(**defaults | embed.model_dump(exclude_unset=True))


def _pin_ask(ask: Ask, known: Ask) -> Ask:
    """Pins the models that questions use. A bake runs none of them, so it needn't find them."""
    revisions = {}
    for role in (role for role in get_args(AskRole) if getattr(ask, role)):
        model, key = ask.model(role), f"{role}_revision"
        earlier = getattr(known, key) if getattr(known, role) == model.model else None
        if earlier and not (model.revision and key in ask.model_fields_set):
            model = Model(model=model.model, revision=earlier)
        try:
            revisions[key] = commit_of(model)
        except (ConfigError, UnavailableError) as error:
            log.warning("ask.%s stays as it is, until a bake finds the model: %s", key, error)
            revisions[key] = earlier or model.revision
    return ask.model_copy(update=revisions)


def _is_served(model: Model) -> bool:
    return isinstance(model, Augment) and model.endpoint is not None
