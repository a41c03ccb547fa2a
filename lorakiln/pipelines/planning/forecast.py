"""Says why a plan does what it does, and about how long it will take.

Until a bake has measured its pace, that is guessed: English prose's FLOP over the hardware's rate.
"""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from statistics import fmean

import numpy as np

from lorakiln.augmentation.methods import ACCEPTED_SHARE, ANSWERED_SHARE, FIRST_TRIES, method_name
from lorakiln.models.hub import count_weights, is_seq2seq
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.plan import Plan
from lorakiln.schemas.config import Config, PoolSize, Resources
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.results import DocumentChange, Forecast, Reason, SettingChange
from lorakiln.schemas.settings import every_setting
from lorakiln.schemas.snapshot import Pace, Snapshot
from lorakiln.schemas.work import StageContext

LISTED_DOCUMENTS = 1000
START_SECONDS = 14.0
_USUAL_CHARACTERS = 700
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
"""For each sentence."""
_KEPT_SHARE = 0.6
"""Of questions, those that become pairs."""
_LATER_WORK = 1.3
"""Later rounds, and checks of recall."""
_AUTO_SPEEDUP = 2
"""A bake's useful FLOP/s at the precision `auto`, over the CPU's float32 matmul rate."""
_GPU_RATE = 3e13
_ENDPOINT_TOKENS_PER_SECOND = 5000
_UNKNOWN_WEIGHTS = 1e9


def forecast(baseline: Baseline, plan: Plan, context: StageContext, up_to_date: bool) -> Forecast:
    previous = baseline.snapshot
    settings = list(_setting_changes(previous, context)) if previous else []
    retrains = any("train" in change.redoes for change in settings)
    documents = list(_document_changes(baseline, plan, context, retrains))
    documents.sort(key=lambda each: (each.reason == "shared", -each.trained, each.document))
    pace, seconds = _pace_that_holds(previous, settings), 0.0
    if plan.augment:
        seconds += (pace.augment or augment_pace(context.config)) * kilocharacters(
            plan, plan.augment
        )
    if plan.train:
        seconds += (pace.train or train_pace(context.config)) * kilocharacters(
            plan, plan.passages_to_train
        )
    at_stake = min(previous.baked if previous else 0, plan.reused + plan.lacking)
    return Forecast(
        up_to_date=up_to_date,
        documents=documents[:LISTED_DOCUMENTS],
        settings=settings,
        needs_allow_retrain=retrains and 2 * plan.reused < at_stake,
        seconds=0 if up_to_date else round(START_SECONDS + seconds),
        measured=pace.train is not None and not (plan.augment and pace.augment is None),
    )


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


def kilocharacters(plan: Plan, text_keys: Iterable[str]) -> float:
    """Sums the passages' lengths, in thousands. One that wasn't read counts as average."""
    known = plan.layout.characters
    usual = fmean(known.values()) if known else _USUAL_CHARACTERS
    return sum(known.get(key, usual) for key in text_keys) / 1000


def _setting_changes(previous: Snapshot, context: StageContext) -> Iterator[SettingChange]:
    old, new = Keys(previous.recipe, previous.fingerprints), context.keys
    augments = old.augmentation("") != new.augmentation("")
    trains = ["train"] * (old.adapter("") != new.adapter(""))
    redone = {
        "source": ["augment", "train", "embed"],
        "chunking": ["augment", "train", "embed"],
        "augment": ["augment", "train"] * augments,
        "base": trains,
        "train": trains,
        "warmup": trains,
        "embed": ["embed"] * (old.embedding("") != new.embedding("")),
    }
    recipes = (previous.recipe, context.config.recipe)
    before, after = map(every_setting, recipes)
    for role in ("base", "augment", "embed", "warmup"):
        names = (f"{role}.model", f"{role}.revision")
        if all(before.get(name) == after.get(name) for name in names):  # a folder's files changed
            before[f"{role}.fingerprint"] = getattr(previous.fingerprints, role)
            after[f"{role}.fingerprint"] = getattr(context.fingerprints, role)
    for name, value in after.items():
        if before[name] != value:
            stages = [] if name in _UNHASHED else redone.get(name.partition(".")[0], [])
            if name == "train.document_passages":
                stages = ["train"] * (context.config.train.scope == "document")
            yield SettingChange(name, before[name], value, stages)


def _document_changes(
    baseline: Baseline, plan: Plan, context: StageContext, retrains: bool
) -> Iterator[DocumentChange]:
    old, versions = baseline.documents, plan.layout.versions
    uncounted = {(unit.key, key) for unit in plan.train for key in unit.passages}
    trained, keys = Counter[str](), context.keys
    new_units = {}
    for row in (row for rows in plan.layout.parts.values() for row in rows):
        if (passage := (plan.units.of(row).key, row.text_key)) in uncounted:
            uncounted.remove(passage)
            trained[row.document] += 1
            new_units[row.document] = plan.units.of(row)
    gone = {old[document][0].document_hash: document for document in old.keys() - versions.keys()}
    renamed = set()
    for document, version in versions.items():
        reason: Reason
        if document not in old:
            reason = "renamed" if version.hash in gone else "added"
            renamed.add(gone.pop(version.hash, None))
        elif document in plan.layout.reread:
            reason = "reread"
        elif version.differs_from(old[document][0]):
            reason = "changed"
        elif document not in trained:
            continue
        else:
            states: dict[str, str] = {row.adapter_key: row.state for row in old[document]}
            unit = new_units[document]
            state = states.get(keys.adapter(unit.key, unit.passages))
            if state is None and not retrains and not context.healed.isdisjoint(unit.passages):
                state = "failed"
            if state is None and context.config.train.scope != "passage" and not retrains:
                state = next((s for s in states.values() if s != "baked"), "shared")
            reason = _BY_OLD_STATE[state]
        yield DocumentChange(document, reason, trained[document])
    for document in old.keys() - versions.keys() - renamed:
        yield DocumentChange(document, "removed", 0)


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
    pairs = min(_KEPT_SHARE * _questions(config), _PASSAGES * (augment.max_pairs or np.inf))
    pairs *= recipe.data == "pairs"
    readings = pairs / _PASSAGES if recipe.method == "paper" else 1 + augment.rewrites
    if recipe.recites:
        pairs, readings = pairs + _SENTENCES * _EXCERPTS_AS_PAIRS, _RECITALS + augment.rewrites
    tokens = recipe.passes * (pairs * _PAIR_TOKENS + readings * _TOKENS)
    tokens *= _LATER_WORK if recipe.max_rounds > 1 else 1
    rate = _rate(config.resources, config.resources.train)
    return 4 * (count_weights(config.base) or _UNKNOWN_WEIGHTS) * tokens / rate


def _is_causal(config: Config) -> bool:
    recipe = config.augment
    return bool(recipe.endpoint) or not is_seq2seq(recipe)


def _questions(config: Config) -> float:
    recipe = config.augment
    if method_name(recipe, _is_causal(config)) != "spans":
        return _SENTENCES * recipe.questions
    spans = min(_SPANS, 4 * _PASSAGES * ((recipe.max_pairs or np.inf) + recipe.probes))
    first = min(FIRST_TRIES, recipe.span_questions)
    varied = recipe.varied * _SENTENCES * _VARIED
    return varied + spans * (first + ACCEPTED_SHARE * (recipe.span_questions - first))


def _tokens_per_question(config: Config) -> float:
    """Counts prefilled and decoded tokens alike."""
    if method_name(config.augment, _is_causal(config)) == "list":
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
