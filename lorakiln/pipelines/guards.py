"""The reasons for a bake to stop rather than commit."""

import logging
import platform
import shutil

from lorakiln.augmentation.backends.choice import check_backend
from lorakiln.corpus.scan import Corpus
from lorakiln.models.hub import find_exactly
from lorakiln.pipelines.builder import SnapshotBuilder
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.losses import Losses
from lorakiln.pipelines.planning.plan import Plan
from lorakiln.schemas.config import Config
from lorakiln.schemas.errors import ConfigError, InputError, RefusedError
from lorakiln.schemas.results import Forecast
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.schemas.trust import require_named
from lorakiln.schemas.work import StageContext

log = logging.getLogger(__name__)

ALWAYS_TOLERATED = 5
_NAMED = 5


def check_readable(
    corpus: Corpus, options: BakeOptions, previous: Snapshot | None, budget: float
) -> None:
    problems, sources = [problem.message for problem in corpus.problems], options.source_names
    retried = corpus.selection.retried if corpus.selection else ()  # they hold up no other change
    failures = sum(n for file, n in corpus.failures.by_file.items() if file not in retried)
    total = len(corpus.documents) + failures
    if previous and corpus.selection:
        total = max(total, previous.documents)
    elif not corpus.documents and problems:
        raise InputError(f"no document in {sources} can be read; the first problem: {problems[0]}")
    elif not corpus.documents and previous is None:
        raise InputError(f"no documents in {sources}; there is nothing to bake")
    if failures > _tolerated(total, budget):
        raise _past_budget(f"{failures} of {total} documents", problems)


def check_deletions(losses: Losses, options: BakeOptions) -> None:
    """Refuses to drop a source, or most of one, of a table or of the store."""
    if options.allow_mass_delete or not (found := losses.refusable()):
        return
    halves = [loss for loss in found if not loss.left_out]
    named = [f"{loss.removed:,} of the {loss.before:,} documents of {loss.of}" for loss in halves]
    more = f", and as much of {len(named) - _NAMED:,} more" if len(named) > _NAMED else ""
    if any(loss.is_inferred for loss in found):
        more += " (inferred, as the store has no record of these sources)"
    if files := found[-1].left_out:
        named = named or [f"{found[-1].removed:,} of the store's {found[-1].before:,} documents"]
        more += f"; it leaves out a source that had {', '.join(files[:_NAMED])}"
        more += f" and {len(files) - _NAMED:,} more files" if len(files) > _NAMED else ""
    raise RefusedError(
        f"baking {options.source_names} would remove {', and '.join(named[:_NAMED])}{more}; check "
        "the sources, and if that is meant, pass --allow-mass-delete"
    )


def check_retraining(forecast: Forecast, options: BakeOptions) -> None:
    if forecast.needs_allow_retrain and not options.allow_retrain:
        names = ", ".join(
            change.setting for change in forecast.settings if "train" in change.redoes
        )
        raise RefusedError(
            f"changing {names} would retrain most or all of the store; --dry-run shows the cost, "
            "and if that is meant, pass --allow-retrain"
        )


def check_models(context: StageContext, plan: Plan) -> None:
    """Finds out now, before anything is spent, whether the workers can get their models."""
    config = context.config
    if plan.augment:
        require_named(config.augment.endpoint)
    if config.resources.cluster:  # its workers have caches, routes and keys of their own
        return
    if plan.train:
        find_exactly(config.base, context.fingerprints.base, "base model", context.stamps)
        # The workers warn too, but nobody sees their logs.
        has_kernels = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        if has_kernels and not shutil.which("gcc"):
            log.warning("gcc is missing: with it, a bake on this CPU is about twice as fast")
    if plan.augment:
        check_backend(context)


def check_failures(builder: SnapshotBuilder) -> None:
    budget = builder.context.config.resources.failure_budget
    if builder.failed > _tolerated(len(builder.plan.passages_to_train), budget):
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
    return None


def _tolerated(total: int, budget: float) -> float:
    return max(ALWAYS_TOLERATED, budget * total) if budget else 0


def _too_many_failed(builder: SnapshotBuilder) -> RefusedError:
    share = f"{builder.failed} of {len(builder.plan.passages_to_train)} passages"
    return _past_budget(share, builder.failures())


def _past_budget(share: str, messages: list[str]) -> RefusedError:
    return RefusedError(
        f"{share} failed, which is past resources.failure_budget, so the result was not "
        f"committed; the first: {messages[0]}"
    )
