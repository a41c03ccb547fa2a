"""Trains a warm-up adapter, as one of several data-parallel processes or alone."""

import math
import random
from collections.abc import Iterator
from itertools import count, islice

import torch
from torch.distributed import all_reduce
from torch.nn.utils import clip_grad_norm_

from lorakiln.models.chat import Chat, Sample
from lorakiln.models.hub import find_exactly
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.ops.fused import token_losses
from lorakiln.models.prompts import reading_pair
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Example, Fit
from lorakiln.schemas.work import WarmupTask
from lorakiln.store.store import Store
from lorakiln.training.model import PackedModel
from lorakiln.training.optimizer import BETAS, MAX_GRADIENT_NORM
from lorakiln.training.packing import as_trees, pack

CHECKPOINTS = 10
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def train_warmup(task: WarmupTask, rank: int = 0, world_size: int = 1) -> None:
    """Trains from the store's last checkpoint, with the same result at any world size.

    Several processes must be in torch's default process group.
    """
    store, recipe = Store(task.store), task.recipe
    folder = find_exactly(task.base, task.base_fingerprint, "base model", task.stamps).folder
    model = PackedModel(load_language_model(folder, task.precision))
    chat, device = Chat(load_tokenizer(folder)), model.base.device
    weights_rp = model.layout.initial(recipe.rank, seed(task.key)).to(device).requires_grad_()
    optimizer = torch.optim.Adam([weights_rp], betas=BETAS)
    losses_s = torch.zeros(task.steps)
    # All read this before any can finish a step, so all start from the same one.
    if done := store.warmups.last_step(task.key):
        saved = {k: torch.tensor(v) for k, v in store.warmups.checkpoint(task.key, done).items()}
        weights_rp.data.copy_(saved["weights"])
        losses_s = saved["losses"]
        moments = {name: saved[name] for name in _MOMENTS}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: moments}})

    examples = store.warmups.examples(task.examples)
    stream, tokens = _shuffled(examples, task.key), 0
    for step in range(task.steps):
        batch = [_samples(example, chat) for example in islice(stream, recipe.batch_size)]
        tokens += sum(len(s.tokens) - 1 for samples in batch for s in samples)
        if step < done:
            continue
        own = [sample for samples in batch[rank::world_size] for sample in samples]
        targets = sum(len(s.tokens) - s.first_target for samples in batch for s in samples)
        row = pack([as_trees(own)], [0], device)
        logits_lv = model.logits(weights_rp[None], recipe.alpha / recipe.rank, row)
        # Summed over the processes, this is the whole batch's mean.
        loss = token_losses(logits_lv, row.targets_l)[: row.bounds[-1]].sum() / targets
        (weights_rp.grad,), loss = torch.autograd.grad(loss, weights_rp), loss.detach()
        if world_size > 1:
            all_reduce(weights_rp.grad)
            all_reduce(loss)
        losses_s[step] = loss.item()
        if not clip_grad_norm_(weights_rp, MAX_GRADIENT_NORM).isfinite():
            raise ConfigError("the warm-up's loss is not finite; try a lower warmup.learning_rate")
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * (1 - step / task.steps)
        optimizer.step()
        if rank == 0 and (step + 1) % math.ceil(task.steps / CHECKPOINTS) == 0:
            state = {"weights": weights_rp, "losses": losses_s, **optimizer.state[weights_rp]}
            arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state.items()}
            store.warmups.put_checkpoint(task.key, step + 1, arrays)

    if rank == 0:
        last_epoch_s = losses_s[-math.ceil(task.steps / recipe.passes) :]
        fit = Fit(len(examples), None, last_epoch_s.mean().item(), task.steps, tokens)
        adapter = model.layout.to_adapter(weights_rp.half(), recipe.alpha)
        store.adapters.put(task.key, adapter, fit, task.base)


def _samples(example: Example, chat: Chat) -> list[Sample]:
    """Returns a sample of the bare pair and, if the example has texts, one that reads them."""
    bare = chat.pair(example.question, example.answer)
    if not example.texts:
        return [bare]
    return [bare, reading_pair(chat, example.question, example.texts, example.answer)]


def _shuffled(examples: list[Example], key: str) -> Iterator[Example]:
    for number in count():
        yield from random.Random(f"{key}/{number}").sample(examples, len(examples))
