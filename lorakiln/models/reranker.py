"""Scores texts by reading each together with the question."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder
from transformers import AutoConfig

from lorakiln.models.compute import ComputeThread
from lorakiln.models.hardware import best_device
from lorakiln.models.loading import loading

BATCH = 8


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

    def log_odds(self, question: str, texts: Sequence[str], compute: ComputeThread) -> list[float]:
        """Returns each text's score. It batches by length, and lets others compute in between."""
        order_n, scores_n = np.argsort([-len(text) for text in texts]), np.zeros(len(texts))
        for places in (order_n[n : n + BATCH] for n in range(0, len(texts), BATCH)):
            pairs = [(question, texts[n]) for n in places]
            predict = partial(self._model.predict, pairs, show_progress_bar=False)
            scores_n[places] = compute.run(predict)
        return scores_n.tolist()
