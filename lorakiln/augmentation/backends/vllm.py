"""Generates with vLLM's engine, inside the actor."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lorakiln.augmentation.backends.base import TOP_K, LLMReply, LLMRequest, OnReplies
from lorakiln.models.chat import Chat
from lorakiln.models.device_errors import DeviceError
from lorakiln.models.hardware import best_device, compute_dtype, describe
from lorakiln.models.loading import loading
from lorakiln.schemas.config import Augment, Resources
from lorakiln.schemas.errors import brief

_GPU_MEMORY_UTILIZATION = 0.9
"""vLLM may take this share of the actor's part of a GPU, for weights and the KV cache."""
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # or it looks for a route to a public address
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # so that the engine ends with its actor
}


class VllmBackend:
    follows_instructions = True

    def __init__(self, folder: Path, recipe: Augment, resources: Resources, gpus: float) -> None:
        os.environ.update(_ENVIRONMENT | os.environ)
        import vllm

        device = best_device()
        dtype = compute_dtype(resources.precision, device)
        self.device = replace(describe(device, dtype), backend="vllm")
        self.at_once = resources.generation_batch or 256
        self._chat = Chat.load(folder)
        self._recipe = recipe
        with loading(folder):
            arguments = vllm.EngineArgs(
                model=str(folder),
                dtype=self.device.precision,
                load_format="safetensors",
                trust_remote_code=False,
                generation_config="vllm",  # the recipe decides how to sample, not the publisher
                max_model_len=-1,  # the longest that fits in memory
                max_num_seqs=self.at_once,
                gpu_memory_utilization=_GPU_MEMORY_UTILIZATION * min(gpus or 1, 1),
                disable_log_stats=True,
            )
            self._engine = vllm.LLMEngine.from_engine_args(arguments)

    def generate(self, requests: Sequence[LLMRequest], on_replies: OnReplies) -> list[LLMReply]:
        ids = [str(n) for n in range(len(requests))]
        try:
            for id, request in zip(ids, requests, strict=True):
                prompt = {"prompt_token_ids": self._chat.prompt(request.prompt)}
                self._engine.add_request(id, prompt, self._sampling(request))
        except Exception:  # a prompt that is too long, say
            self._engine.abort_request(ids)
            raise
        replies: dict[str, LLMReply] = {}
        while len(replies) < len(ids):
            try:
                finished = [output for output in self._engine.step() if output.finished]
            except Exception as error:  # the engine can't go on from a step that failed
                raise DeviceError(f"vLLM's engine failed: {brief(error)}") from error
            for output in finished:
                id = output.request_id
                replies[id] = self._reply(requests[int(id)], output.outputs[0])
            on_replies(len(finished))
        return [replies[id] for id in ids]

    def _sampling(self, request: LLMRequest) -> Any:
        import vllm

        return vllm.SamplingParams(
            temperature=0 if request.seed is None else self._recipe.temperature,
            top_p=self._recipe.top_p,
            top_k=TOP_K,
            seed=request.seed,
            max_tokens=request.max_tokens,
            stop_token_ids=self._chat.stop_tokens,
            detokenize=False,
        )

    def _reply(self, request: LLMRequest, output: Any) -> LLMReply:
        if output.finish_reason not in ("stop", "length"):
            raise DeviceError(f"vLLM ended a request with {output.finish_reason!r}")
        said = [token for token in output.token_ids if token not in self._chat.stop_tokens]
        text = self._chat.answer(said, request.prompt)
        return LLMReply(text, len(output.token_ids), output.finish_reason == "stop")
