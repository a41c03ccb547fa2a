"""Guesses a store's pace before any bake has measured it: FLOP, over the hardware's rate.

The counts are those of English prose.
"""

import os
import shutil
import time
from functools import cache

import numpy as np

from lorakiln.augmentation.methods import ACCEPTED_SHARE, ANSWERED_SHARE, FIRST_TRIES, method_name
from lorakiln.models.hub import count_weights, local_config
from lorakiln.schemas.config import Config, PoolSize, Resources

# In 1,000 characters of passages.
_PASSAGES, _SENTENCES, _SPANS, _TOKENS = 1.4, 7, 48, 220
_PAIR_TOKENS, _PROMPT_TOKENS = 22, 45
_KEPT_SHARE = 0.6
"""Of questions, those that become pairs."""
_LATER_WORK = 1.3
"""Later rounds, and checks of recall."""
_AUTO_SPEEDUP = 2
"""A bake's useful FLOP/s at the precision `auto`, over the CPU's float32 matmul rate."""
_GPU_RATE = 3e13
_ENDPOINT_TOKENS_PER_SECOND = 5000
_UNKNOWN_WEIGHTS = 1e9


def augment_pace(config: Config) -> float:
    """Returns seconds for 1,000 characters of passages."""
    recipe = config.augment
    tokens = _questions(config) * _tokens_per_question(config) + 2 * _TOKENS * recipe.rewrites
    if recipe.endpoint:
        return tokens / _ENDPOINT_TOKENS_PER_SECOND
    # In a sequence-to-sequence model, a token passes through one half or the other.
    weights = (count_weights(recipe) or _UNKNOWN_WEIGHTS) / (1 if _is_causal(config) else 2)
    rate = _rate(config.resources, config.resources.augment)
    return 2 * weights * tokens / rate


def train_pace(config: Config) -> float:
    """Returns seconds for 1,000 characters of passages."""
    augment, recipe = config.augment, config.train
    pairs = min(_KEPT_SHARE * _questions(config), _PASSAGES * (augment.max_pairs or np.inf))
    readings = pairs / _PASSAGES if recipe.method == "paper" else 1 + augment.rewrites
    tokens = recipe.passes * (pairs * _PAIR_TOKENS + readings * _TOKENS)
    tokens *= _LATER_WORK if recipe.max_rounds > 1 else 1
    rate = _rate(config.resources, config.resources.train)
    return 4 * (count_weights(config.base) or _UNKNOWN_WEIGHTS) * tokens / rate


def _is_causal(config: Config) -> bool:
    recipe = config.augment
    return bool(recipe.endpoint) or not local_config(recipe).get("is_encoder_decoder")


def _questions(config: Config) -> float:
    recipe = config.augment
    if method_name(recipe, _is_causal(config)) != "spans":
        return _SENTENCES * recipe.questions
    spans = min(_SPANS, 4 * _PASSAGES * ((recipe.max_pairs or np.inf) + recipe.probes))
    first = min(FIRST_TRIES, recipe.span_questions)
    return spans * (first + ACCEPTED_SHARE * (recipe.span_questions - first))


def _tokens_per_question(config: Config) -> float:
    """Counts prefilled and decoded tokens alike."""
    if method_name(config.augment, _is_causal(config)) == "list":
        return _PROMPT_TOKENS + _PAIR_TOKENS
    return _PAIR_TOKENS + _PROMPT_TOKENS * (0.25 + ANSWERED_SHARE)


def _rate(resources: Resources, pool: PoolSize) -> float:
    """Guesses a stage's FLOP/s. A cluster is taken to have a GPU for each named actor."""
    has_gpu = shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    if pool.gpus or (pool.gpus is None and (has_gpu or resources.cluster)):
        return _GPU_RATE * (pool.max_actors or resources.actors or pool.min_actors)
    return _cpu_rate() * (_AUTO_SPEEDUP if resources.precision == "auto" else 1)


@cache
def _cpu_rate() -> float:
    matrix, times = np.ones((1024, 1024), np.float32), []
    for _ in range(5):
        began = time.perf_counter()
        _ = matrix @ matrix
        times.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(times)
