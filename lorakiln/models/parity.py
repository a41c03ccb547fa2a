"""Tries a faster way to run a model, and keeps it only if it gives the model's own numbers."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lorakiln.models.device_errors import as_unavailable
from lorakiln.models.forward import paged_logits
from lorakiln.models.hardware import to_device
from lorakiln.models.loading import context_length
from lorakiln.models.ops.fused import fuse_layers
from lorakiln.models.ops.kv_cache import PAGED_ATTENTION, AttentionMetadata, KVCache
from lorakiln.schemas.errors import ConfigError, brief

_LOGITS_TOLERANCE, _HALF_LOGITS_TOLERANCE = 0.002, 0.15
_SHORT_WINDOW = 4


def unsuitable(model: PreTrainedModel, why: str) -> ConfigError:
    return ConfigError(
        f"the model in {model.name_or_path}, of type {model.config.model_type}, can't carry "
        f"adapters: {why}; set base.model to another causal language model"
    )


def attempt(model: PreTrainedModel, change: Callable[[], object]) -> str | None:
    """Makes a change to the model. If that raises, it is undone, and the reason is returned."""
    restore = restorer(model)
    try:
        change()
    except Exception as error:  # an unknown model may raise anything
        if as_unavailable(error):
            raise
        restore()
        return brief(error)
    return None


def restorer(model: PreTrainedModel) -> Callable[[], None]:
    """Returns a function that gives the model its present modules and attention back."""
    attention = model.config._attn_implementation
    children = [(module, dict(module._modules)) for module in model.modules()]

    def restore() -> None:
        for module, own in children:
            module._modules.update(own)
        if model.config._attn_implementation != attention:
            model.set_attn_implementation(attention)

    return restore


def probe_tokens(model: PreTrainedModel, count: int) -> list[int]:
    """Returns fixed tokens from inside the vocabulary, whose two ends hold the special ones."""
    size = model.config.get_text_config().vocab_size
    return random.Random(0).choices(range(size // 16, size // 2), k=count)


@contextmanager
def short_windows(model: PreTrainedModel) -> Iterator[None]:
    """Shortens the model's attention windows, so that a few tokens show whether they are kept."""
    config, before = model.config.get_text_config(), []
    for holder in (config, *model.modules()):
        for name in ("sliding_window", "attention_chunk_size"):
            size = vars(holder).get(name)
            if isinstance(size, int) and _SHORT_WINDOW < size < context_length(config):
                before.append((holder, name, size))
                setattr(holder, name, _SHORT_WINDOW)
    try:
        yield
    finally:
        for holder, name, size in before:
            setattr(holder, name, size)


def is_half(model: PreTrainedModel) -> bool:
    return model.dtype in (torch.bfloat16, torch.float16)


def require_close(what: str, ours: Tensor, theirs: Tensor, tolerance: float) -> None:
    """Raises ValueError if `ours` is off by more than this share of the norm of `theirs`."""
    error = ((ours.float() - theirs.float()).norm() / theirs.float().norm().clamp(min=1e-20)).item()
    if not error <= tolerance:
        raise ValueError(f"{what} are off by {error:.1%}")


def require_logits(model: PreTrainedModel, ours_lv: Tensor, theirs_lv: Tensor) -> None:
    """Raises ValueError unless the logits differ only as the model's precision explains."""
    tolerance = _HALF_LOGITS_TOLERANCE if is_half(model) else _LOGITS_TOLERANCE
    ours_lv, theirs_lv = (x.float() - x.float().mean(1, True) for x in (ours_lv, theirs_lv))
    require_close("its logits", ours_lv, theirs_lv, tolerance)


@torch.no_grad()
def page(model: PreTrainedModel) -> None:
    """Gives the model paged attention and fused layers, and raises if that changes its logits."""
    if not model._can_set_attn_implementation():
        raise ValueError("its attention can't be replaced")
    tokens, cache = probe_tokens(model, 12), KVCache()
    neighbour, slots = cache.allocate(3), cache.allocate(len(tokens))

    def paged(new: list[int], *sequences: tuple[list[int], int]) -> Tensor:
        metadata = AttentionMetadata(cache, sequences, model.device)
        tokens_t, wanted_l = to_device([new, range(len(new))], model.device)
        return paged_logits(model, tokens_t, wanted_l, metadata)

    def poison(_: nn.Module, __: Any, embedded_1td: Tensor) -> None:
        embedded_1td[:, :3] = torch.nan  # which shows the least leak, in any precision

    with short_windows(model):
        own_tv = model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0]
        model.set_attn_implementation(PAGED_ATTENTION)
        fuse_layers(model)
        with model.get_input_embeddings().register_forward_hook(poison):
            prefill_tv = paged(tokens[:3] + tokens[:10], (neighbour, 3), (slots[:10], 10))[3:]
        if prefill_tv.isnan().any():
            raise ValueError("its tokens mix outside attention")
        require_logits(model, torch.cat([prefill_tv, paged(tokens[10:], (slots, 2))]), own_tv)
