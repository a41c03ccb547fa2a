"""Scores `auto`, `parametric` and `reader` beside readers that need no bake, in one run.

The baselines get the store's top passage. Rows without answers are scored as unanswerable.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import lorakiln
from benchmarks.tables import header, row
from lorakiln.evaluation.metrics import score
from lorakiln.evaluation.summary import is_right
from lorakiln.models.hub import find_model
from lorakiln.models.span_reader import SpanReader
from lorakiln.schemas.config import Model
from lorakiln.schemas.scores import Evaluation
from lorakiln.text.english import stems
from lorakiln.text.sentences import sentences

FLAN, DISTILBERT = "google/flan-t5-base", "distilbert/distilbert-base-cased-distilled-squad"
BINS = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.01)
Cases = Sequence[tuple[str, str]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, help="write every answer as JSON Lines")
    arguments = parser.parse_args()
    asked = (arguments.questions, arguments.store)
    ours = lorakiln.evaluate(*asked, ["auto", "parametric", "reader"], progress=False)
    bare = lorakiln.evaluate(*asked, ["parametric"], config={"ask.reader": None}, progress=False)
    answerable = [question for question in ours.questions if question.answers]
    engine = lorakiln.Engine(arguments.store)
    cases = [(q.text, engine.search(q.text, 1).sources[0].text) for q in answerable]
    answers = [asdict(each) for each in ours.predictions]
    answers += [asdict(each) | {"mode": "adapter's own words"} for each in bare.predictions]
    for name, baseline in BASELINES.items():
        for question, said in zip(answerable, baseline(cases), strict=True):
            f1 = score(said, question.answers).f1
            answers.append({"id": question.id, "mode": name, "answer": said, "f1": f1})
    if arguments.out:
        arguments.out.write_text("".join(json.dumps(each) + "\n" for each in answers))
    ids = {question.id for question in answerable}
    header("answers from", "F1")
    for mode in dict.fromkeys(each["mode"] for each in answers) if ids else ():
        row(
            mode,
            f"{fmean(100 * a['f1'] for a in answers if a['mode'] == mode and a['id'] in ids):.1f}",
        )
    _doubt(ours)


def _doubt(evaluation: Evaluation) -> None:
    measures = ("supported", "right_if_supported", "declined", "by_adapter", "latency")
    header("mode", *measures)
    for mode, scores in evaluation.modes.items():
        values = (getattr(scores, measure) for measure in measures)
        row(mode, *("-" if value is None else f"{value:.2f}" for value in values))
    header("auto's confidence from", "answers", "mean confidence", "right")
    own = [each for each in evaluation.predictions if each.mode == "auto"]
    for low, high in pairwise(BINS):
        if inside := [each for each in own if low <= each.confidence < high]:
            means = (fmean(each.confidence for each in inside), fmean(map(is_right, inside)))
            row(str(low), str(len(inside)), *(f"{mean:.2f}" for mean in means))


@torch.inference_mode()
def _flan(cases: Cases) -> list[str]:
    """Reads with the prompt in which it answers its own questions in a bake."""
    folder = find_model(Model(model=FLAN)).folder
    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForSeq2SeqLM.from_pretrained(folder),
    )
    prompts = [f"Answer the question from the text.\nText: {t}\nQuestion: {q}" for q, t in cases]
    order, said = sorted(range(len(cases)), key=lambda n: len(prompts[n])), {}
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
