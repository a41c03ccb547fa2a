"""Finds the span of a text that answers a question, with a model trained on SQuAD."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForQuestionAnswering

from lorakiln.models.loading import load_model, load_tokenizer

WINDOW, OVERLAP = 384, 96
"""A longer text is read in windows of so many tokens, which overlap."""
MAX_QUESTION_TOKENS = 128
MAX_SPAN_TOKENS = 60
CANDIDATES = 30
_AS_TEXT = {"return_offsets_mapping": True, "split_special_tokens": True}


@dataclass(frozen=True)
class ScoredSpan:
    start: int
    end: int
    probability: float
    """The probability that this span is the answer, given that the text has one."""


@dataclass(frozen=True)
class SpanScores:
    spans: list[ScoredSpan]
    """The likeliest come first. A text without tokens has none."""
    log_odds: float
    """The log odds that any of the spans is the answer, against the text having none."""


class SpanReader:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder)
        self._lock = threading.Lock()  # truncation is a switch on the tokenizer, not an argument
        advice = "ask.reader must be a model for extractive question answering"
        self._model = load_model(AutoModelForQuestionAnswering, folder, "auto", advice)

    def token_ends(self, text: str) -> list[int]:
        with self._lock:
            tokens = self._tokenizer(text, add_special_tokens=False, verbose=False, **_AS_TEXT)
        return [end for _, end in tokens["offset_mapping"]]

    def fits(self, question: str) -> bool:
        return len(self.token_ends(question)) <= MAX_QUESTION_TOKENS

    @torch.inference_mode()
    def read(self, question: str, text: str) -> tuple[SpanScores, int]:
        """Returns the scores of the window that likeliest has an answer, and the tokens read."""
        if len(ends := self.token_ends(question)) > MAX_QUESTION_TOKENS:
            question = question[ends[-MAX_QUESTION_TOKENS] :]  # it ends with what it asks
        with self._lock:
            windows = self._tokenizer(
                question,
                text,
                truncation="only_second",
                max_length=WINDOW,
                stride=OVERLAP,
                return_overflowing_tokens=True,
                **_AS_TEXT,
            )
        scores = []
        for n in range(len(windows["input_ids"])):
            names = self._tokenizer.model_input_names
            inputs = {k: torch.tensor([windows[k][n]], device=self._model.device) for k in names}
            output = self._model(**inputs)
            logits_2t = torch.cat([output.start_logits, output.end_logits]).float().cpu().numpy()
            places = [t for t, part in enumerate(windows.sequence_ids(n)) if part == 1]
            scores.append(_scores(logits_2t, places, windows["offset_mapping"][n]))
        return max(scores, key=lambda each: each.log_odds), sum(map(len, windows["input_ids"]))


def _scores(
    logits_2t: NDArray[np.float32], places: list[int], offsets: Sequence[tuple[int, int]]
) -> SpanScores:
    if not places:
        return SpanScores([], -np.inf)
    start_p, end_p = logits_2t[:, places].astype(np.float64)
    length_pp = np.arange(len(places))[None] - np.arange(len(places))[:, None]
    is_span_pp = (length_pp >= 0) & (length_pp < MAX_SPAN_TOKENS)
    score_s = np.where(is_span_pp, start_p[:, None] + end_p[None], -np.inf).ravel()
    best_c = np.argsort(-score_s)[: min(CANDIDATES, is_span_pp.sum())]
    total = np.logaddexp.reduce(score_s[best_c])
    spans = [
        ScoredSpan(
            offsets[places[first]][0], offsets[places[last]][1], float(np.exp(score - total))
        )
        for first, last, score in zip(*np.divmod(best_c, len(places)), score_s[best_c], strict=True)
    ]
    return SpanScores(spans, float(total - logits_2t[:, 0].sum()))  # token 0 stands for no answer
