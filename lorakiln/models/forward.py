"""Runs a causal model's forward pass, with its head applied only where logits are wanted."""

from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from lorakiln.models.ops.kv_cache import AttentionMetadata


def forward(
    model: PreTrainedModel, tokens_nt: Tensor, wanted_l: Tensor, **options: Any
) -> tuple[Tensor, Any]:
    """Returns the logits at these places among the n * t tokens, and the model's whole output.

    Not every model takes `logits_to_keep`, so the head's input is cut down instead.
    """
    head = model.get_output_embeddings()
    # Registering a hook would break torch.compile's graph.
    vars(head)["forward"] = lambda x: type(head).forward(head, x.flatten(0, -2)[None, wanted_l])
    try:
        output = model(input_ids=tokens_nt, **{"use_cache": False} | options)
    finally:
        vars(head).pop("forward")
    return output.logits.squeeze(0), output


def paged_logits(
    model: PreTrainedModel, tokens_t: Tensor, wanted_l: Tensor, attn_metadata: AttentionMetadata
) -> Tensor:
    """Returns the logits of a model with paged attention, for the sequences in one row."""
    layout = {"position_ids": attn_metadata.positions_t[None], "attn_metadata": attn_metadata}
    return forward(model, tokens_t[None], wanted_l, **layout)[0]
