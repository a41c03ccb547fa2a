"""Loads frozen models and tokenizers from a folder."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from transformers import (
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from lorakiln.models.device_errors import as_unavailable
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.ops.upcast import with_float32_scores
from lorakiln.progress import doing
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import ConfigError, brief

_UNSTATED_CONTEXT = 2048
"""Models without positions, such as Bloom and Mamba, state no limit. They were trained at this."""


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Hides the loader's progress bars, and turns whatever it raises into a clear error."""
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with doing("loading the model"):
            yield
    except Exception as error:
        passing = as_unavailable(error)
        kind = type(passing) if passing else ConfigError
        raise kind(f"the model in {folder} can't be loaded: {passing or brief(error)}") from error
    finally:
        if bars:
            transformers.logging.enable_progress_bar()


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    with loading(folder):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def load_model(
    kind: Any, folder: Path, precision: Precision = "float32", advice: str = ""
) -> PreTrainedModel:
    """Loads a frozen model of this class onto the device. `advice` explains missing weights."""
    with loading(folder):
        device = best_device()
        model, report = kind.from_pretrained(
            folder,
            dtype=compute_dtype(precision, device),
            device_map=device,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if report["missing_keys"]:  # transformers would carry on with random values
            raise ValueError(advice or f"it has no weights for {min(report['missing_keys'])}")
    return model.eval().requires_grad_(False)


@torch.inference_mode(False)  # even under a caller's, since finding projections takes gradients
def load_language_model(folder: Path, precision: Precision) -> PreTrainedModel:
    with loading(folder):
        kind = _language_model_class(folder)
    model = load_model(kind, folder, precision)
    # The recipe decides how to sample, not the penalties and beams that a publisher suggests.
    published = model.generation_config
    model.generation_config = GenerationConfig(
        eos_token_id=published.eos_token_id, decoder_start_token_id=published.decoder_start_token_id
    )
    return with_float32_scores(model)


def _language_model_class(folder: Path) -> Any:
    """Returns the model's class, with an untied head if it is a T5 that stores one, as Flan does.

    transformers ties every T5's head to its embeddings, whatever config.json says, and then warns
    that they differ. Turning `tie_word_embeddings` off would untie the encoder's and decoder's too.
    """
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if not config.is_encoder_decoder:
        return AutoModelForCausalLM
    files = (safe_open(path, "np") for path in folder.glob("model*.safetensors"))
    if not {"shared.weight", "lm_head.weight"} <= {n for file in files for n in file.offset_keys()}:
        return AutoModelForSeq2SeqLM
    usual = MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING[type(config)]
    tied = {name: to for name, to in usual._tied_weights_keys.items() if name != "lm_head.weight"}
    # transformers reads the source of a class's module, to learn which attention it can run.
    members = {"_tied_weights_keys": tied, "__module__": usual.__module__}
    return type(usual.__name__, (usual,), members)


def context_length(config: Any) -> int:
    """Returns the longest sequence that the model may be given.

    Past its original length LongRoPE rescales a whole batch, its other sequences too.
    """
    config = config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return rope["original_max_position_embeddings"]
    stated = getattr(config, "max_position_embeddings", 0) or getattr(config, "max_seq_len", 0)
    return stated or _UNSTATED_CONTEXT


def cache_argument(model: PreTrainedModel) -> str:
    """Returns the name under which the model takes its KV cache.

    The name differs between the supported versions of transformers, which ignore an unknown one.
    """
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
