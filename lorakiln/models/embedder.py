"""Turns passages and questions into unit vectors."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, chain
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device
from torch import Tensor, nn
from torch.nn.functional import normalize

from lorakiln.models.hardware import best_device
from lorakiln.models.loading import loading
from lorakiln.schemas.adapter import Adapter, Matrix
from lorakiln.schemas.config import Embed
from lorakiln.schemas.records import Passage

Tuning = dict[str, tuple[Tensor, Tensor]]
"""Holds a tuned query encoder's LoRA: A and B for each linear layer, and for the output."""
OUTPUT = "output"

_UNRELATED = {
    "How long should rice be boiled?": "The senate passed the budget after a long night's debate.",
    "Who won the chess final?": "Copper pipes expand when hot water runs through them.",
    "Where is the nearest dentist?": "Glaciers carved the valley during the last ice age.",
    "Why did the build fail?": "The violinist made her debut at the age of eleven.",
    "When are taxes due?": "Owls hunt at night, and swallow small prey whole.",
}
"""Pairs each question with a text that has nothing to do with any of the questions."""


class Embedder:
    def __init__(self, folder: Path, settings: Embed) -> None:
        self._settings = settings
        with loading(folder):
            self._model = SentenceTransformer(
                str(folder),
                device=str(best_device()),
                local_files_only=True,
                model_kwargs={"dtype": torch.float32, "use_safetensors": True},
            )

    def passages(self, passages: Sequence[Passage]) -> list[Matrix]:
        """Returns each passage's vectors: one for as much as the model reads, and any windows'."""
        texts = [[passage.titled, *self._windows(passage)] for passage in passages]
        vectors_md = self._model.encode_document(
            [*chain.from_iterable(texts)],
            prompt=self._settings.passage_prompt,
            normalize_embeddings=True,
            show_progress_bar=False,
        )
        return np.split(vectors_md, [*accumulate(map(len, texts[:-1]))])

    def _windows(self, passage: Passage) -> Iterator[str]:
        """Yields the text past the model's limit, in overlapping pieces under the title.

        A piece has half of the limit, which leaves room for the title and dilutes a fact less.
        """
        whole = passage.titled
        if not self._settings.windows or len(whole.encode()) <= (limit := self._limit):
            return
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        spans = self._model.tokenizer(whole, **options)["offset_mapping"]
        size, overlap = limit // 2, limit // 8
        for first in range(limit, len(spans), size - overlap):
            own = spans[first - overlap : first - overlap + size]
            text = whole[own[0][0] : own[-1][1]]
            yield replace(passage, title=passage.title[-size:], text=text).titled

    @cached_property
    def _limit(self) -> int:
        """Returns how many of a passage's tokens fit beside the prompt and the special ones."""
        shortest = self._model.preprocess(["a"], prompt=self._settings.passage_prompt)["input_ids"]
        most = min(self._model.max_seq_length or math.inf, sys.maxsize)  # some models have no limit
        return int(most) - shortest.shape[-1]

    def has_word(self, word: str) -> bool:
        """Says whether the word is common enough for a token of its own, as many names are."""
        return len(self._model.tokenizer.encode(word, add_special_tokens=False)) == 1

    def question(self, question: str, tuning: Tuning | None = None) -> Matrix:
        if tuning:
            with torch.inference_mode():
                return self.tuned([question], tuning)[0].cpu().numpy()
        return self._model.encode_query(
            question,
            prompt=self._settings.query_prompt,
            normalize_embeddings=True,
            show_progress_bar=False,
        )

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """Maps each module that a tuning adapts to its input and output widths."""
        linears = {n: m for n, m in self._model.named_modules() if isinstance(m, nn.Linear)}
        shapes = {
            n: (m.in_features, m.out_features) for n, m in linears.items() if "pooler" not in n
        }
        return shapes | {OUTPUT: (width := len(self.question("")), width)}

    def tuning(self, adapter: Adapter) -> Tuning:
        """Puts the adapter on the device, with its scale in B."""
        on_device = partial(torch.tensor, dtype=torch.float32, device=self._model.device)
        factors = adapter.factors.items()
        return {name: (on_device(a), on_device(b) * adapter.scale) for name, (a, b) in factors}

    def tuned(self, questions: Sequence[str], tuning: Tuning) -> Tensor:
        """Returns the questions' unit vectors, which gradients flow through to the tuning."""

        def adapt(name: str, x: Tensor, y: Tensor) -> Tensor:
            a_ri, b_or = tuning[name]
            return y + x @ a_ri.T @ b_or.T

        model = self._model.eval()
        prompt = self._settings.query_prompt or model.prompts["query"]
        features = model.preprocess(list(questions), prompt=prompt, task="query")
        with ExitStack() as hooks:
            for name in tuning.keys() - {OUTPUT}:
                hooks.enter_context(
                    model.get_submodule(name).register_forward_hook(
                        lambda _, inputs, y, name=name: adapt(name, inputs[0], y)
                    )
                )
            vectors_nd = model(batch_to_device(features, model.device), task="query")[
                "sentence_embedding"
            ]
        return normalize(adapt(OUTPUT, vectors_nd, vectors_nd))

    @cached_property
    def baseline_cosine(self) -> float:
        """Returns the cosine of unrelated texts: about 0 for some embedders, and 0.7 for others."""
        unrelated = [Passage("", 0, "", text) for text in _UNRELATED.values()]
        texts_nd = np.concatenate(self.passages(unrelated))
        return min(0.99, fmean((texts_nd @ self.question(each)).mean() for each in _UNRELATED))
