"""The reasons for a bake to stop rather than commit."""

from lorakiln.corpus.scan import Corpus
from lorakiln.schemas.config import Config
from lorakiln.schemas.errors import ConfigError, InputError, RefusedError
from lorakiln.schemas.results import DocumentCounts
from lorakiln.schemas.snapshot import Snapshot

ALWAYS_TOLERATED = 5


def check_readable(corpus: Corpus, sources: str, previous: Snapshot | None, budget: float) -> None:
    problems = [problem.message for problem in corpus.problems]
    if not corpus.documents and problems:
        raise InputError(f"no document in {sources} can be read; the first problem: {problems[0]}")
    if not corpus.documents and previous is None:
        raise InputError(f"no documents in {sources}; there is nothing to bake")
    total = len(corpus.documents) + corpus.failures
    _check_budget("documents", corpus.failures, total, budget, problems)


def check_deletions(counts: DocumentCounts, previous: Snapshot | None, sources: str) -> None:
    """A missing mount or a mistyped prefix looks just like a deletion. A rename does not."""
    before = previous.documents if previous else 0
    after = before - counts.removed + counts.added
    if 2 * after < before:
        raise RefusedError(
            f"{sources} has {after or 'no'} documents, where the store has {before}; "
            "if that is meant, pass --allow-mass-delete"
        )


def check_endpoint(config: Config) -> None:
    # A cluster's workers may have a route or a key that its driver lacks.
    if config.augment.endpoint and not config.resources.cluster:
        from lorakiln.models.endpoint_writer import EndpointWriter  # slow to import

        EndpointWriter(config.augment, config.resources).check()


def check_baked(errors: list[str], attempted: int, any_baked: bool, budget: float) -> None:
    _check_budget("passages", len(errors), attempted, budget if any_baked else 0, errors)


def check_gate(gate: float | None, config: Config) -> None:
    if gate is not None and not 0 <= gate <= 1:
        raise ConfigError(f"the gate is a share between 0 and 1, not {gate}")
    if gate and not config.augment.probes:
        raise ConfigError("a gate needs probes, but augment.probes is 0")


def check_probes(gate: float, recall: float | None) -> None:
    if recall is None or recall < gate:
        found = "no adapter has a probe" if recall is None else f"adapters answer {recall:.1%}"
        raise RefusedError(
            f"the gate asks for {gate:.1%} of the probes, and {found}, so nothing was committed; "
            "the finished work is kept"
        )


def _check_budget(what: str, failed: int, total: int, budget: float, messages: list[str]) -> None:
    if failed > (max(ALWAYS_TOLERATED, budget * total) if budget else 0):
        raise RefusedError(
            f"{failed} of {total} {what} failed, which is past resources.failure_budget, so "
            f"nothing was committed; the first: {messages[0]}"
        )
