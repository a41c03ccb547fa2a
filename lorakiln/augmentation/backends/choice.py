"""Chooses the augmenter's back end. Each imports its library only when it is used."""

from importlib.util import find_spec

from lorakiln.augmentation.backends.base import LLMBackend
from lorakiln.models.hub import find_exactly, is_seq2seq
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.work import StageContext


def check_backend(context: StageContext) -> None:
    """Raises any error that would end the bake later, without loading a model."""
    recipe = context.config.augment
    if recipe.endpoint:
        from lorakiln.augmentation.backends.openai import OpenAIBackend

        OpenAIBackend(recipe, context.config.resources).check(context.deadline)
    else:
        find_exactly(recipe, context.fingerprints.augment, "augmenter", context.stamps)
        _uses_vllm(context)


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
