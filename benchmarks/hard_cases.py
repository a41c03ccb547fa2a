"""Composition on a few hard cases, each given exactly its passages. Too few to rank the rules.

joint QUESTIONS STORE    against one adapter that is trained on the same three passages
two-hop HOTPOTQA WORK    questions that need both of their gold paragraphs
contradiction WORK       two passages that disagree, of which retrieval prefers one
"""

import argparse
import json
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import get_args

import lorakiln
from benchmarks.tables import header, row
from lorakiln.augmentation.filters import one_answer_each
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.metrics import score
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.sequence import Prompt
from lorakiln.models.chat import Chat
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.schemas.asking import Rule
from lorakiln.schemas.records import Augmentation, Hit, Question, titled
from lorakiln.serving.modes import ModeOptions, Query
from lorakiln.serving.snapshot import SnapshotView
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.model import PackedModel
from lorakiln.training.trainer import Trainer

CASES = 10
MAX_TOKENS = 24
CONTRADICTIONS = Path(__file__).parent / "data" / "contradictions.jsonl"

Case = tuple[Question, list[Hit]]


def joint(questions_file: str, store: str) -> None:
    """Training is dear, so the cases are those of the commonest sets of three hits."""
    view = SnapshotView(store)
    by_set: dict[frozenset[str], list[Case]] = defaultdict(list)
    for question in read_questions(questions_file):
        hits = view.retriever.find(question.text, 3).hits
        by_set[frozenset(hit.augmentation_key for hit in hits)].append((question, hits))
    groups: list[list[Case]] = []
    for group in sorted(by_set.values(), key=len, reverse=True):
        if sum(map(len, groups)) < CASES:
            groups.append(group)

    folder, snapshot = view.base.folder, view.snapshot
    chat, recipe = Chat(load_tokenizer(folder)), snapshot.recipe.train
    warmup = view.store.adapters.read(snapshot.warmup.file) if snapshot.warmup else None
    datasets = [AdapterDataset.of(_together(view, g[0][1]), chat, 0, recipe) for g in groups]
    model = PackedModel.at("auto", load_language_model(folder, "auto"), chat, warmup)
    trainer = Trainer(model, recipe, None)
    adapters = {n: adapter for n, adapter, _ in trainer.fit(datasets, lambda done: None)}
    runner = ModelRunner.from_folder(folder, "auto", warmup)
    loaded = {n: runner.load(adapter) for n, adapter in adapters.items()}
    prompts = [
        Prompt(chat.prompt(question.text), [[(loaded[n], 1.0)]], MAX_TOKENS)
        for n, group in enumerate(groups)
        for question, _ in group
    ]
    jointly = Scheduler(runner, view.runtime.compute).complete(prompts)
    cases = [case for group in groups for case in group]
    _score(cases, _answers(view, cases) | {"one joint adapter": [c.text for c in jointly]})


def two_hop(hotpotqa: str, work: str) -> None:
    """Baking is dear, so the cases are those with the shortest paragraphs, yes and no aside."""
    questions = [q for q in read_questions(hotpotqa) if q.answers[0] not in ("yes", "no")]
    questions = sorted(questions, key=lambda question: sum(map(len, question.texts)))[:CASES]
    texts = {id: t for q in questions for id, t in zip(q.documents, q.texts, strict=True)}
    view = _bake({id: text.split("\n", 1) for id, text in texts.items()}, Path(work) / "two-hop")
    cases = [(question, _hits(view, question.text, question.documents)) for question in questions]
    _score(cases, _answers(view, cases))


def contradiction(work: str) -> None:
    rows = list(map(json.loads, CONTRADICTIONS.read_text().splitlines()))
    documents = {
        f"{n}/{side}": [each["title"], text]
        for n, each in enumerate(rows)
        for side, text in enumerate(each["texts"])
    }
    view = _bake(documents, Path(work) / "contradiction")
    cases = []
    for n, each in enumerate(rows):
        hits = _hits(view, each["question"], [f"{n}/0", f"{n}/1"])
        ranked = [each["answers"][int(hit.passage.document[-1])] for hit in hits]
        cases.append((Question(str(n), each["question"], ranked, []), hits))
    outcomes = {
        (True, False): "the first hit's",
        (False, True): "the second's",
        (True, True): "both",
        (False, False): "neither",
    }
    header(f"{len(cases)} cases", *outcomes.values())
    for name, answers in _answers(view, cases).items():
        counts = Counter(
            tuple(score(answer, [gold]).contains for gold in question.answers)
            for (question, _), answer in zip(cases, answers, strict=True)
        )
        row(name, *(str(counts[outcome]) for outcome in outcomes))


def _together(view: SnapshotView, hits: list[Hit]) -> Augmentation:
    first, *rest = (view.store.augmentations.read(hit.augmentation_key) for hit in hits)
    pairs = one_answer_each(pair for each in (first, *rest) for pair in each.pairs)
    return replace(first, rewrites=[titled(each.title, each.text) for each in rest], pairs=pairs)


def _bake(documents: dict[str, list[str]], folder: Path) -> SnapshotView:
    folder.mkdir(parents=True, exist_ok=True)
    rows = ({"id": id, "title": title, "text": text} for id, (title, text) in documents.items())
    (corpus := folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    lorakiln.bake(corpus, folder / "store", {"chunking.method": "none"}, preset="laptop")
    return SnapshotView(folder / "store")


def _hits(view: SnapshotView, question: str, documents: list[str]) -> list[Hit]:
    everything = view.retriever.find(question, view.snapshot.passages).hits
    return [hit for hit in everything if hit.passage.document in documents]


def _answers(view: SnapshotView, cases: list[Case]) -> dict[str, list[str]]:
    ways = {rule: ("parametric", rule, None) for rule in get_args(Rule)}
    ways |= {"first hit alone": ("parametric", "sum", 1), "context": ("context", "sum", None)}
    answers = {}
    for name, (mode, rule, k) in ways.items():
        jobs = [ModeOptions(len(h), rule, 1).request(mode, Query(q.text, h[:k])) for q, h in cases]
        answers[name] = [reply.text for reply in view.generator.generate(jobs, MAX_TOKENS)]
    return answers


def _score(cases: list[Case], answers: dict[str, list[str]]) -> None:
    header(f"{len(cases)} cases", "F1", "contain the answer")
    for name, texts in answers.items():
        scores = [score(text, q.answers) for (q, _), text in zip(cases, texts, strict=True)]
        row(name, f"{fmean(100 * m.f1 for m in scores):.0f}", str(sum(m.contains for m in scores)))


if __name__ == "__main__":
    benchmarks = {"joint": joint, "two-hop": two_hop, "contradiction": contradiction}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("paths", nargs="+")
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](*arguments.paths)
