"""Turns passages and questions into unit vectors."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device
from torch import Tensor, nn
from torch.nn.functional import normalize

from lorakiln.models.hardware import best_device
from lorakiln.models.loading import loading
from lorakiln.schemas.adapter import Adapter, Matrix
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
    def __init__(self, folder: Path) -> None:
        with loading(folder):
            self._model = SentenceTransformer(
                str(folder),
                device=str(best_device()),
                local_files_only=True,
                model_kwargs={"dtype": torch.float32, "use_safetensors": True},
            )

    def passages(self, passages: Sequence[Passage]) -> Matrix:
        texts = [passage.titled for passage in passages]
        return self._model.encode_document(
            texts, normalize_embeddings=True, show_progress_bar=False
        )

    def question(self, question: str, tuning: Tuning | None = None) -> Matrix:
        if tuning:
            with torch.inference_mode():
                return self.tuned([question], tuning)[0].cpu().numpy()
        return self._model.encode_query(
            question, normalize_embeddings=True, show_progress_bar=False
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
        prompt = model.prompts.get("query") or model.prompts.get(model.default_prompt_name or "")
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
        texts_nd = self.passages([Passage("", 0, "", text) for text in _UNRELATED.values()])
        return min(0.99, fmean((texts_nd @ self.question(each)).mean() for each in _UNRELATED))
