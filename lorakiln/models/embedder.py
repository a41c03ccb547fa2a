"""Turns passages and questions into unit vectors."""

from collections.abc import Sequence
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

from lorakiln.models.hardware import best_device
from lorakiln.models.loading import loading
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.records import Passage, titled


class Embedder:
    def __init__(self, folder: Path) -> None:
        with loading(folder):
            self._model = SentenceTransformer(
                str(folder),
                device=str(best_device()),
                local_files_only=True,
                model_kwargs={"dtype": torch.float32, "use_safetensors": True},
            )

    def passages(self, passages: Sequence[Passage]) -> Matrix:
        texts = [titled(passage.title, passage.text) for passage in passages]
        return self._model.encode_document(
            texts, normalize_embeddings=True, show_progress_bar=False
        )

    def question(self, question: str) -> Matrix:
        return self._model.encode_query(
            question, normalize_embeddings=True, show_progress_bar=False
        )
