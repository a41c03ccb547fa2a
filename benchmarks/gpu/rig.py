"""Random models of a named shape, and the samples that they are given. Nothing is downloaded."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)

from benchmarks.speed.training import samples
from lorakiln.models.chat import Chat
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.lora import AdapterLayout
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Config, Train
from lorakiln.schemas.settings import resolve
from lorakiln.training.model import PackedModel

AUGMENTATIONS = samples(Path(__file__).parents[1] / "data/augmentations.jsonl")
_CHATML = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\n' + m.content + '<|end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)
_SPECIAL = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


class Rig:
    def __init__(self, shape: str, compiler: str | None = None) -> None:
        """`compiler` names torch.compile's back end. Without one, nothing is compiled."""
        self.shape, self.compiler = shape, compiler
        self.device = best_device()
        self.dtype = compute_dtype("auto", self.device)
        self.is_gpu = self.device.type == "cuda"
        self.chat = Chat(tokenizer())

    def model(self, dtype: torch.dtype | None = None, layers: int | None = None) -> PreTrainedModel:
        """The same weights each time. Each caller takes its model over, and so gets its own."""
        return _random_model(self.shape, dtype or self.dtype, self.device, layers)

    def exact_model(self) -> PreTrainedModel:
        """In float32, where rounding hides no fault, and so with at most four layers."""
        return self.model(torch.float32, layers=4)

    def t5(self, dtype: torch.dtype | None = None) -> PreTrainedModel:
        shape = "tiny-t5" if self.shape == "tiny" else "flan-t5-base"
        return _random_model(shape, dtype or self.dtype, self.device, None)

    def packed(self) -> PackedModel:
        """As a bake has it."""
        return PackedModel.at("auto", self.model(), self.chat)

    @cached_property
    def config(self) -> Config:
        return resolve("gpu" if self.is_gpu else "laptop", None, None)

    def recipe(self, **changes: Any) -> Train:
        return self.config.train.model_copy(update=changes)


@contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Makes a CPU pack in buckets, and do without its own kernels."""
    with (
        patch("lorakiln.training.packing.BUCKETED_ON", ("cpu", "cuda")),
        patch("lorakiln.training.model.kernels_for", return_value=None),
    ):
        yield


def random_adapter(model: PreTrainedModel, seed: int) -> Adapter:
    layout, generator = AdapterLayout(model), torch.Generator().manual_seed(seed)
    noise_rp = torch.randn(4, layout.width, generator=generator)
    return layout.to_adapter(noise_rp * 0.3 / model.config.hidden_size**0.5, 8)


def tokenizer() -> PreTrainedTokenizerFast:
    """It knows the samples' words, so that they are about as long as under a real tokenizer."""
    return copy.deepcopy(_tokenizer())


@cache
def _tokenizer() -> PreTrainedTokenizerFast:
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2048,
        special_tokens=["<pad>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [each.text for each in AUGMENTATIONS] + ["user\n", "assistant\n"] * 99
    texts += [text for each in AUGMENTATIONS for p in each.pairs for text in (p.question, p.answer)]
    backend.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        eos_token="<|end|>",
        chat_template=_CHATML,
        model_max_length=2048,
    )


def _random_model(
    shape: str, dtype: torch.dtype, device: torch.device, layers: int | None
) -> PreTrainedModel:
    settings = json.loads((Path(__file__).parent / f"shapes/{shape}.json").read_text()) | _SPECIAL
    if layers:
        settings["num_hidden_layers"] = min(layers, settings["num_hidden_layers"])
    if is_t5 := settings["model_type"] == "t5":
        settings["decoder_start_token_id"] = 0
    kind = AutoModelForSeq2SeqLM if is_t5 else AutoModelForCausalLM
    torch.manual_seed(0)
    with device:
        model = kind.from_config(AutoConfig.for_model(**settings), dtype=dtype)
    if is_t5:  # tied to random embeddings, it would only repeat its input
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 16)
    return model.eval().requires_grad_(False)
