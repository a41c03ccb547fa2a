"""Scores and times `auto`, `parametric` and `reader`, beside readers that need no bake.

Each question is asked alone, in one mode after another, with the models loaded. The baselines get
the store's top passage. Rows without answers count only for the time and for `declined`.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import lorakiln
from benchmarks.tables import count, header, row
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.metrics import score
from lorakiln.evaluation.summary import RIGHT_F1
from lorakiln.models.hub import find_model
from lorakiln.models.span_reader import SpanReader
from lorakiln.schemas.asking import Mode, only_adapters
from lorakiln.schemas.config import Model
from lorakiln.schemas.records import Question
from lorakiln.text.english import stems
from lorakiln.text.sentences import sentences

FLAN, DISTILBERT = "google/flan-t5-base", "distilbert/distilbert-base-cased-distilled-squad"
MODES: tuple[Mode, ...] = ("parametric", "auto", "reader")
BINS = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.01)
Cases = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Reply:
    id: str
    mode: str
    question: str
    answers: list[str]
    answer: str
    f1: float
    supported: bool = False
    confidence: float = 0
    by_adapter: bool = False
    cpu_seconds: float = 0

    @property
    def is_right(self) -> bool:
        return self.f1 >= RIGHT_F1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("store")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="leave out the first N")
    parser.add_argument("--limit", type=int, metavar="N", help="ask only the first N of the rest")
    parser.add_argument("--no-baselines", action="store_true", help="run only the store's modes")
    parser.add_argument("--out", type=Path, help="write every answer as JSON Lines")
    arguments = parser.parse_args()
    questions = read_questions(arguments.questions, unanswerable=True)
    if not (questions := questions[arguments.skip :][: arguments.limit]):
        parser.error("--skip and --limit leave no question")
    engine = lorakiln.Engine(arguments.store)
    replies = list(_interleaved(engine, questions))
    if not arguments.no_baselines:
        replies += _baselines(engine, [question for question in questions if question.answers])
    if arguments.out:
        arguments.out.write_text("".join(json.dumps(asdict(each)) + "\n" for each in replies))
    by_mode = {each.mode: [r for r in replies if r.mode == each.mode] for each in replies}
    _quality(by_mode)
    _cost(by_mode)
    _calibration(by_mode["auto"])


def _interleaved(engine: lorakiln.Engine, questions: Sequence[Question]) -> Iterator[Reply]:
    """Asks in each mode. They take turns to go first, which is to find the caches cold."""
    for mode in MODES:
        engine.ask(questions[-1].text, mode)  # loads the models
    for n, question in enumerate(questions):
        for mode in (MODES[(n + turn) % len(MODES)] for turn in range(len(MODES))):
            yield _ask(engine, question, mode, mode)


def _ask(engine: lorakiln.Engine, question: Question, mode: Mode, name: str) -> Reply:
    started = time.process_time()
    said = engine.ask(question.text, mode)
    seconds = time.process_time() - started
    f1 = 0 if said.abstained else score(said.answer, question.answers).f1
    by_adapter = only_adapters(source.route for source in said.sources)
    asked = question.id, name, question.text, question.answers
    return Reply(*asked, said.answer, f1, said.supported, said.confidence, by_adapter, seconds)


def _baselines(engine: lorakiln.Engine, questions: Sequence[Question]) -> Iterator[Reply]:
    if engine.view.snapshot.recipe.train.recites:  # otherwise they are `parametric`
        bare = lorakiln.Engine(engine.view.store.uri, config={"ask.reader": None})
        yield from (_ask(bare, q, "parametric", "the adapter's own words") for q in questions)
    cases = [(q.text, engine.search(q.text, 1).sources[0].text) for q in questions]
    for name, baseline in BASELINES.items():
        for q, said in zip(questions, baseline(cases), strict=True):
            yield Reply(q.id, name, q.text, q.answers, said, score(said, q.answers).f1)


def _quality(by_mode: dict[str, list[Reply]]) -> None:
    scored = {mode: [each for each in own if each.answers] for mode, own in by_mode.items()}
    f1 = {mode: 100 * fmean(each.f1 for each in own) for mode, own in scored.items() if own}
    best = max(f1.get(name, 0) for name in ("flan-t5-base", "distilbert-squad"))
    header("answers from", "F1", "less reader's", "of the better baseline's", "right")
    for mode, mean in f1.items():
        share = f"{mean / best:.0%}" if best else "-"
        right = count(each.is_right for each in scored[mode])
        row(mode, f"{mean:.1f}", f"{mean - f1['reader']:+.1f}", share, right)
    header("mode", "by adapters", "right of those", "supported", "right of those", "declined")
    for mode in MODES:
        row(
            mode,
            count(each.by_adapter for each in scored[mode]),
            count(each.is_right for each in scored[mode] if each.by_adapter),
            count(each.supported for each in scored[mode]),
            count(each.is_right for each in scored[mode] if each.supported),
            count(not each.supported for each in by_mode[mode] if not each.answers),
        )


def _cost(by_mode: dict[str, list[Reply]]) -> None:
    seconds = {mode: fmean(each.cpu_seconds for each in by_mode[mode]) for mode in MODES}
    header("mode", "CPU seconds a question", "times reader's")
    for mode, mean in seconds.items():
        row(mode, f"{mean:.3f}", f"{mean / seconds['reader']:.2f}")


def _calibration(replies: Sequence[Reply]) -> None:
    header("auto's confidence from", "mean confidence", "right")
    for low, high in pairwise(BINS):
        if inside := [each for each in replies if low <= each.confidence < high]:
            confidence = fmean(each.confidence for each in inside)
            row(str(low), f"{confidence:.2f}", count(each.is_right for each in inside))


@torch.inference_mode()
def _flan(cases: Cases) -> list[str]:
    """Reads with the prompt in which it answers its own questions in a bake."""
    folder = find_model(Model(model=FLAN)).folder
    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForSeq2SeqLM.from_pretrained(folder),
    )
    prompts = [f"Answer the question from the text.\nText: {t}\nQuestion: {q}" for q, t in cases]
    order, said = sorted(range(len(cases)), key=lambda n: len(prompts[n])), dict[int, str]()
    for batch in (order[n : n + 8] for n in range(0, len(order), 8)):
        inputs = tokenizer([prompts[n] for n in batch], padding=True, return_tensors="pt")
        replies = model.generate(**inputs, max_new_tokens=64, do_sample=False)
        said |= zip(batch, tokenizer.batch_decode(replies, skip_special_tokens=True), strict=True)
    return [said[n] for n in range(len(cases))]


def _distilbert(cases: Cases) -> list[str]:
    reader = SpanReader(find_model(Model(model=DISTILBERT)).folder)
    best = (reader.read(question, text)[0].spans[0] for question, text in cases)
    return [text[span.start : span.end] for (_, text), span in zip(cases, best, strict=True)]


def _best_sentence(question: str, text: str) -> str:
    return max(sentences(text), key=lambda sentence: len(stems(sentence) & stems(question)))


BASELINES: dict[str, Callable[[Cases], list[str]]] = {
    "flan-t5-base": _flan,
    "distilbert-squad": _distilbert,
    "the top passage": lambda cases: [text for _, text in cases],
    "its best sentence": lambda cases: [_best_sentence(*case) for case in cases],
}

if __name__ == "__main__":
    main()
