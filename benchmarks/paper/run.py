"""One file's run: index the corpus, bake what the questions retrieve, and ask them."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lorakiln
from benchmarks.paper.datasets import dataset_of, questions_of
from benchmarks.paper.methods import Asker, Result, retrieved
from lorakiln.answering.render import source
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.summary import bake_seconds
from lorakiln.experiments.triggers import TRIGGERS
from lorakiln.objects.locate import absolute
from lorakiln.progress import StageProgress, clock
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.rows import answer_row, table_of
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Question
from lorakiln.schemas.settings import DEFAULT_PRESET, Overrides, every_setting, resolve

log = logging.getLogger(__name__)

_READING = ("ask.reader", "ask.second_reader", "ask.min_relevance", "ask.min_probe_recall")
"""`auto` and `reader` take these from the default preset. The paper's methods use none of them."""


class Run:
    def __init__(
        self, file: Path, work: Path, limit: int, corpus: Sequence[str] | None, settings: Overrides
    ) -> None:
        """Reads the questions, and raises if the folder has results of other settings."""
        questions = questions_of(file)
        self.file, self._questions = file, questions[:limit]
        if not (corpus or any(question.texts for question in self._questions)):
            raise lorakiln.InputError(f"{file} has no paragraphs to search; give --corpus")
        self._corpus = list(map(absolute, corpus or [file]))  # a bake reads only its paragraphs
        self._folder = work / file.stem
        self._store, self._results = self._folder / "store", self._folder / "results.jsonl"
        default = every_setting(resolve(DEFAULT_PRESET, None, None))
        ours = {key: default[key] for key in _READING}
        self._layers = [ours, {"train.passes": dataset_of(file).passes}, settings]
        config = resolve("paper", None, self._layers)
        self._precision = config.resources.precision
        chosen = every_setting(config.recipe) | {
            "augment.endpoint": bool(config.augment.endpoint),  # a server may move
            "resources.precision": self._precision,
            "--corpus": corpus and self._corpus,
            "the questions": digest([(each.id, each.text, each.answers) for each in questions]),
        }
        self._require_same("settings.json", chosen)

    def complete(self, methods: Sequence[str]) -> list[Result]:
        """Returns each question's result in each method, and works out only those that it lacks."""
        self._bake(max_passages=0)
        snapshot = (view := self._view()).snapshot
        contents = {f"the {role} model": v for role, v in asdict(snapshot.fingerprints).items()}
        contents["the corpus"] = digest([part.passages.checksum for part in snapshot.parts])
        self._require_same("contents.json", contents)

        done = self._read_results()
        if lacking := [q for q in self._questions if any((q.id, m) not in done for m in methods)]:
            self._bake_retrieved(view, lacking)
            self._ask(lacking, methods, done)
        wanted = ((question.id, method) for question in self._questions for method in methods)
        return [done[key] for key in wanted if key in done]

    def describe(self) -> str:
        snapshot = (view := self._view()).snapshot
        recipe = snapshot.recipe
        failed = sum(row.state == "failed" for row in view.catalog.rows())
        return (
            f"{self.file.name}, its first {len(self._questions)} questions. The base is "
            f"{recipe.base.model}, and the augmenter {recipe.augment.model}. Of "
            f"{snapshot.passages:,} passages, {snapshot.baked:,} were baked, in "
            f"{clock(bake_seconds(view) or 0)} with train.passes={recipe.train.passes}, "
            f"and {failed} failed."
        )

    def _view(self) -> SnapshotView:
        return SnapshotView(self._store, precision=self._precision)

    def _bake(self, **options: Any) -> None:
        """Bakes without the guards against change, since `_require_same` is stricter."""
        options |= {"preset": "paper", "allow_retrain": True, "allow_mass_delete": True}
        for problem in lorakiln.bake(self._corpus, self._store, self._layers, **options).problems:
            log.warning("%s", problem)

    def _bake_retrieved(self, view: SnapshotView, questions: Sequence[Question]) -> None:
        """Names the passages to the bake in a question log, which has no question or answer."""
        hits = [hit for question in questions for hit in retrieved(view, question.text).hits]
        rows = []
        for n, hit in enumerate(hits):  # one answer each, since a bake counts only its best source
            answer = lorakiln.Answer(
                "", False, "context", view.snapshot.number, [source(view, hit)]
            )
            rows.append(answer_row(str(n), str(n), answer, 0))
        shutil.rmtree(folder := self._folder / "retrieved", ignore_errors=True)
        LogFiles(folder, view.store).replace([], table_of(rows))
        self._bake(question_log=folder, min_questions=1)
        waiting = {row.text_key for row in self._view().catalog.rows() if row.state == "unbaked"}
        if left := waiting & {hit.passage.key for hit in hits}:
            raise lorakiln.ConfigError(
                f"the bake left out {len(left)} retrieved passages; unset source.never_bake"
            )

    def _ask(
        self,
        questions: Sequence[Question],
        methods: Sequence[str],
        done: dict[tuple[str, str], Result],
    ) -> None:
        """Adds to `done` and to the file. The methods take turns, so drift in speed hits all."""
        asker = Asker(view := self._view(), methods)
        if view.generator.runner.plain and TRIGGERS.keys() & set(methods):
            log.warning("left out flare and dragin, since this base model can't be traced")
            methods = [method for method in methods if method not in TRIGGERS]
        with StageProgress("Asking", len(questions), True) as progress:
            for question in questions:
                for method in (each for each in methods if (question.id, each) not in done):
                    done[question.id, method] = result = asker.ask(method, question)
                    with self._results.open("a") as file:
                        file.write(json.dumps(asdict(result)) + "\n")
                progress.advance(1)

    def _read_results(self) -> dict[tuple[str, str], Result]:
        """Returns the results by question and method, and drops a line that a kill cut short."""
        with self._results.open("a+b") as file:
            file.seek(0)
            lines = [line for line in file if line.endswith(b"\n")]
            file.truncate(sum(map(len, lines)))
        results = (Result(**json.loads(line)) for line in lines)
        return {(result.question, result.method): result for result in results}

    def _require_same(self, name: str, facts: dict[str, Any]) -> None:
        """Records what results depend on. Once there are any, it raises if that has changed."""
        record = self._folder / name
        if not (self._results.exists() and self._results.stat().st_size):
            self._folder.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(facts, indent=1))
            return
        before = json.loads(record.read_text())
        if changed := [key for key, value in before.items() if facts.get(key) != value]:
            raise lorakiln.ConfigError(
                f"{self._results} was made with another value of {', '.join(changed)}; "
                f"repeat what {record} has, or give another --work"
            )
