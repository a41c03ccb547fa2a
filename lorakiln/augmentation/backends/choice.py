"""Chooses the augmenter's back end. Each imports its library only when it is used."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar, Protocol

from lorakiln.augmentation.backends.base import LLMBackend
from lorakiln.models.hub import ModelFiles, find_exactly, local_config
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.work import StageContext


class BackendSpec(Protocol):
    """Describes what a bake must know of a back end before it loads one."""

    computes: ClassVar[bool]
    """Says whether its actors need cores or a GPU, or else only wait for replies."""

    def check(self) -> None:
        """Raises any error that would end the bake later, without loading a model."""

    def load(self) -> LLMBackend: ...


def backend_for(context: StageContext) -> BackendSpec:
    return _Endpoint(context) if context.config.augment.endpoint else _InActor(context)


@dataclass(frozen=True)
class _Endpoint:
    context: StageContext
    computes: ClassVar[bool] = False

    def check(self) -> None:
        from lorakiln.augmentation.backends.openai import OpenAIBackend

        config = self.context.config
        OpenAIBackend(config.augment, config.resources).check(self.context.deadline)

    def load(self) -> LLMBackend:
        from lorakiln.augmentation.backends.openai import OpenAIBackend

        return OpenAIBackend(self.context.config.augment, self.context.config.resources)


@dataclass(frozen=True)
class _InActor:
    context: StageContext
    computes: ClassVar[bool] = True

    def check(self) -> None:
        self._files()
        self._uses_vllm()

    def load(self) -> LLMBackend:
        folder, config = self._files().folder, self.context.config
        if self._uses_vllm():
            from lorakiln.augmentation.backends.vllm import VllmBackend

            return VllmBackend(folder, config.augment, config.resources, self.context.gpus)
        from lorakiln.augmentation.backends.transformers import TransformersBackend

        return TransformersBackend.load(folder, config.augment, config.resources)

    def _files(self) -> ModelFiles:
        context = self.context
        model, fingerprint = context.config.augment, context.fingerprints.augment
        return find_exactly(model, fingerprint, "augmenter", context.stamps)

    def _uses_vllm(self) -> bool:
        model, asked = self.context.config.augment, self.context.config.resources.augment_backend
        if asked == "transformers" or (asked == "auto" and not self.context.gpus):
            return False
        obstacle = None
        if local_config(model).get("is_encoder_decoder"):
            obstacle = f"{model.model} is a sequence-to-sequence model; use transformers"
        elif not find_spec("vllm"):
            obstacle = "it isn't installed; install lorakiln with its extra `vllm`"
        if obstacle and asked == "vllm":
            raise ConfigError(f"resources.augment_backend is vllm, but {obstacle}")
        return not obstacle
