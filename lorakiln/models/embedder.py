"""Turns passages and questions into unit vectors."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean

import torch
from sentence_transformers import SentenceTransformer

from lorakiln.models.hardware import best_device
from lorakiln.models.loading import loading
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.records import Passage, titled

_UNRELATED = {
    "How long should rice be boiled?": "The senate passed the budget after a long night's debate.",
    "Who won the chess final?": "Copper pipes expand when hot water runs through them.",
    "Where is the nearest dentist?": "Glaciers carved the valley during the last ice age.",
    "Why did the build fail?": "The violinist made her debut at the age of eleven.",
    "When are taxes due?": "Owls hunt at night, and swallow small prey whole.",
}
"""Pairs each question with a text that has nothing to do with any of the questions."""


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

    @cached_property
    def baseline_cosine(self) -> float:
        """Returns the cosine of unrelated texts: about 0 for some embedders, and 0.7 for others."""
        texts_nd = self.passages([Passage("", 0, "", text) for text in _UNRELATED.values()])
        return min(0.99, fmean((texts_nd @ self.question(each)).mean() for each in _UNRELATED))
