"""Answers the augmenter's questions with an extractive model, which needs no decoding."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForQuestionAnswering

from lorakiln.augmentation.backends.base import Reading
from lorakiln.models.hardware import prefers_int8
from lorakiln.models.loading import load_model, load_tokenizer
from lorakiln.models.ops.int8 import CALIBRATION_TEXT, Int8Matrix, recording
from lorakiln.models.ops.native import kernels_for
from lorakiln.models.span_reader import WINDOW, span_scores
from lorakiln.schemas.config import Precision

BATCH_TOKENS = 1024
MIN_LOG_ODDS, SURE_LOG_ODDS = -3.0, 6.0
"""Against there being none, an answer needs the first odds, and is sure from the second."""


class _Int8Layer(nn.Module):
    def __init__(self, product: Int8Matrix) -> None:
        super().__init__()
        self._product = product

    def forward(self, x: Tensor) -> Tensor:
        return self._product(x)


class ExtractiveReader:
    def __init__(self, folder: Path, precision: Precision) -> None:
        self._tokenizer = load_tokenizer(folder)
        advice = "augment.reader must be a model for extractive question answering"
        self._model = load_model(AutoModelForQuestionAnswering, folder, precision, advice)
        if prefers_int8(precision, self._model.device):
            self._quantize()

    @torch.inference_mode()
    def __call__(self, cases: Sequence[tuple[str, str]]) -> list[Reading]:
        """Returns for each question and text the answer, in the text's words."""
        answers = [Reading("")] * len(cases)
        if not cases:
            return answers
        encoded = self._tokenizer(
            [question for question, _ in cases],
            [text for _, text in cases],
            truncation=True,
            max_length=WINDOW,
            return_offsets_mapping=True,
            split_special_tokens=True,
        )
        names, device = self._tokenizer.model_input_names, self._model.device
        for batch in _batches([len(tokens) for tokens in encoded["input_ids"]]):
            inputs = {k: torch.tensor([encoded[k][n] for n in batch], device=device) for k in names}
            output = self._model(**inputs)
            logits_b2t = torch.stack([output.start_logits, output.end_logits], dim=1)
            for n, logits_2t in zip(batch, logits_b2t.float().cpu().numpy(), strict=True):
                places = [t for t, part in enumerate(encoded.sequence_ids(n)) if part == 1]
                scores = span_scores(logits_2t, places, encoded["offset_mapping"][n])
                if scores.log_odds > MIN_LOG_ODDS:
                    answer = cases[n][1][scores.spans[0].start : scores.spans[0].end]
                    answers[n] = Reading(answer, scores.log_odds > SURE_LOG_ODDS)
        return answers

    @torch.no_grad()
    def _quantize(self) -> None:
        model = self._model
        if not (kernels := kernels_for(model.device, model.dtype)):
            return
        question, _, text = CALIBRATION_TEXT.partition("? ")
        with recording(model) as seen:
            model(**self._tokenizer(f"{question}?", text, return_tensors="pt"))
        for name, (x, _) in seen.items():
            linear = model.get_submodule(name)
            if kernels.supports(*linear.weight.shape):
                product = Int8Matrix(kernels, linear.weight, linear.bias, x)
                model.set_submodule(name, _Int8Layer(product))


def _batches(lengths: list[int]) -> list[list[int]]:
    """Returns batches of indices whose lengths are equal, so that nothing is padded."""
    batches = []
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    for length, group in groupby(order, lengths.__getitem__):
        alike, size = list(group), BATCH_TOKENS // length
        batches += [alike[start : start + size] for start in range(0, len(alike), size)]
    return batches
