"""Scores passages by reading each together with the question."""

from collections.abc import Sequence
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder
from transformers import AutoConfig

from lorakiln.models.hardware import best_device
from lorakiln.models.loading import loading
from lorakiln.schemas.records import Passage, titled


class Reranker:
    def __init__(self, folder: Path) -> None:
        with loading(folder):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            # Any other model would be given a head of random weights.
            if "SequenceClassification" not in str(config.architectures) or config.num_labels != 1:
                raise ValueError("ask.reranker must be a cross-encoder that gives one score")
            self._model = CrossEncoder(
                str(folder),
                device=str(best_device()),
                local_files_only=True,
                activation_fn=torch.nn.Identity(),
                model_kwargs={"dtype": torch.float32, "use_safetensors": True},
            )

    def log_odds(self, question: str, passages: Sequence[Passage]) -> list[float]:
        pairs = [(question, titled(passage.title, passage.text)) for passage in passages]
        return self._model.predict(pairs, batch_size=8, show_progress_bar=False).tolist()
