"""Says why a plan does what it does, and about how long it will take.

Until a bake has measured its pace, that is guessed: English prose's FLOP over the hardware's rate.
"""

import heapq
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from lorakiln.augmentation.methods import ACCEPTED_SHARE, ANSWERED_SHARE, FIRST_TRIES, method_name
from lorakiln.augmentation.rounds import ByRounds
from lorakiln.corpus.scratch import DiskDict, batches
from lorakiln.corpus.spool import Version
from lorakiln.models.hub import count_weights, is_seq2seq
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.pipelines.planning.workload import Workload
from lorakiln.pipelines.rows import by_document
from lorakiln.schemas.config import Config, PoolSize, Resources
from lorakiln.schemas.keys import UNUSED, Keys
from lorakiln.schemas.records import ManifestRow
from lorakiln.schemas.results import AugmentTokens, DocumentChange, Forecast, Reason, SettingChange
from lorakiln.schemas.settings import every_setting
from lorakiln.schemas.snapshot import Pace, Snapshot
from lorakiln.schemas.work import StageContext, Unit

LISTED_DOCUMENTS = 1000
START_SECONDS = 14.0
SAMPLED_PASSAGES = 200
_UNHASHED = (
    "source.include",
    "source.exclude",
    "source.never_bake",
    "source.metadata_columns",
    "source.pairs",
    "augment.endpoint",
)
_BY_OLD_STATE: dict[str | None, Reason] = {
    "baked": "damaged",
    "unbaked": "unbaked",
    "failed": "retried",
    "shared": "shared",
    None: "settings",
}
# In 1,000 characters of passages.
_PASSAGES, _SENTENCES, _SPANS, _TOKENS = 1.4, 7, 48, 220
_PAIR_TOKENS, _PROMPT_TOKENS = 22, 45
_VARIED, _EXCERPTS_AS_PAIRS, _RECITALS = 6, 3, 3
"""These are counted for each sentence."""
_KEPT_SHARE = 0.6
"""Gives the share of questions that become pairs."""
_LATER_WORK = 1.3
"""Later rounds and checks of recall multiply the training by this."""
_UNFITTED_SHARE = 0.7
"""With `train.fitted`, this share of the training is left."""
_AUTO_SPEEDUP = 2
"""A bake's useful FLOP/s at the precision `auto`, over the CPU's float32 matmul rate."""
_GPU_RATE = 3e13
_ENDPOINT_TOKENS_PER_SECOND = 5000
_UNKNOWN_WEIGHTS = 1e9


def make_forecast(baseline: Baseline, layout: Layout, work: Workload) -> Forecast:
    """Returns the forecast for a bake that isn't up to date."""
    previous, config = baseline.snapshot, layout.context.config
    settings = list(_setting_changes(previous, layout.context)) if previous else []
    retrains = any("train" in change.redoes for change in settings)
    documents = heapq.nsmallest(
        LISTED_DOCUMENTS,
        _document_changes(baseline, layout, work, retrains),
        key=lambda each: (each.reason == "shared", -each.trained, each.document),
    )
    pace, seconds = _pace_that_holds(previous, settings), START_SECONDS
    if work.augment:
        seconds += (pace.augment or augment_pace(config)) * work.characters_to_augment / 1000
    if size := work.characters_to_train / 1000:
        seconds += (pace.train or train_pace(config)) * size
    at_stake = min(previous.baked if previous else 0, work.reused + work.lacking)
    return Forecast(
        up_to_date=False,
        documents=documents,
        settings=settings,
        needs_allow_retrain=(retrains and 2 * work.reused < at_stake)
        or layout.imports.are_most_left_out,
        seconds=round(seconds),
        measured=pace.train is not None and not (work.augment and pace.augment is None),
        tokens=_augment_tokens(layout, work) if work.augment else AugmentTokens(),
    )


def _augment_tokens(layout: Layout, work: Workload) -> AugmentTokens:
    config, size = layout.context.config, work.characters_to_augment / 1000
    rewritten = size * _TOKENS * config.augment.rewrites
    completion = size * _questions(config) * _PAIR_TOKENS
    prompt = size * _questions(config) * _tokens_per_question(config) - completion
    if _method(config) == "rounds":  # a table takes more pairs, so the texts themselves count
        keys = set(heapq.nsmallest(SAMPLED_PASSAGES, work.augment))
        sample = {passage.key: passage for passage in layout.sample(keys)}.values()
        costs = [ByRounds(config.augment).tokens(p) for p in sample if p.kind == "text"]
        prompt, completion = np.sum([(0, 0), *costs], axis=0) * len(work.augment) / len(keys)
    return AugmentTokens(round(prompt + rewritten), round(completion + rewritten))


def _pace_that_holds(previous: Snapshot | None, settings: list[SettingChange]) -> Pace:
    """Returns the measured pace of the stages whose recipe and model are unchanged."""
    if previous is None:
        return Pace()
    changes = (each for each in settings if not each.setting.startswith(("source.", "chunking.")))
    redone = {stage for change in changes for stage in change.redoes}
    pace = previous.pace
    return Pace(
        None if "augment" in redone else pace.augment, None if "train" in redone else pace.train
    )


def _setting_changes(previous: Snapshot, context: StageContext) -> Iterator[SettingChange]:
    old, new = Keys(previous.recipe, previous.fingerprints), context.keys
    trains = ["train"] if old.adapter("") != new.adapter("") else []
    redone = {
        "source": ["augment", "train", "embed"],
        "chunking": ["augment", "train", "embed"],
        "augment": ["augment", "train"] if old.augmentation("") != new.augmentation("") else [],
        "base": trains,
        "train": trains,
        "warmup": trains,
        "embed": ["embed"] if old.embedding("") != new.embedding("") else [],
    }
    if previous.fingerprints.augment == UNUSED:  # it has made nothing that could be redone
        redone["augment"] = []
    before, after = every_setting(previous.recipe), every_setting(context.config.recipe)
    for role in ("base", "augment", "embed", "warmup"):
        names = (f"{role}.model", f"{role}.revision")
        if all(before.get(name) == after.get(name) for name in names):  # a folder's files changed
            before[f"{role}.fingerprint"] = getattr(previous.fingerprints, role)
            after[f"{role}.fingerprint"] = getattr(context.fingerprints, role)
    for name, value in after.items():
        if before[name] != value:
            stages = [] if name in _UNHASHED else redone.get(name.partition(".")[0], [])
            if name == "train.document_passages":
                stages = ["train"] if context.config.train.scope == "document" else []
            yield SettingChange(name, before[name], value, stages)


def _document_changes(
    baseline: Baseline, layout: Layout, work: Workload, retrains: bool
) -> Iterator[DocumentChange]:
    renames, counted = _renames(baseline, layout), DiskDict[None]()
    for number in layout.parts:
        trained, units = _trained(layout.table.part(number), work, counted)
        rows = baseline.documents.part(number % len(baseline.parts)) if baseline.parts else []
        old, versions = dict(by_document(rows)), layout.versions.part(number, layout.part_count)
        renamed = renames.among(versions)
        for id, version in versions.items():
            reason: Reason | None = "renamed" if id in renamed else "added"
            if id in old:
                reason = _reason(layout, work, version, old[id], units.get(id), retrains)
            if reason:
                yield DocumentChange(id, reason, trained[id])
    former = DiskDict[None]()
    former.update((id, None) for id in renames.values())
    yield from (
        DocumentChange(id, "removed", 0) for id in layout.changes.removed if id not in former
    )


def _renames(baseline: Baseline, layout: Layout) -> DiskDict[str]:
    """Maps each new document that has the text of a removed one to that one's id."""
    gone, renames = DiskDict[str](), DiskDict[str]()
    gone.update((hash, id) for id, hash in layout.changes.removed.items())
    for batch in batches(layout.versions.items() if gone else ()):
        hashes = gone.among(version.hash for _, version in batch)
        for id, version in batch:
            if version.hash in hashes and id not in baseline.documents:
                renames.update((id, former) for former in gone.take([version.hash]).values())
    return renames


def _trained(
    rows: list[ManifestRow], work: Workload, counted: DiskDict[None]
) -> tuple[Counter[str], dict[str, Unit]]:
    """Counts by document a part's passages to train that aren't `counted`, each with a unit."""
    units = list(map(work.units.of, rows))
    due, firsts = work.train.having({unit.key for unit in units}), dict[str, tuple[str, Unit]]()
    for row, unit in zip(rows, units, strict=True):
        if unit.key in due:
            firsts.setdefault(unit.key + row.text_key, (row.document, unit))
    new = [firsts[key] for key in counted.add(dict.fromkeys(firsts))]
    return Counter(document for document, _ in new), dict(new)


def _reason(
    layout: Layout,
    work: Workload,
    version: Version,
    old: list[ManifestRow],
    unit: Unit | None,
    retrains: bool,
) -> Reason | None:
    """Says why a stored document is listed, if it is. `unit` is one of its own to train."""
    context, stored, imported = layout.context, layout.imports.stored, layout.imports.keys
    if layout.changes.is_recut(version, old):
        return "reread"
    if version.differs_from(old[0]):
        return "changed"
    if any(stored.get(row.text_key) != imported.get(row.text_key) for row in old):
        return "pairs"
    if unit is None:
        return None
    states: dict[str, str] = {row.adapter_key: row.state for row in old}
    state = states.get(work.adapter_key(unit))
    if (
        state is None
        and not retrains
        and context.healed
        and not context.healed.isdisjoint(unit.passages)
    ):
        state = "failed"
    if state is None and context.config.train.scope != "passage" and not retrains:
        state = next((s for s in states.values() if s != "baked"), "shared")
    return _BY_OLD_STATE[state]


def augment_pace(config: Config) -> float:
    """Returns seconds for 1,000 characters of passages."""
    recipe = config.augment
    tokens = _questions(config) * _tokens_per_question(config) + 2 * _TOKENS * recipe.rewrites
    if recipe.endpoint:
        return tokens / _ENDPOINT_TOKENS_PER_SECOND
    # In a sequence-to-sequence model, a token passes through one half or the other.
    weights = (count_weights(recipe) or _UNKNOWN_WEIGHTS) / (1 if _is_causal(config) else 2)
    rate = _rate(config.resources, config.resources.augment)
    return 2 * weights * tokens / rate


def train_pace(config: Config) -> float:
    """Returns seconds for 1,000 characters of passages."""
    augment, recipe = config.augment, config.train
    most = _PASSAGES * (augment.max_pairs or np.inf) if recipe.data == "pairs" else 0
    kept = 1 if _method(config) == "rounds" else _KEPT_SHARE
    pairs = min(kept * _questions(config), most)
    readings = pairs / _PASSAGES if recipe.method == "paper" else 1 + augment.rewrites
    if recipe.recites:
        pairs, readings = pairs + _SENTENCES * _EXCERPTS_AS_PAIRS, _RECITALS + augment.rewrites
    tokens = recipe.passes * (pairs * _PAIR_TOKENS + readings * _TOKENS)
    tokens *= _LATER_WORK if recipe.max_rounds > 1 else 1
    tokens *= _UNFITTED_SHARE if recipe.fitted else 1
    rate = _rate(config.resources, config.resources.train)
    return 4 * (count_weights(config.base) or _UNKNOWN_WEIGHTS) * tokens / rate


def _is_causal(config: Config) -> bool:
    recipe = config.augment
    return bool(recipe.endpoint) or not is_seq2seq(recipe)


def _method(config: Config) -> str:
    return method_name(config.augment, _is_causal(config))


def _questions(config: Config) -> float:
    recipe = config.augment
    if recipe.passage_pairs and _method(config) == "rounds":
        return _PASSAGES * recipe.passage_pairs
    if _method(config) != "spans":
        return _SENTENCES * recipe.questions
    spans = min(_SPANS, 4 * _PASSAGES * ((recipe.max_pairs or np.inf) + recipe.probes))
    first = min(FIRST_TRIES, recipe.span_questions)
    varied = _SENTENCES * _VARIED if recipe.varied else 0
    return varied + spans * (first + ACCEPTED_SHARE * (recipe.span_questions - first))


def _tokens_per_question(config: Config) -> float:
    """Counts prefilled and decoded tokens alike."""
    if _method(config) in ("list", "rounds"):
        return _PROMPT_TOKENS + _PAIR_TOKENS
    return _PAIR_TOKENS + _PROMPT_TOKENS * (0.25 + ANSWERED_SHARE)


def _rate(resources: Resources, pool: PoolSize) -> float:
    """Guesses a stage's FLOP/s. A cluster is taken to have a GPU for each named actor."""
    has_gpu = shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    if pool.gpus or (pool.gpus is None and (has_gpu or resources.cluster)):
        return _GPU_RATE * (pool.max_actors or resources.actors or pool.min_actors)
    return cpu_rate() * (_AUTO_SPEEDUP if resources.precision == "auto" else 1)


@cache
def cpu_rate() -> float:
    matrix, times = np.ones((1024, 1024), np.float32), []
    for _ in range(5):
        began = time.perf_counter()
        _ = matrix @ matrix
        times.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(times)
