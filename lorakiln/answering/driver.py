"""Runs the steps that modes yield. Like steps of different questions share a batch."""

import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from itertools import compress, islice
from operator import not_
from typing import TYPE_CHECKING, Any, NamedTuple

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.readers.base import Reader
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.request import GenerationRequest, GenerationResult, UndecodedError
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.errors import DamagedError, LorakilnError
from lorakiln.schemas.records import File

if TYPE_CHECKING:
    from lorakiln.generation.generator import Adapters
    from lorakiln.generation.remote import RemoteGenerator

log = logging.getLogger(__name__)

ADAPTER_TIMEOUT = 5
"""Seconds that a question waits at a `Load`."""


class Retrieve(NamedTuple):
    """Asks for the query with its hits."""

    query: Query


class Load(NamedTuple):
    """Fetches adapters that the mode can do without, and asks for those that didn't load."""

    files: Sequence[File]


class Generate(NamedTuple):
    """Asks for the base model's reply to each request."""

    requests: Sequence[GenerationRequest]
    max_tokens: int
    sampling: Sampling | None = None
    streams: bool = False
    """Whether the reply is the answer, so that the caller may see it grow."""


class Read(NamedTuple):
    """Asks for the reader's `Candidate`."""

    reader: Reader
    query: Query


Action = Retrieve | Load | Generate | Read
Steps = Generator[Action, Any, Candidate]
"""A mode at work on one question. It yields actions, is sent their results, and returns."""


class Driver:
    def __init__(
        self,
        view: SnapshotView,
        on_text: Callable[[str], None],
        remote: "RemoteGenerator | None" = None,
    ) -> None:
        """Has `remote` decode all that it can."""
        self._view, self._on_text, self._remote = view, on_text, remote
        self._loaded: Adapters = {}
        self._untried: set[File] = set()
        """The adapters of `Load`s that `remote` isn't known to lack."""
        self._lacking: set[File] = set()

    def do_without(self, error: UndecodedError) -> bool:
        """Has `Load` report the failed adapters. Returns whether a new run would differ for it."""
        newly = error.files & self._untried
        if self._remote and not self._remote.client.problem:  # an outage is logged once
            if self._view.is_outdated():  # vLLM has only the latest snapshot's adapters
                number = self._view.snapshot.number
                raise DamagedError(f"snapshot {number} isn't the latest, and {error}") from error
            if newly:
                log.warning("used a text in place of its adapter, since %s", error)
        self._lacking |= newly
        self._untried -= newly
        return bool(newly)

    def run(self, questions: Sequence[Steps]) -> list[Candidate]:
        """Returns each question's candidate, with the prompt tokens of all its attempts."""
        done: dict[int, Candidate] = {}
        spent = [0] * len(questions)
        results: dict[int, Any] = dict.fromkeys(range(len(questions)))
        while results:
            batches: dict[object, dict[int, Action]] = defaultdict(dict)
            for n, result in results.items():
                spent[n] += _prompt_tokens(result)
                try:
                    action = questions[n].send(result)
                except StopIteration as end:
                    usage = replace(end.value.usage, prompt_tokens=spent[n])
                    done[n] = replace(end.value, usage=usage)
                else:
                    batches[_batch_key(action)][n] = action
            results = {}
            for batch in batches.values():
                results.update(zip(batch, self._perform([*batch.values()]), strict=True))
        return [done[n] for n in range(len(questions))]

    def _perform(self, actions: list[Any]) -> Sequence[Any]:
        match actions[0]:
            case Retrieve():
                return [self._view.retrieve(action.query) for action in actions]
            case Load():
                return self._load(actions)
            case Generate():
                return self._generate(actions)
        return actions[0].reader.read([action.query for action in actions], self._between_passes)

    def _between_passes(self) -> None:
        """Lets the caller end the work, and shows it nothing."""
        self._on_text("")

    def _load(self, actions: list[Load]) -> list[set[File]]:
        files, lost = [file for action in actions for file in action.files], set()
        if self._remote:  # vLLM loads them as it decodes
            self._untried |= set(files) - self._lacking
            return [self._lacking if self._remote.client.is_up() else set(files)] * len(actions)
        timeout = ADAPTER_TIMEOUT * len(actions)
        fetched = self._view.generator.adapters.fetch(files, self._between_passes, timeout)
        self._loaded = {**self._loaded, **fetched}
        for file, future in fetched.items():
            try:
                future.result()
            except LorakilnError as error:
                if isinstance(error, DamagedError) and self._view.is_outdated():
                    raise  # it may have been erased, and then so has its text
                log.warning("used a text in place of its adapter, since %s", error)
                lost.add(file)
        return [lost] * len(actions)

    def _generate(self, actions: list[Generate]) -> list[list[GenerationResult]]:
        _, max_tokens, sampling, streams = actions[0]
        requests = [request for action in actions for request in action.requests]
        on_text = self._on_text if streams else lambda text: self._between_passes()
        view, given = self._view, (max_tokens, sampling or Sampling(), on_text)
        is_remote = [bool(self._remote and self._remote.takes(each)) for each in requests]
        theirs = list(compress(requests, is_remote))
        ours = list(compress(requests, map(not_, is_remote)))
        far, near = list[GenerationResult](), list[GenerationResult]()
        if self._remote and theirs:
            far = self._remote.generate(theirs, view.snapshot.adapter_name, *given)
        if ours:
            near = view.generator.generate(ours, *given, self._loaded)
        replies = ((far if each else near).pop(0) for each in is_remote)
        return [list(islice(replies, len(action.requests))) for action in actions]


def _batch_key(action: Action) -> object:
    """Returns what actions must have in common to share a batch."""
    if isinstance(action, Generate):
        return action.max_tokens, action.sampling, action.streams
    return action.reader if isinstance(action, Read) else type(action)


def _prompt_tokens(result: Any) -> int:
    replies = result if isinstance(result, list) else [result]
    return sum(
        r.usage.prompt_tokens for r in replies if isinstance(r, GenerationResult | Candidate)
    )


def generated(query: Query, request: GenerationRequest, streams: bool = True) -> Steps:
    """Has the base model answer, within the query's limits."""
    (reply,) = yield Generate([request], query.max_tokens, query.sampling, streams)
    return Candidate.generated(query, request, reply)
