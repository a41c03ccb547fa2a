"""Says how likely one text follows from another, with a cross-encoder trained on NLI."""

from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification

from lorakiln.models.loading import load_model, load_tokenizer
from lorakiln.schemas.errors import ConfigError

MAX_TOKENS = 512
_ADVICE = "ask.entailment_judge must be a classifier with the label entailment"


class Entailment:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder)
        self._model = load_model(AutoModelForSequenceClassification, folder, advice=_ADVICE)
        self._labels = {label.lower(): n for n, label in self._model.config.id2label.items()}
        if "entailment" not in self._labels:
            raise ConfigError(f"the model in {folder} can't be loaded: {_ADVICE}")

    @torch.inference_mode()
    def same_question(self, one: str, other: str) -> float:
        """Returns the logprob of entailment, in the direction in which that is less likely."""
        inputs = self._tokenizer(
            [one, other],
            [other, one],
            padding=True,
            truncation=True,
            max_length=MAX_TOKENS,
            split_special_tokens=True,
            return_tensors="pt",
        )
        logits_2l = self._model(**inputs.to(self._model.device)).logits
        return logits_2l.log_softmax(1)[:, self._labels["entailment"]].min().item()
