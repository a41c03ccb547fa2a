"""The reasons for a bake to stop rather than commit."""

from lorakiln.corpus.scan import Corpus
from lorakiln.pipelines.draft import Draft
from lorakiln.pipelines.layout import Layout
from lorakiln.pipelines.order import Order
from lorakiln.schemas.config import Config
from lorakiln.schemas.errors import ConfigError, InputError, RefusedError
from lorakiln.schemas.results import Forecast
from lorakiln.schemas.snapshot import Snapshot

ALWAYS_TOLERATED = 5


def check_readable(corpus: Corpus, order: Order, previous: Snapshot | None, budget: float) -> None:
    problems, sources = [problem.message for problem in corpus.problems], order.source_names
    total = len(corpus.documents) + corpus.failures
    if previous and corpus.selection:
        total = max(total, previous.documents)
    elif not corpus.documents and problems:
        raise InputError(f"no document in {sources} can be read; the first problem: {problems[0]}")
    elif not corpus.documents and previous is None:
        raise InputError(f"no documents in {sources}; there is nothing to bake")
    if corpus.failures > _tolerated(total, budget):
        raise _past_budget(f"{corpus.failures} of {total} documents", problems)


def check_deletions(layout: Layout, order: Order, previous: Snapshot | None) -> None:
    """A missing mount or a mistyped prefix looks just like a deletion. A rename does not."""
    before = previous.documents if previous else 0
    after = len(layout.versions) + layout.elsewhere.documents
    if 2 * after < before and not order.allow_mass_delete:
        raise RefusedError(
            f"{order.source_names} has {after or 'no'} documents, where the store has {before}; "
            "if that is meant, pass --allow-mass-delete"
        )


def check_retraining(forecast: Forecast, order: Order) -> None:
    if forecast.needs_allow_retrain and not order.allow_retrain:
        names = ", ".join(
            change.setting for change in forecast.settings if "train" in change.redoes
        )
        raise RefusedError(
            f"changing {names} would retrain most or all of the store; --dry-run shows the cost, "
            "and if that is meant, pass --allow-retrain"
        )


def check_failures(draft: Draft, budget: float) -> None:
    attempted = len(draft.plan.train)
    if draft.failed > _tolerated(attempted, budget):
        raise _past_budget(f"{draft.failed} of {attempted} passages", draft.failures())


def check_gate(gate: float | None, config: Config) -> None:
    if gate and not config.augment.probes:
        raise ConfigError("a gate needs probes, but augment.probes is 0")


def objection(draft: Draft, gate: float | None) -> RefusedError | None:
    """Why the draft mustn't be published as it stands."""
    if not (draft.failed or gate):
        return None
    figures = draft.totals()
    if draft.failed and not figures["baked"]:
        return _past_budget(f"{draft.failed} of {len(draft.plan.train)} passages", draft.failures())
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


def _past_budget(share: str, messages: list[str]) -> RefusedError:
    return RefusedError(
        f"{share} failed, which is past resources.failure_budget, so the result was not "
        f"committed; the first: {messages[0]}"
    )
