"""Says how likely one text follows from another, with a cross-encoder trained on NLI."""

from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification

from lorakiln.models.hardware import best_device
from lorakiln.models.loading import load_tokenizer, loading

MAX_TOKENS = 512


class Entailment:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder)
        with loading(folder):
            model = AutoModelForSequenceClassification.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            )
            labels = {label.lower(): n for n, label in model.config.id2label.items()}
            if "entailment" not in labels:
                raise ValueError("ask.entailment_judge must have the label entailment")
            self._model, self._label = model.eval().to(best_device()), labels["entailment"]

    @torch.inference_mode()
    def both_ways(self, one: str, other: str) -> float:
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
        return logits_2l.log_softmax(1)[:, self._label].min().item()
