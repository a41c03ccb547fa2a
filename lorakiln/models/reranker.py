"""Scores texts by reading each together with the question."""

from collections.abc import Sequence
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder
from transformers import AutoConfig

from lorakiln.models.hardware import best_device
from lorakiln.models.loading import loading


class Reranker:
    def __init__(self, folder: Path) -> None:
        with loading(folder):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            # Any other model would be given a head of random weights.
            if "SequenceClassification" not in str(config.architectures) or config.num_labels != 1:
                raise ValueError("a reranker must be a cross-encoder that gives one score")
            self._model = CrossEncoder(
                str(folder),
                device=str(best_device()),
                local_files_only=True,
                activation_fn=torch.nn.Identity(),
                model_kwargs={"dtype": torch.float32, "use_safetensors": True},
            )

    def log_odds(self, question: str, texts: Sequence[str]) -> list[float]:
        pairs = [(question, text) for text in texts]
        return self._model.predict(pairs, batch_size=8, show_progress_bar=False).tolist()
