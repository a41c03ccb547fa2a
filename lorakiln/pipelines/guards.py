"""Stops a bake that must not go on, or must not commit."""

import heapq
import logging
import platform
import shutil
from contextlib import suppress

from lorakiln.augmentation.backends.choice import check_backend
from lorakiln.augmentation.languages import foreign_documents
from lorakiln.corpus.scan import Corpus
from lorakiln.models.hub import find_exactly
from lorakiln.pipelines.alignment import alignment
from lorakiln.pipelines.builder import SnapshotBuilder
from lorakiln.pipelines.options import BakeOptions
from lorakiln.schemas.config import Config
from lorakiln.schemas.errors import ConfigError, DamagedError, InputError, RefusedError
from lorakiln.schemas.records import Augmentation
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.schemas.trust import require_named
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

LANGUAGE_SAMPLE = 1000  # passages
ALWAYS_TOLERATED = 5
MIN_ALIGNMENT = 0.15
"""A gate asks this much of the pairs, or its own share if that is less."""
ALIGNED_PASSAGES = 200
"""The pairs of so many passages are checked."""


def check_readable(
    corpus: Corpus, options: BakeOptions, previous: Snapshot | None, budget: float
) -> None:
    problems, sources = [problem.message for problem in corpus.problems], options.source_names
    retried = corpus.selection.retried if corpus.selection else ()  # they hold up no other change
    failures = sum(n for file, n in corpus.failures.by_file.items() if file not in retried)
    readable = len(corpus.documents) + corpus.unread
    total = readable + failures
    if previous and corpus.selection:
        total = max(total, previous.documents)
    elif not readable and problems:
        raise InputError(f"no document in {sources} can be read; the first problem: {problems[0]}")
    elif not readable and previous is None:
        raise InputError(f"no documents in {sources}; there is nothing to bake")
    if failures > _tolerated(total, budget):
        raise _past_budget(f"{failures} of {total} documents", problems)


def check_retraining(builder: SnapshotBuilder, options: BakeOptions) -> None:
    forecast, imports = builder.forecast, builder.plan.layout.imports
    if forecast.needs_allow_retrain and not options.allow_retrain:
        if imports.are_most_left_out:
            raise RefusedError(
                f"{options.augmentations} has no rows for most of the passages that have imported "
                "pairs, which would go back to the augmenter's; edit the whole of what `lorakiln "
                "pairs` prints, or if that is meant, pass --allow-retrain"
            )
        names = ", ".join(
            change.setting for change in forecast.settings if "train" in change.redoes
        )
        raise RefusedError(
            f"changing {names} would retrain most or all of the store; --dry-run shows the cost, "
            "and if that is meant, pass --allow-retrain"
        )


def check_models(builder: SnapshotBuilder) -> None:
    """Finds out now, before anything is spent, whether the workers can get their models."""
    context, config, work = builder.context, builder.context.config, builder.plan.work
    if work.augment:
        require_named(config.augment.endpoint)
    if config.resources.cluster:  # its workers have caches, routes and keys of their own
        return
    if work.train:
        find_exactly(config.base, context.fingerprints.base, "base model", context.stamps)
        # The workers warn too, but nobody sees their logs.
        has_kernels = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        if has_kernels and not shutil.which("gcc"):
            log.warning("gcc is missing: with it, a bake on this CPU is about twice as fast")
    if work.augment:
        check_backend(context)


def warn_of_languages(builder: SnapshotBuilder) -> None:
    """Warns if a sample of the passages to augment has some that the prompts don't suit."""
    if not (keys := set(heapq.nsmallest(LANGUAGE_SAMPLE, builder.plan.work.augment))):
        return
    sample = builder.plan.layout.sample(keys)
    if foreign := foreign_documents(sample, builder.context.config.augment.prompts):
        log.warning(
            "the augmenter is asked in English, and may write English questions about documents "
            "in other languages, such as %s; set a multilingual augment.model and augment.prompts "
            "in their language, or leave them to be read as text with --never-bake",
            ", ".join(f"{id} ({language})" for id, language in sorted(foreign.items())[:3]),
        )


def check_failures(builder: SnapshotBuilder) -> None:
    budget = builder.context.config.resources.failure_budget
    if builder.failed > _tolerated(builder.plan.work.passages_to_train, budget):
        raise _too_many_failed(builder)


def check_gate(gate: float | None, config: Config) -> None:
    if gate and not config.augment.probes:
        raise ConfigError("a gate needs probes, but augment.probes is 0")


def check_committable(builder: SnapshotBuilder, gate: float | None) -> None:
    if error := refusal(builder, gate):
        raise error


def refusal(builder: SnapshotBuilder, gate: float | None) -> RefusedError | None:
    """Returns the reason why the snapshot must not be committed as it stands, if there is one."""
    if not (builder.failed or gate):
        return None
    figures = builder.totals()
    if builder.failed and not figures["baked"]:
        return _too_many_failed(builder)
    recall = figures["probe_recall"]
    if gate and (recall is None or recall < gate):
        found = "no adapter has a probe" if recall is None else f"adapters answer {recall:.1%}"
        return RefusedError(
            f"the gate asks for {gate:.1%} of the probes, and {found}, so the result was not "
            "committed; the finished work is kept"
        )
    return _nonsense(builder, min(gate, MIN_ALIGNMENT)) if gate else None


def _nonsense(builder: SnapshotBuilder, least: float) -> RefusedError | None:
    """Refuses pairs that their passages don't bear out, however well the adapters learned them."""
    store = Store(builder.context.store)

    def read(key: str) -> Augmentation | None:
        with suppress(DamagedError):  # its adapter is served all the same
            return store.augmentations.read(key)
        return None

    keys: list[str] = []
    for rows in builder.manifests():  # keys are hashes, so the smallest are a fair sample
        more = (row.augmentation_key for row in rows if row.adapter)
        keys = heapq.nsmallest(ALIGNED_PASSAGES, {*keys, *more})
    sample = in_parallel(read, keys)
    texts = [each for each in sample if each and each.kind == "text" and each.pairs]
    if not texts or (found := alignment(texts)) >= least:
        return None
    return RefusedError(
        f"the gate asks that passages bear out their pairs, which score {found:.0%} where "
        f"{least:.0%} is needed: the answers aren't in the passages, or aren't where the questions "
        "point; the result was not committed, so mend the augmenter or the file of --augmentations"
    )


def _tolerated(total: int, budget: float) -> float:
    return max(ALWAYS_TOLERATED, budget * total) if budget else 0


def _too_many_failed(builder: SnapshotBuilder) -> RefusedError:
    share = f"{builder.failed} of {builder.plan.work.passages_to_train} passages"
    return _past_budget(share, builder.failures())


def _past_budget(share: str, messages: list[str]) -> RefusedError:
    return RefusedError(
        f"{share} failed, which is past resources.failure_budget, so the result was not "
        f"committed; the first: {messages[0]}"
    )
