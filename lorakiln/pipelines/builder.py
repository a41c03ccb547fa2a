"""Builds the next snapshot: lists its open tasks, collects their results, and commits it."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.executor import StageResult
from lorakiln.pipelines.planning import Plan
from lorakiln.pipelines.stats import BakeStats
from lorakiln.progress import part_by_part
from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File, ManifestRow, StoredAdapter
from lorakiln.schemas.results import PassageCounts
from lorakiln.schemas.snapshot import Pace, Part, Snapshot, Sums, Totals, sums_of, totals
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
        self._table, self._parts = plan.layout.table, plan.layout.parts
        self._adapters, self._errors = plan.work.adapters, dict(plan.work.quarantined)
        self.untrained, self.unaugmented = plan.work.train, plan.work.augment
        self._reduced: dict[str, Unit] = {}
        """Has what is left of the units of which a passage has failed, by their keys."""
        self._sums: dict[int, Sums] = {}
        """Has the sums of the parts that were added up since the last result."""
        self._files = dict(baseline.files)
        self._passage_names, self._embedding_keys = dict[int, str](), dict[int, str]()
        for number in self._parts:
            self._passage_names[number] = passages_name(rows := self._table.part(number))
            self._embedding_keys[number] = self._keys.embeddings(row.text_key for row in rows)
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
        for number, name in part_by_part("storing the passages", self._passage_names.items()):
            tables = {name: parts.put_passages, keywords_name(name): parts.put_keywords}
            if lacking := [each for each in tables if each not in self._files]:
                documents = {row.document for row in self._table.part(number)}
                passages = self.plan.layout.passages(documents)
                self._files |= {each: tables[each](each, passages) for each in lacking}
        imported = self.plan.work.imported
        list(in_parallel(lambda key: self._store.augmentations.put(key, imported[key]), imported))

    def embed_tasks(self) -> list[Task]:
        tasks = {
            key: Task(key, (self._passages(number),), self._earlier_embeddings(number))
            for number, key in self._embedding_keys.items()
            if not self._has(embeddings_name(key))
        }
        return list(tasks.values())

    def _earlier_embeddings(self, number: int) -> tuple[File, ...]:
        """Returns stored files that have the vectors of the part's texts: its own, if it can."""
        baseline, files = self._baseline, dict[str, File]()
        if not baseline.documents:
            return ()
        wanted = {row.text_key for row in self._table.part(number)}
        own = number % len(baseline.parts)
        if (file := baseline.parts[own].embeddings).uri in baseline.files:
            files = {r.text_key: file for r in baseline.documents.part(own) if r.text_key in wanted}
        for key, other, _ in baseline.documents.places(wanted - files.keys()):
            if (file := baseline.parts[other].embeddings).uri in baseline.files:
                files[key] = file
        return tuple(dict.fromkeys(files.values()))

    def index_tasks(self) -> list[Task]:
        key = index_key(embeddings := self._embeddings())
        is_empty = not (self._table.passages or self.plan.layout.elsewhere.passages)
        if is_empty or self._has(index_name(key)):
            return []
        last = self.snapshot
        same = last and last.fingerprints.embed == self.context.fingerprints.embed
        if same and last and last.index and last.index.uri in self._baseline.files:
            return [Task(key, embeddings, (last.index, *(part.embeddings for part in last.parts)))]
        return [Task(key, embeddings)]

    def augment_tasks(self) -> Iterator[Task]:
        inputs = {number: (self._passages(number),) for number in self._parts}
        return (Task(key, inputs[place.part]) for key, place in self.unaugmented.items())

    def add_files(self, result: StageResult) -> None:
        self._stats.add(result)
        for outcome in result.outcomes:
            if outcome.file is None:
                raise UnavailableError(f"the index could not be built: {outcome.error}")
            self._files[outcome.file.uri] = outcome.file

    def add_passage_outcomes(self, result: StageResult) -> None:
        stats, adapters = self._stats, dict[str, StoredAdapter]()
        stats.add(result)
        self._sums.clear()
        places = self.unaugmented.take(outcome.key for outcome in result.outcomes)
        units = self.untrained.take(o.key for o in result.outcomes if o.error or (o.file and o.fit))
        for outcome in result.outcomes:
            unit = units.pop(outcome.key, None)
            if outcome.error:
                self._errors |= dict.fromkeys(
                    unit.passages if unit else [outcome.key], outcome.error
                )
            elif unit and outcome.file and outcome.fit:
                adapters[outcome.key] = StoredAdapter(outcome.file, outcome.fit)
                stats.trained += len(unit.passages)
                stats.characters["train"] += unit.characters
            elif outcome.key in places:
                stats.characters["augment"] += places[outcome.key].characters
        self._adapters.update(adapters.items())
        if self.context.config.train.scope != "passage" and any(o.error for o in result.outcomes):
            self._leave_out_failures()

    def _leave_out_failures(self) -> None:
        """Has each untrained unit go on without its passages that have failed."""
        for key, unit in self.untrained.items():
            left = [passage for passage in unit.passages if passage not in self._errors]
            if len(left) < len(unit.passages) and self.untrained.take([key]) and left:
                self._reduced[key] = reduced = Unit.of(left)
                size = unit.characters * len(left) / len(unit.passages)
                self.untrained[reduced.key] = unit._replace(
                    passages=reduced.passages, characters=size
                )

    def _unit(self, row: ManifestRow) -> Unit:
        """Returns the unit that has learned the row's passage, or is to."""
        unit = self.plan.work.units.of(row)
        if row.text_key in self._errors and not self._adapters.having([unit.key]):
            return Unit.of([row.text_key])
        while unit.key in self._reduced:
            unit = self._reduced[unit.key]
        return unit

    @property
    def failed(self) -> int:
        """Counts the passages that have failed in this bake."""
        return len(self._errors) - len(self.plan.work.quarantined)

    def failures(self) -> list[str]:
        new = self._errors.keys() - self.plan.work.quarantined.keys()
        rows = sorted(self._table.having("text_key", new), key=lambda row: row.vector_id)
        failed = {row.text_key: row for row in rows}
        return [
            f"passage {row.position + 1} of {row.document}: {self._errors[key]}"
            for key, row in failed.items()
        ]

    def manifests(self) -> Iterator[list[ManifestRow]]:
        """Yields the rows of each part that this bake may change."""
        return map(self._rows, self._parts)

    def totals(self) -> Totals:
        for number in set(self._parts) - self._sums.keys():
            self._rows(number)
        return totals([self.plan.layout.elsewhere, *map(self._sums.__getitem__, self._parts)])

    def passage_counts(self, dry_run: bool) -> PassageCounts:
        """Counts passages by state. Of those with one text, one is trained and the rest reused."""
        figures, trained = self.totals(), self._stats.trained
        total, baked, failed = figures["passages"], figures["baked"], figures["failed"]
        if dry_run and self.untrained:
            trained = self.plan.work.passages_to_train
            for rows in map(self._table.part, self._parts):
                keys = [self._unit(row).key for row in rows if self._bakes(row)]
                baked += sum(map(self.untrained.having(set(keys)).__contains__, keys))
        trained = min(trained, baked)  # an earlier attempt may have had other documents
        return PassageCounts(
            total=total,
            trained=trained,
            reused=baked - trained,
            unbaked=total - baked - failed,
            failed=failed,
        )

    def pace(self) -> Pace:
        """Returns each stage's seconds for 1,000 characters, in this bake or else the last."""
        earlier = self.snapshot.pace if self.snapshot else Pace()

        def measured(stage: str) -> float | None:
            size = self._stats.characters[stage] / 1000
            return self._stats.seconds(stage) / size if size else None

        return Pace(measured("augment") or earlier.augment, measured("train") or earlier.train)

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
        changed = {n: self._part(n) for n in part_by_part("committing", self._parts)}
        by_number = self.plan.layout.untouched | changed
        parts, last = [part for _, part in sorted(by_number.items())], self.snapshot
        fields: dict[str, Any] = self._made_by | {
            "parts": parts,
            "index": self._files.get(index_name(index_key(self._embeddings()))),
            "corrections": self._store.corrections.put(self.plan.additions.corrections),
            "query_encoder": self.plan.additions.query_encoder,
            "retrofit": self.plan.additions.retrofit,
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

    def _bakes(self, row: ManifestRow) -> bool:
        return self.context.config.source.bakes(row.document)

    def _rows(self, number: int) -> list[ManifestRow]:
        """Returns a part's manifest as it stands, and adds it up."""
        rows = self._table.part(number)
        units = {n: self._unit(row) for n, row in enumerate(rows) if self._bakes(row)}
        adapters = self._adapters.among({unit.key for unit in units.values()})
        for n, unit in units.items():
            if unit.key != (row := rows[n]).text_key:
                rows[n] = row = replace(row, adapter_key=self.plan.work.adapter_key(unit))
            if adapter := adapters.get(unit.key):
                rows[n] = replace(row, state="baked", adapter=adapter)
            elif error := self._errors.get(row.text_key):
                rows[n] = replace(row, state="failed", error=error)
        self._sums[number] = sums_of(rows, self.context.config.source)
        return rows

    def _part(self, number: int) -> Part:
        if (name := manifest_name(rows := self._rows(number))) not in self._files:
            self._files[name] = self._store.parts.put_manifest(rows, name)
        embeddings = self._files[embeddings_name(self._embedding_keys[number])]
        keywords = self._files[keywords_name(self._passage_names[number])]
        return Part(
            self._passages(number), self._files[name], embeddings, self._sums[number], keywords
        )

    def _passages(self, number: int) -> File:
        return self._files[self._passage_names[number]]

    def _embeddings(self) -> tuple[File, ...]:
        files = {n: self._files[embeddings_name(key)] for n, key in self._embedding_keys.items()}
        files |= {number: part.embeddings for number, part in self.plan.layout.untouched.items()}
        return tuple(files[number] for number in range(len(files)))
