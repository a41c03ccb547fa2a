"""Trains with mLoRA's model, as its own loop does, but on given tokens."""

import mlora
import torch

from benchmarks.speed.peers.protocol import Batch, Job, serve

DROPOUT = 1e-9
"""It refuses 0."""


class MLora:
    def __init__(self, job: Job) -> None:
        dtype = getattr(torch, job.dtype)
        self._model = mlora.LLMModel.from_pretrained(job.folder, "cpu", load_dtype=dtype)
        self._optimizers = []
        for name in map(str, range(job.adapters)):
            config = mlora.LoraConfig(
                adapter_name=name,
                lora_r_=job.rank,
                lora_alpha_=job.alpha,
                lora_dropout_=DROPOUT,
                target_modules_=dict.fromkeys(job.projections, True),
            )
            self._model.init_adapter(config)
            weights = self._model.get_adapter_weight_dict(name).values()
            self._optimizers.append(torch.optim.AdamW(weights, job.learning_rate, fused=True))

    def step(self, batches: list[Batch]) -> list[float]:
        width = max(len(tokens) for batch in batches for tokens, _ in batch)
        given = mlora.LLMModelInput([], [], [], [])
        for n, batch in enumerate(batches):
            rows = len(given.batch_tokens_)
            given.batch_configs_.append(mlora.LLMBatchConfig(str(n), rows, rows + len(batch)))
            for tokens, first in batch:
                padding = width - len(tokens)
                given.batch_tokens_.append(tokens + [0] * padding)
                given.batch_labels_.append([-100] * first + tokens[first:] + [-100] * padding)
                given.batch_masks_.append([1] * len(tokens) + [0] * padding)
        losses = torch.stack([output.loss for output in self._model(given)])
        losses.sum().backward()
        for optimizer in self._optimizers[: len(batches)]:
            optimizer.step()
            optimizer.zero_grad()
        return losses.tolist()


if __name__ == "__main__":
    serve(MLora)
