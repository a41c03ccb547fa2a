"""Builds the next snapshot: lists its open tasks, collects their results, and commits it."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from lorakiln.corpus.spool import Spool
from lorakiln.pipelines.executor import StageResult
from lorakiln.pipelines.planning.additions import inherit
from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.forecast import forecast, kilocharacters
from lorakiln.pipelines.planning.plan import Plan
from lorakiln.pipelines.stats import BakeStats
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File, ManifestRow, Passage, StoredAdapter
from lorakiln.schemas.snapshot import Pace, Part, Snapshot, Totals, sums_of, totals
from lorakiln.schemas.work import StageContext, Task, Unit
from lorakiln.store.index import index_key, index_name
from lorakiln.store.parts import embeddings_name, keywords_name, manifest_name, passages_name


class SnapshotBuilder:
    """Owns the next snapshot and its commit. Every file that the last one has is reused."""

    def __init__(
        self, context: StageContext, baseline: Baseline, plan: Plan, spool: Spool, stats: BakeStats
    ) -> None:
        store = baseline.store
        self.snapshot = baseline.snapshot
        """The latest, which may be one that this builder has committed."""
        self.plan = plan
        self._store = store
        self._stats = stats
        self._last_due = time.monotonic()
        self.context = context
        self._keys = context.keys
        self._adapter_keys: dict[str, str] = {}
        self._baseline = baseline
        self._parts = plan.layout.parts
        self._adapters = dict(plan.adapters)
        self._errors = dict(plan.quarantined)
        self.untrained = {unit.key: unit for unit in plan.train}
        self._reduced: dict[str, Unit] = {}
        """What is left of the planned units, by their keys, of which a passage has failed."""
        self._files = dict(baseline.files)
        self._passage_names = {number: passages_name(rows) for number, rows in self._parts.items()}
        self._embedding_keys = {
            number: context.keys.embeddings(row.text_key for row in rows)
            for number, rows in self._parts.items()
        }
        self.additions = inherit(store, baseline, plan.layout, context.fingerprints, spool)
        self.forecast = forecast(baseline, plan, context, self._is_up_to_date())

    def _is_up_to_date(self) -> bool:
        last = self.snapshot
        has_work = self.plan.train or self._baseline.notes or self.additions.are_changed
        if last is None or has_work or not self._has_recipe(last):
            return False
        published = dict(enumerate(part.manifest.uri for part in last.parts))
        return all(published.get(n) == manifest_name(self._rows(n)) for n in self._parts)

    def write_passages(self, spool: Spool) -> None:
        """Deletes the damaged files, and writes the passages, which workers read from the store."""
        for name in self.plan.damaged_files:
            self._store.files.delete(name)
        parts = self._store.parts
        for number, name in self._passage_names.items():
            tables = {name: parts.put_passages, keywords_name(name): parts.put_keywords}
            if lacking := [each for each in tables if each not in self._files]:
                passages = self._texts(self._parts[number], spool)
                self._files |= {each: tables[each](each, passages) for each in lacking}

    def embed_tasks(self) -> list[Task]:
        tasks = {}
        for number, key in self._embedding_keys.items():
            if not self._has(embeddings_name(key)):
                earlier = {self.plan.embeddings.get(row.text_key) for row in self._parts[number]}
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
        return [Task(key, inputs[number]) for key, number in self.plan.augment.items()]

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
        for planned in self.plan.train:
            unit = self._reduced.get(planned.key, planned)
            left = [key for key in unit.passages if key not in self._errors]
            if len(left) < len(unit.passages) and unit.key in self.untrained:
                del self.untrained[unit.key]
                if left:
                    self._reduced[planned.key] = reduced = Unit.of(left)
                    self.untrained[reduced.key] = reduced

    def unit(self, row: ManifestRow) -> Unit:
        """Returns the unit that has learned the row's passage, or is to."""
        planned = self.plan.units.of(row)
        if row.text_key in self._errors and planned.key not in self._adapters:
            return Unit.of([row.text_key])
        return self._reduced.get(planned.key, planned)

    @property
    def failed(self) -> int:
        """How many passages have failed in this bake."""
        return len(self._errors) - len(self.plan.quarantined)

    def failures(self) -> list[str]:
        new = self._errors.keys() - self.plan.quarantined.keys()
        failed = {r.text_key: r for rows in self._parts.values() for r in rows if r.text_key in new}
        return [
            f"passage {row.position + 1} of {row.document}: {self._errors[key]}"
            for key, row in failed.items()
        ]

    def bakes(self, row: ManifestRow) -> bool:
        return self.context.config.source.bakes(row.document)

    def rows(self) -> Iterator[ManifestRow]:
        """Yields the manifest rows of the parts that this bake may change."""
        return (row for number in self._parts for row in self._rows(number))

    def totals(self) -> Totals:
        sums = (sums_of(self._rows(number), self.context.config.source) for number in self._parts)
        return totals([self.plan.layout.elsewhere, *sums])

    def pace(self) -> Pace:
        """Returns each stage's seconds for 1,000 characters, in this bake or else the last."""
        earlier = self.snapshot.pace if self.snapshot else Pace()

        def measured(stage: str, text_keys: Iterable[str]) -> float | None:
            size = kilocharacters(self.plan, text_keys)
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
        seconds = self._stats.seconds("augment") + self._stats.seconds("train")
        by_number = self.plan.layout.untouched | {n: self._part(n) for n in self._parts}
        parts = [part for _, part in sorted(by_number.items())]
        index = self._files.get(index_name(index_key(self._embeddings())))
        last = self.snapshot
        fields: dict[str, Any] = {
            "corrections": self._store.corrections.put(self.additions.corrections),
            "query_encoder": self.additions.query_encoder,
        }
        keeps = last and all(getattr(last, name) == file for name, file in fields.items())
        if last and last.revisions and last.revisions.uri not in self._files:
            fields |= {"revisions": None, "oldest": last.number + 1}  # older ones can't be opened
        elif (
            last and keeps and (last.parts, last.index) == (parts, index) and self._has_recipe(last)
        ):
            return
        new_seconds = seconds - self._stats.committed_seconds
        fields |= totals(part.sums for part in parts if part.sums)
        fields |= {
            "recipe": self.context.config.recipe,
            "fingerprints": self.context.fingerprints,
            "warmup": self.context.warmup,
            "parts": parts,
            "index": index,
            "bake_seconds": new_seconds + (last.bake_seconds or 0 if last else 0),
            "pace": self.pace(),
        }
        record = last.following("bake", **fields) if last else Snapshot(number=1, **fields)
        self.snapshot = self._store.snapshots.commit(record)
        self._stats.committed, self._stats.committed_seconds = True, seconds
        self._last_due = time.monotonic()

    def clear_damage_notes(self) -> None:
        self._store.damage.clear(self._baseline.notes)

    def _has_recipe(self, snapshot: Snapshot) -> bool:
        context = self.context
        wanted = (context.config.recipe, context.fingerprints, context.warmup)
        return (snapshot.recipe, snapshot.fingerprints, snapshot.warmup) == wanted

    def _has(self, name: str) -> bool:
        """Returns whether the file exists, which an interrupted bake may have written."""
        if name not in self._files and (file := self._store.files.find(name)):
            self._files[name] = file
        return name in self._files

    def _texts(self, rows: list[ManifestRow], spool: Spool) -> list[Passage]:
        documents = dict.fromkeys(row.document for row in rows)
        carried = documents.keys() & self.plan.layout.carried
        files = {self._baseline.part(self._baseline.documents[d][0]).passages for d in carried}
        stored = (p for file in files for p in self._store.parts.passages(file))
        passages = [p for p in stored if p.document in carried]
        passages += spool.passages(documents.keys() - carried)
        return sorted(passages, key=lambda passage: (passage.document, passage.position))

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
