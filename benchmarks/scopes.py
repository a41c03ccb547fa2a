"""Compares the scopes on one corpus: answers, costs, bytes, and what the base model forgets.

STORE has the corpus baked by passage. Each other scope is baked into a copy of it, in WORK.
The corpus is JSON Lines, and each question names its document.
"""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import lorakiln
from benchmarks.tables import header, row
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.metrics import score
from lorakiln.generation.request import GenerationRequest
from lorakiln.maintenance.export import export_document
from lorakiln.schemas.records import Question

SCOPES = {
    "passage": {},
    "document": {"train.scope": "document"},
    "corpus": {"train.scope": "corpus"},
    "corpus-text": {"train.scope": "corpus", "train.data": "text", "train.passes": 2},
}
COMMON = Path(__file__).parent / "data" / "common_knowledge.jsonl"
MAX_TOKENS = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "questions", "store", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", choices=SCOPES, default=SCOPES)
    given = parser.parse_args()
    columns = ("own words, F1", "in PEFT", "tokens trained", "seconds", "passages an edit retrains")
    header("scope", *columns, "MB", "common knowledge")
    for name in given.only:
        store, seconds = given.store if name == "passage" else given.work / name, "-"
        if not store.exists():
            shutil.copytree(given.store, store)
        report = lorakiln.bake(given.corpus, store, SCOPES[name], allow_retrain=True)
        if report.passages.trained:
            seconds = f"{report.seconds.train:.0f}"
        view, config = SnapshotView(store), {"ask.reader": None}
        found = lorakiln.evaluate(
            given.questions, store, ["parametric"], max_tokens=MAX_TOKENS, config=config
        )
        (given.work / f"{name}.json").write_text(
            json.dumps({each.id: [each.answer, each.f1] for each in found.predictions})
        )
        in_peft = _in_peft(view, found.questions) if name == "document" else "-"
        adapters = {row.adapter for row in view.catalog.rows() if row.adapter}
        row(
            name,
            f"{found.modes['parametric'].f1.mean:.1f}",
            in_peft,
            f"{sum(each.fit.tokens for each in adapters):,}",
            seconds,
            f"{_edit_cost(given.corpus, store):.1f}",
            f"{sum(each.file.size for each in adapters) / 1e6:.0f}",
            _common_knowledge(view, adapted=True),
        )
    row("no adapter", *["-"] * 6, _common_knowledge(view, adapted=False))


@torch.inference_mode()
def _in_peft(view: SnapshotView, questions: list[Question]) -> str:
    """Asks each document's export its own questions, with nothing of lorakiln's in the way."""
    by_document, scores = defaultdict(list), []
    for question in questions:
        by_document[question.documents[0]].append(question)
    base = AutoModelForCausalLM.from_pretrained(view.base.folder, dtype=torch.float32)
    for document, own in by_document.items():
        with tempfile.TemporaryDirectory() as out:
            export_document(view, document, Path(out))
            model = PeftModel.from_pretrained(base, out)
            tokenizer = AutoTokenizer.from_pretrained(out, padding_side="left")
        chats = [[{"role": "user", "content": question.text}] for question in own]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        said = tokenizer.batch_decode(
            tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
        scores += [score(text, q.answers).f1 for text, q in zip(said, own, strict=True)]
        base = model.unload()
    return f"{100 * fmean(scores):.1f}"


def _edit_cost(corpus: Path, store: Path) -> float:
    """Returns the passages to train, per document, after each one's last word has changed."""
    rows, costs = list(map(json.loads, corpus.read_text().splitlines())), []
    with tempfile.TemporaryDirectory() as folder:
        for edited in rows:
            changed = (r | {"text": r["text"] + "x" * (r is edited)} for r in rows)
            (file := Path(folder) / corpus.name).write_text("\n".join(map(json.dumps, changed)))
            costs.append(lorakiln.bake(file, store, dry_run=True).passages.trained)
    return fmean(costs)


def _common_knowledge(view: SnapshotView, adapted: bool) -> str:
    """Counts the answers that contain the right one, under the nearest passage's adapter."""
    questions = read_questions(COMMON)
    requests = [
        GenerationRequest(q.text, hits=view.retriever.find(q.text, 1).hits if adapted else [])
        for q in questions
    ]
    replies = zip(view.generator.generate(requests, MAX_TOKENS), questions, strict=True)
    return f"{sum(score(r.text, q.answers).contains for r, q in replies)} of {len(questions)}"


if __name__ == "__main__":
    main()
