"""Chooses the augmenter's back end. Each imports its library only when it is used."""

import logging
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from lorakiln.augmentation.backends.base import LLMBackend
from lorakiln.augmentation.methods import method_name
from lorakiln.augmentation.support import Judge
from lorakiln.models.hub import find_exactly, find_model, is_seq2seq
from lorakiln.schemas.config import Augment, Config, Model
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.work import StageContext

log = logging.getLogger(__name__)


def check_backend(context: StageContext) -> None:
    """Raises any error that would end the bake later, without loading a model."""
    recipe = context.config.augment
    if recipe.endpoint:
        from lorakiln.augmentation.backends.openai import OpenAIBackend

        OpenAIBackend(recipe, context.config.resources).check(context.deadline)
    else:
        find_exactly(recipe, context.fingerprints.augment, "augmenter", context.stamps)
        _uses_vllm(context)
    follows_instructions = bool(recipe.endpoint) or not is_seq2seq(recipe)
    _find_judge(recipe, follows_instructions)
    if recipe.passage_pairs and not follows_instructions:
        log.warning(
            "this recipe is for a strong augmenter, and %s is a small one, whose adapters answer "
            "far less; set augment.endpoint and augment.model, or pass --augmentations",
            recipe.model,
        )


def load_backend(context: StageContext) -> LLMBackend:
    recipe, resources = context.config.augment, context.config.resources
    if recipe.endpoint:
        from lorakiln.augmentation.backends.openai import OpenAIBackend

        return OpenAIBackend(recipe, resources)
    folder = find_exactly(recipe, context.fingerprints.augment, "augmenter", context.stamps).folder
    if _uses_vllm(context):
        from lorakiln.augmentation.backends.vllm import VllmBackend

        return VllmBackend(folder, recipe, resources, context.gpus)
    from lorakiln.augmentation.backends.transformers import TransformersBackend

    return TransformersBackend.load(folder, recipe, resources)


def load_judge(config: Config, follows_instructions: bool) -> Judge | None:
    """Returns the judge, which threads may share, if the recipe has one for this augmenter."""
    if not (folder := _find_judge(config.augment, follows_instructions)):
        return None
    from lorakiln.augmentation.backends.transformers import TransformersBackend

    model, lock = (
        TransformersBackend.load(folder, config.augment, config.resources),
        threading.Lock(),
    )

    def judge(cases: Sequence[tuple[str, Sequence[str]]]) -> list[list[float]]:
        with lock:
            return model.logprobs(cases)

    return judge


def _find_judge(recipe: Augment, follows_instructions: bool) -> Path | None:
    if not recipe.judge or method_name(recipe, follows_instructions) != "rounds":
        return None
    return find_model(Model(model=recipe.judge, revision=recipe.judge_revision)).folder


def _uses_vllm(context: StageContext) -> bool:
    recipe, asked = context.config.augment, context.config.resources.augment_backend
    if asked == "transformers" or (asked == "auto" and not context.gpus):
        return False
    obstacle = None
    if is_seq2seq(recipe):
        obstacle = f"{recipe.model} is a sequence-to-sequence model; use transformers"
    elif not find_spec("vllm"):
        obstacle = "it isn't installed; install lorakiln with its extra `vllm`"
    if obstacle and asked == "vllm":
        raise ConfigError(f"resources.augment_backend is vllm, but {obstacle}")
    return not obstacle
