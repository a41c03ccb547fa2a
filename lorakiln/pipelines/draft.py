"""The next snapshot while a bake fills it in: which tasks are open, and what has come of them."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from statistics import fmean

from lorakiln.corpus.spool import Spool
from lorakiln.pipelines.plan import Plan
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter
from lorakiln.schemas.snapshot import Part, Snapshot
from lorakiln.schemas.work import Outcome, Setup, Task
from lorakiln.store.index import index_name
from lorakiln.store.parts import embeddings_name, manifest_name, passages_name
from lorakiln.store.store import Store


class Draft:
    """Files are named by their content's key, so whatever the last snapshot has is reused."""

    def __init__(self, store: Store, setup: Setup, previous: Snapshot | None, plan: Plan) -> None:
        self._store = store
        self._setup = setup
        self._previous = previous
        self._plan = plan
        self._adapters = dict(plan.adapters)
        self._errors: dict[str, str] = {}
        self._files = {file.uri: file for file in previous.files()} if previous else {}
        self._passages: list[File] = []
        self._embedding_keys = [setup.keys.embeddings(r.text_key for r in p) for p in plan.parts]
        self._index_key = digest("index", self._embedding_keys)

    def write_passages(self, spool: Spool) -> None:
        """Workers read their passages from the store, which is all that they share."""
        for rows in self._plan.parts:
            if not (file := self._files.get(name := passages_name(rows))):
                passages = spool.passages(dict.fromkeys(row.document for row in rows))
                file = self._store.parts.put_passages(name, list(passages))
            self._passages.append(file)

    def augment_tasks(self) -> list[Task]:
        return [Task(key, [self._passages[self._plan.train[key]]]) for key in self._plan.augment]

    def train_tasks(self) -> list[Task]:
        return [Task(key) for key in self._plan.train if key not in self._errors]

    def embed_tasks(self) -> list[Task]:
        tasks = {}
        for key, rows, file in zip(
            self._embedding_keys, self._plan.parts, self._passages, strict=True
        ):
            if embeddings_name(key) not in self._files:
                earlier = dict.fromkeys(self._plan.embeddings.get(row.text_key) for row in rows)
                tasks[key] = Task(key, [file, *filter(None, earlier)])
        return list(tasks.values())

    def index_tasks(self) -> list[Task]:
        if index_name(self._index_key) in self._files or not any(self._plan.parts):
            return []
        return [Task(self._index_key, self._embeddings())]

    def add_passage_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            if outcome.error:
                self._errors[outcome.key] = outcome.error
            elif outcome.file and outcome.fit:
                self._adapters[outcome.key] = StoredAdapter(outcome.file, outcome.fit)

    def add_files(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            if outcome.file is None:
                raise LorakilnError(f"the index could not be built: {outcome.error}")
            self._files[outcome.file.uri] = outcome.file

    def rows(self) -> Iterator[ManifestRow]:
        return (self._filled(row) for rows in self._plan.parts for row in rows)

    def failures(self) -> list[str]:
        failed = {row.text_key: row for row in self.rows() if row.error}.values()
        return [f"passage {row.position + 1} of {row.document}: {row.error}" for row in failed]

    def publish(self, seconds: float) -> Snapshot | None:
        """Commits, or returns the last snapshot if nothing differs. None if another writer won."""
        files = zip(self._passages, self._manifests(), self._embeddings(), strict=True)
        parts = [Part(*three) for three in files]
        previous, recipe = self._previous, self._setup.config.recipe
        if previous and (previous.parts, previous.recipe, previous.fingerprints) == (
            parts,
            recipe,
            self._setup.fingerprints,
        ):
            return previous
        rows = list(self.rows())
        adapters = {row.adapter for row in rows if row.adapter}
        recalls = [adapter.fit.recall for adapter in adapters if adapter.fit.recall is not None]
        states = [row.state for row in rows]
        snapshot = Snapshot(
            number=previous.number + 1 if previous else 1,
            commit_id=uuid.uuid4().hex,
            created=datetime.now(UTC),
            recipe=recipe,
            fingerprints=self._setup.fingerprints,
            documents=sum(row.position == 0 for row in rows),
            passages=len(states),
            baked=states.count("baked"),
            failed=states.count("failed"),
            adapter_bytes=sum(adapter.file.size for adapter in adapters),
            recall=fmean(recalls) if recalls else None,
            parts=parts,
            index=self._files.get(index_name(self._index_key)),
            probe_recall=probe_recall(rows),
            bake_seconds=seconds + (previous.bake_seconds or 0 if previous else 0),
            warmup=self._setup.warmup,
        )
        return snapshot if self._store.snapshots.commit(snapshot) else None

    def _filled(self, row: ManifestRow) -> ManifestRow:
        if adapter := self._adapters.get(row.text_key):
            return replace(row, state="baked", adapter=adapter)
        if error := self._errors.get(row.text_key):
            return replace(row, state="failed", error=error)
        return row

    def _manifests(self) -> Iterator[File]:
        for planned in self._plan.parts:
            name = manifest_name(rows := list(map(self._filled, planned)))
            yield self._files.get(name) or self._store.parts.put_manifest(name, rows)

    def _embeddings(self) -> list[File]:
        return [self._files[embeddings_name(key)] for key in self._embedding_keys]


def probe_recall(rows: Iterable[ManifestRow]) -> float | None:
    fits = [adapter.fit for adapter in {row.adapter for row in rows if row.adapter}]
    probes = sum(fit.probes for fit in fits)
    answered = sum(round(fit.probes * (fit.probe_recall or 0)) for fit in fits)
    return answered / probes if probes else None
