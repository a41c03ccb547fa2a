"""Builds the next snapshot: lists its open tasks, collects their results, and commits it."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.executor import StageResult
from lorakiln.pipelines.planning import Plan
from lorakiln.pipelines.stats import BakeStats
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter
from lorakiln.schemas.snapshot import Pace, Part, Snapshot, Totals, sums_of, totals
from lorakiln.schemas.work import Task, Unit
from lorakiln.store.index import index_key, index_name
from lorakiln.store.parallel import in_parallel
from lorakiln.store.parts import embeddings_name, keywords_name, manifest_name, passages_name


class SnapshotBuilder:
    """Owns the next snapshot and its commit. Every file that the last one has is reused."""

    def __init__(self, baseline: Baseline, plan: Plan, stats: BakeStats) -> None:
        self.plan, self.context = plan, plan.layout.context
        self._baseline, self._store, self._stats = baseline, baseline.store, stats
        self.snapshot = baseline.snapshot
        """Is the latest snapshot, which may be one that this builder has committed."""
        self._last_due = time.monotonic()
        self._keys = self.context.keys
        self._adapter_keys: dict[str, str] = {}
        self._parts = plan.layout.parts
        self._adapters, self._errors = dict(plan.work.adapters), dict(plan.work.quarantined)
        self.untrained = {unit.key: unit for unit in plan.work.train}
        self._reduced: dict[str, Unit] = {}
        """Has what is left of the planned units of which a passage has failed, by their keys."""
        self._files = dict(baseline.files)
        self._passage_names = {number: passages_name(rows) for number, rows in self._parts.items()}
        self._embedding_keys = {
            number: self._keys.embeddings(row.text_key for row in rows)
            for number, rows in self._parts.items()
        }
        self._made_by: dict[str, Any] = {
            "recipe": self.context.config.recipe,
            "fingerprints": self.context.fingerprints,
            "warmup": self.context.warmup,
        }
        self.forecast = plan.forecast
        if self._is_up_to_date():
            self.forecast = replace(plan.forecast, up_to_date=True, seconds=0)

    def _is_up_to_date(self) -> bool:
        last = self.snapshot
        has_work = self.untrained or self._baseline.notes or self.plan.additions.are_changed
        if last is None or has_work or not last.has(**self._made_by):
            return False
        published = dict(enumerate(part.manifest.uri for part in last.parts))
        return all(published.get(n) == manifest_name(self._rows(n)) for n in self._parts)

    def record_sources(self) -> None:
        """Records where the documents came from, and which texts the imported rows are for."""
        if self.plan.sources != self._baseline.sources:
            self._store.sources.put(self.plan.sources)
        if seen := self.plan.layout.imports.newly_seen:
            self._store.seen_rows.put(seen)

    def write_passages(self) -> None:
        """Deletes the damaged files, and writes the passages and imported pairs for the workers."""
        for name in self.plan.work.damaged_files:
            self._store.files.delete(name)
        parts = self._store.parts
        for number, name in self._passage_names.items():
            tables = {name: parts.put_passages, keywords_name(name): parts.put_keywords}
            if lacking := [each for each in tables if each not in self._files]:
                passages = self.plan.layout.passages({row.document for row in self._parts[number]})
                self._files |= {each: tables[each](each, passages) for each in lacking}
        imported = self.plan.work.imported
        list(in_parallel(lambda key: self._store.augmentations.put(key, imported[key]), imported))

    def embed_tasks(self) -> list[Task]:
        baseline, tasks = self._baseline, {}
        stored = ((row.text_key, baseline.part(row).embeddings) for row in baseline.rows())
        vectors = {key: file for key, file in stored if file.uri in baseline.files}
        for number, key in self._embedding_keys.items():
            if not self._has(embeddings_name(key)):
                earlier = {vectors.get(row.text_key) for row in self._parts[number]}
                tasks[key] = Task(key, (self._passages(number),), tuple(filter(None, earlier)))
        return list(tasks.values())

    def index_tasks(self) -> list[Task]:
        key = index_key(embeddings := self._embeddings())
        is_empty = not (any(self._parts.values()) or self.plan.layout.elsewhere.passages)
        if is_empty or self._has(index_name(key)):
            return []
        last = self.snapshot
        same = last and last.fingerprints.embed == self.context.fingerprints.embed
        if same and last and last.index and last.index.uri in self._baseline.files:
            return [Task(key, embeddings, (last.index, *(part.embeddings for part in last.parts)))]
        return [Task(key, embeddings)]

    def augment_tasks(self) -> list[Task]:
        inputs = {number: (self._passages(number),) for number in self._parts}
        return [Task(key, inputs[number]) for key, number in self.plan.work.augment.items()]

    def add_files(self, result: StageResult) -> None:
        self._stats.add(result)
        for outcome in result.outcomes:
            if outcome.file is None:
                raise UnavailableError(f"the index could not be built: {outcome.error}")
            self._files[outcome.file.uri] = outcome.file

    def add_passage_outcomes(self, result: StageResult) -> None:
        self._stats.add(result)
        for outcome in result.outcomes:
            if outcome.error:
                unit = self.untrained.pop(outcome.key, None)
                self._errors |= dict.fromkeys(
                    unit.passages if unit else [outcome.key], outcome.error
                )
            elif outcome.file and outcome.fit and (unit := self.untrained.pop(outcome.key, None)):
                self._adapters[unit.key] = StoredAdapter(outcome.file, outcome.fit)
                self._stats.units[unit.key] = unit
        if self.context.config.train.scope != "passage" and any(o.error for o in result.outcomes):
            self._leave_out_failures()

    def _leave_out_failures(self) -> None:
        """Has each untrained unit go on without its passages that have failed."""
        for planned in self.plan.work.train:
            unit = self._reduced.get(planned.key, planned)
            left = [key for key in unit.passages if key not in self._errors]
            if len(left) < len(unit.passages) and unit.key in self.untrained:
                del self.untrained[unit.key]
                if left:
                    self._reduced[planned.key] = reduced = Unit.of(left)
                    self.untrained[reduced.key] = reduced

    def unit(self, row: ManifestRow) -> Unit:
        """Returns the unit that has learned the row's passage, or is to."""
        planned = self.plan.work.units.of(row)
        if row.text_key in self._errors and planned.key not in self._adapters:
            return Unit.of([row.text_key])
        return self._reduced.get(planned.key, planned)

    @property
    def failed(self) -> int:
        """Counts the passages that have failed in this bake."""
        return len(self._errors) - len(self.plan.work.quarantined)

    def failures(self) -> list[str]:
        new = self._errors.keys() - self.plan.work.quarantined.keys()
        failed = {row.text_key: row for row in self.plan.layout.rows() if row.text_key in new}
        return [
            f"passage {row.position + 1} of {row.document}: {self._errors[key]}"
            for key, row in failed.items()
        ]

    def bakes(self, row: ManifestRow) -> bool:
        return self.context.config.source.bakes(row.document)

    def rows(self) -> Iterator[ManifestRow]:
        """Yields the manifest rows of the parts that this bake may change."""
        return map(self._filled, self.plan.layout.rows())

    def totals(self) -> Totals:
        sums = (sums_of(self._rows(number), self.context.config.source) for number in self._parts)
        return totals([self.plan.layout.elsewhere, *sums])

    def pace(self) -> Pace:
        """Returns each stage's seconds for 1,000 characters, in this bake or else the last."""
        earlier = self.snapshot.pace if self.snapshot else Pace()

        def measured(stage: str, text_keys: Iterable[str]) -> float | None:
            size = self.plan.layout.kilocharacters(text_keys)
            return self._stats.seconds(stage) / size if size else None

        units = self._stats.units.values()
        return Pace(
            measured("augment", self._stats.done["augment"]) or earlier.augment,
            measured("train", (key for unit in units for key in unit.passages)) or earlier.train,
        )

    def is_commit_due(self) -> bool:
        """Returns True once in each `resources.publish_every`."""
        # While all is retrained, the old recipe's adapters answer better than a few new ones.
        waited = time.monotonic() - self._last_due
        if (
            self.forecast.needs_allow_retrain
            or self.context.config.train.scope == "corpus"
            or waited < self.context.config.resources.publish_every
        ):
            return False
        self._last_due = time.monotonic()
        return True

    def commit(self) -> None:
        """Writes the manifests and commits the snapshot, unless nothing differs from the last."""
        by_number = self.plan.layout.untouched | {n: self._part(n) for n in self._parts}
        parts, last = [part for _, part in sorted(by_number.items())], self.snapshot
        fields: dict[str, Any] = self._made_by | {
            "parts": parts,
            "index": self._files.get(index_name(index_key(self._embeddings()))),
            "corrections": self._store.corrections.put(self.plan.additions.corrections),
            "query_encoder": self.plan.additions.query_encoder,
        }
        if last and last.revisions and last.revisions.uri not in self._files:
            fields |= {"revisions": None, "oldest": last.number + 1}  # older ones can't be opened
        if last and last.has(**fields):
            return
        seconds = self._stats.seconds("augment") + self._stats.seconds("train")
        earlier = (last.bake_seconds or 0 if last else 0) - self._stats.committed_seconds
        fields |= totals(part.sums for part in parts)
        fields |= {"bake_seconds": earlier + seconds, "pace": self.pace()}
        record = last.following("bake", **fields) if last else Snapshot(number=1, **fields)
        self.snapshot = self._store.snapshots.commit(record)
        self._stats.committed, self._stats.committed_seconds = True, seconds
        self._last_due = time.monotonic()

    def _has(self, name: str) -> bool:
        """Returns whether the file exists, which an interrupted bake may have written."""
        if name not in self._files and (file := self._store.files.find(name)):
            self._files[name] = file
        return name in self._files

    def _filled(self, row: ManifestRow) -> ManifestRow:
        if not self.bakes(row):
            return row
        if (unit := self.unit(row)).key != row.text_key:
            row = replace(row, adapter_key=self._adapter_key(unit))
        if adapter := self._adapters.get(unit.key):
            return replace(row, state="baked", adapter=adapter)
        if error := self._errors.get(row.text_key):
            return replace(row, state="failed", error=error)
        return row

    def _adapter_key(self, unit: Unit) -> str:
        if unit.key not in self._adapter_keys:
            self._adapter_keys[unit.key] = self._keys.adapter(unit.key, unit.passages)
        return self._adapter_keys[unit.key]

    def _rows(self, number: int) -> list[ManifestRow]:
        return list(map(self._filled, self._parts[number]))

    def _part(self, number: int) -> Part:
        if (name := manifest_name(rows := self._rows(number))) not in self._files:
            self._files[name] = self._store.parts.put_manifest(rows)
        embeddings = self._files[embeddings_name(self._embedding_keys[number])]
        sums = sums_of(rows, self.context.config.source)
        keywords = self._files[keywords_name(self._passage_names[number])]
        return Part(self._passages(number), self._files[name], embeddings, sums, keywords)

    def _passages(self, number: int) -> File:
        return self._files[self._passage_names[number]]

    def _embeddings(self) -> tuple[File, ...]:
        files = {n: self._files[embeddings_name(key)] for n, key in self._embedding_keys.items()}
        files |= {number: part.embeddings for number, part in self.plan.layout.untouched.items()}
        return tuple(files[number] for number in range(len(files)))
