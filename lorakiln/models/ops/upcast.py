"""Makes a model's own attention, which augmenters and teachers run, keep its scores in float32."""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel


def with_float32_scores(model: PreTrainedModel) -> PreTrainedModel:
    """Returns the model, changed in place so that its attention scores are float32."""
    own = model.config._attn_implementation
    # CUDA's fused kernels keep float32 scores themselves. A CPU's do too, but several times slower.
    if model.dtype == torch.float32 or (own != "eager" and model.device.type == "cuda"):
        return model
    if model._can_set_attn_implementation():
        model.set_attn_implementation(f"lorakiln_float32_{own}")
    elif own == "eager":  # this architecture's attention can't be replaced
        model.float()
    return model


def _in_float32(
    own: str, module: nn.Module, query: Tensor, *arguments: Any, **options: Any
) -> tuple[Tensor, None]:
    if own == "eager":  # each architecture has one of its own
        attention = sys.modules[type(module).__module__].eager_attention_forward
    else:
        attention = AttentionInterface()[own]
    options = {name: _upcast(value) for name, value in options.items()}
    output, _ = attention(module, query.float(), *map(_upcast, arguments), **options)
    return output.to(query.dtype), None


def _upcast(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


for _own in ("eager", "sdpa"):
    AttentionInterface.register(f"lorakiln_float32_{_own}", partial(_in_float32, _own))
    AttentionMaskInterface.register(f"lorakiln_float32_{_own}", AttentionMaskInterface()[_own])
