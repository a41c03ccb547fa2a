"""Trains the warm-up, a task adapter that later bakes build on, data parallel."""

import math
import time
from collections import defaultdict
from dataclasses import asdict

from lorakiln.corpus.questions import read_questions
from lorakiln.objects.locate import Location
from lorakiln.pipelines.pins import pin
from lorakiln.progress import StageProgress
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Example, Question, Warmup
from lorakiln.schemas.results import WarmupReport
from lorakiln.schemas.settings import Layers, resolve
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.schemas.work import WarmupTask
from lorakiln.store.lease import Lease
from lorakiln.store.store import Store


def warmup(
    questions: Location,
    store: Location,
    config: Layers = None,
    *,
    preset: str | None = None,
    progress: bool = True,
) -> WarmupReport:
    """Trains a task adapter on the questions. The store's next bake retrains on top of it.

    `config` and `preset` are as for `bake`. Run again after an interruption, it resumes.
    """
    started, target = time.monotonic(), Store(store)
    previous = target.snapshots.latest()
    settings = resolve(preset, previous.recipe if previous else None, config)
    examples = _examples(read_questions(questions), target, previous)
    base, fingerprint, stamps = pin("base", settings.base, previous)
    recipe = settings.warmup
    key = digest("warmup", fingerprint, recipe.model_dump(), list(map(asdict, examples)))
    steps = math.ceil(recipe.passes * len(examples) / recipe.batch_size)
    work, done, workers = target.warmups.work(key), steps, 0
    with Lease(target, "warm-up") as lease:
        lease.acquire()
        if not target.adapters.find(key):
            from lorakiln.pipelines.ray.train import run_warmup

            file = target.warmups.put_examples(key, examples)
            precision = settings.resources.precision
            task = WarmupTask(
                target.uri, key, base, fingerprint, precision, recipe, file, steps, stamps
            )
            done = work.last_step()
            with StageProgress("Warming up", steps, progress) as shown:
                workers = run_warmup(task, settings.resources, lambda: shown.show(work.last_step()))
                shown.show(steps)
        if not (stored := target.adapters.find(key)):
            raise LorakilnError(
                f"the warm-up ended, but {target.uri} has no adapter; do workers see it?"
            )
        asked = target.warmups.put_questions(key, examples)
        lease.require()
        target.warmups.publish(Warmup(key, fingerprint, stored.file, asked))
        work.clear()
    return WarmupReport(
        key=key,
        questions=len(examples),
        with_text=sum(bool(example.texts) for example in examples),
        steps=steps,
        reused_steps=done,
        workers=workers,
        loss=stored.fit.loss,
        seconds=time.monotonic() - started,
    )


def _examples(questions: list[Question], store: Store, snapshot: Snapshot | None) -> list[Example]:
    """Gives each question its own texts, or else the store's passages with its answer."""
    wanted = {id for question in questions if not question.texts for id in question.documents}
    stored: dict[str, list[str]] = defaultdict(list)
    for part in snapshot.parts if snapshot and wanted else ():
        for passage in store.parts.passages(part.passages):
            if passage.document in wanted:
                stored[passage.document].append(passage.titled)

    def example(question: Question) -> Example:
        answer = question.answers[0]
        texts = question.texts or [
            max(stored[id], key=lambda text: answer.lower() in text.lower())
            for id in question.documents
            if id in stored
        ]
        return Example(question.text, answer, texts)

    return list(map(example, questions))
