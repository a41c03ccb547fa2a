"""Lists the base models that can carry adapters, by the `model_type` in their config."""

from lorakiln.schemas.errors import ConfigError

_GATED = ("gate_proj", "up_proj", "down_proj")
_FEED_FORWARD = {
    "llama": _GATED,
    "mistral": _GATED,
    "qwen2": _GATED,
    "qwen3": _GATED,
    "gemma": _GATED,
    "gemma2": _GATED,
    "gemma3_text": _GATED,
    "phi": ("fc1", "fc2"),
    "phi3": ("gate_up_proj", "down_proj"),
}


def feed_forward_projections(model_type: str, name: str) -> tuple[str, ...]:
    if model_type not in _FEED_FORWARD:
        raise ConfigError(
            f"the base model {name} has the architecture {model_type!r}, which lorakiln can't "
            f"train adapters for; choose a model of type {', '.join(_FEED_FORWARD)}"
        )
    return _FEED_FORWARD[model_type]
