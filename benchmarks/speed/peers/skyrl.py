"""Trains with SkyRL tx's JAX back end, called as its engine does, without the server's cost."""

import json
import logging
import tempfile
from pathlib import Path

import jax
from skyrl.backends.jax import JaxBackend, JaxBackendConfig
from skyrl.tinker import types

from benchmarks.speed.peers.protocol import Batch, Job, serve

FEED_FORWARD = {"gate_proj", "up_proj", "down_proj"}
DTYPE = "float32"
"""It is slower in bfloat16, even on a CPU that has it."""


class SkyRL:
    def __init__(self, job: Job) -> None:
        if set(job.projections) != FEED_FORWARD:
            raise SystemExit(f"SkyRL tx can't adapt just {', '.join(job.projections)}")
        logging.getLogger("skyrl").setLevel(logging.WARNING)
        config = JaxBackendConfig(
            max_lora_adapters=job.adapters + 1,  # the first stands for the base model
            max_lora_rank=job.rank,
            loss_chunk_size=0,  # chunks are computed twice
        )
        with tempfile.TemporaryDirectory() as folder:
            _link(Path(job.folder), Path(folder), DTYPE)
            self._backend = JaxBackend(folder, config)
        lora = types.LoraConfig(rank=job.rank, alpha=job.alpha, seed=0, train_attn=False)
        for n in range(job.adapters):
            self._backend.create_model(str(n), lora)
        adam = types.AdamParams(
            learning_rate=job.learning_rate, beta1=0.9, beta2=0.95, eps=1e-8, weight_decay=0
        )
        self._adam = types.OptimStepInput(adam_params=adam)

    def step(self, batches: list[Batch]) -> list[float]:
        samples, requests = [], []
        for n, batch in enumerate(batches):
            requests.append((str(n), str(n), len(samples), len(samples) + len(batch)))
            samples += batch
        zeros = [[0.0] * (len(tokens) - 1) for tokens, _ in samples]
        replies = self._backend.forward_backward(
            types.PreparedModelPassBatch(
                all_model_inputs=[_model_input(tokens[:-1]) for tokens, _ in samples],
                all_targets=[tokens[1:] for tokens, _ in samples],
                all_token_weights=[
                    [float(n >= first) for n in range(1, len(tokens))] for tokens, first in samples
                ],
                all_sampling_logprobs=zeros,
                all_advantages=zeros,
                all_values=zeros,
                all_returns=zeros,
                all_model_ids=[str(n) for n, batch in enumerate(batches) for _ in batch],
                all_loss_fns=["cross_entropy"] * len(samples),
                all_loss_fn_configs=[None] * len(samples),
                request_batch_slices=requests,
            )
        )
        losses = []
        for n, batch in enumerate(batches):
            self._backend.optim_step(str(n), self._adam)
            outputs = replies[str(n)].loss_fn_outputs
            total = sum(sum(each["elementwise_loss"]["data"]) for each in outputs)
            losses.append(total / sum(len(tokens) - first for tokens, first in batch))
        jax.block_until_ready(self._backend.accumulated_grads)
        return losses


def _model_input(tokens: list[int]) -> types.ModelInput:
    return types.ModelInput(chunks=[types.EncodedTextChunk(tokens=tokens)])


def _link(model: Path, folder: Path, dtype: str) -> None:
    """Makes a model's folder with another dtype, which SkyRL tx takes from config.json alone."""
    for file in model.iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    config = json.loads((model / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"dtype": dtype, "torch_dtype": dtype}))


if __name__ == "__main__":
    serve(SkyRL)
