"""One of the data-parallel processes that train a warm-up. Whoever starts it joins them up."""

import math
import random
from collections.abc import Iterator
from itertools import count, islice

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lorakiln.models.attention import PACKED_ATTENTION
from lorakiln.models.bank import Bank
from lorakiln.models.chat import Chat, Sample
from lorakiln.models.hub import find_exactly
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.packing import pack
from lorakiln.models.prompts import reading_pair
from lorakiln.models.trainer import BETAS, MAX_GRADIENT_NORM
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Example, Fit
from lorakiln.schemas.work import WarmupTask
from lorakiln.store.store import Store

CHECKPOINTS = 10
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class _Student(nn.Module):
    """Its one parameter is the adapter, so that is all that the processes exchange."""

    def __init__(self, bank: Bank, task: WarmupTask) -> None:
        super().__init__()
        self._bank = bank
        self._scale = task.recipe.alpha / task.recipe.rank
        self.weights_rp = nn.Parameter(bank.initial(task.recipe.rank, seed(task.key)))

    def forward(self, samples: list[Sample]) -> Tensor:
        row = pack([samples], self.weights_rp.device)
        logits_lv = self._bank.packed_logits([self.weights_rp], self._scale, row)
        return cross_entropy(logits_lv.float(), row.targets_l, reduction="sum")


def train_warmup(task: WarmupTask) -> None:
    """Goes on from the store's last checkpoint. The result doesn't depend on how many take part."""
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    store, recipe = Store(task.store), task.recipe
    folder = find_exactly(task.base, task.base_fingerprint, "base model").folder
    model = load_language_model(folder, task.precision)
    model.set_attn_implementation(PACKED_ATTENTION)
    bank, chat = Bank(model), Chat(load_tokenizer(folder))
    student = _Student(bank, task)
    weights_rp = student.weights_rp
    optimizer = torch.optim.Adam([weights_rp], betas=BETAS)
    losses_s = torch.zeros(task.steps)
    # All read this before any can finish a step, so all start from the same one.
    if done := store.warmups.last_step(task.key):
        saved = {k: torch.tensor(v) for k, v in store.warmups.checkpoint(task.key, done).items()}
        weights_rp.data.copy_(saved["weights"])
        losses_s = saved["losses"]
        moments = {name: saved[name] for name in _MOMENTS}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: moments}})
    parallel, stepper = accelerator.prepare(student, optimizer)

    examples = store.warmups.examples(task.examples)
    stream, tokens = _shuffled(examples, task.key), 0
    for step in range(task.steps):
        batch = [_samples(example, chat) for example in islice(stream, recipe.batch_size)]
        tokens += sum(len(s.tokens) - 1 for samples in batch for s in samples)
        if step < done:
            continue
        own = batch[accelerator.process_index :: accelerator.num_processes]
        targets = sum(len(s.tokens) - s.first_target for samples in batch for s in samples)
        # Gradients are averaged over the processes, which makes this the whole batch's mean.
        loss = parallel([s for samples in own for s in samples])
        loss = loss * accelerator.num_processes / targets
        accelerator.backward(loss)
        losses_s[step] = accelerator.reduce(loss.detach(), "mean").item()
        if not accelerator.clip_grad_norm_([weights_rp], MAX_GRADIENT_NORM).isfinite():
            raise ConfigError("the warm-up's loss is not finite; try a lower warmup.learning_rate")
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * (1 - step / task.steps)
        stepper.step()
        stepper.zero_grad()
        if accelerator.is_main_process and (step + 1) % math.ceil(task.steps / CHECKPOINTS) == 0:
            state = {"weights": weights_rp, "losses": losses_s, **optimizer.state[weights_rp]}
            arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state.items()}
            store.warmups.put_checkpoint(task.key, step + 1, arrays)

    if accelerator.is_main_process:
        last_pass_s = losses_s[-math.ceil(task.steps / recipe.passes) :]
        fit = Fit(len(examples), None, last_pass_s.mean().item(), task.steps, tokens)
        adapter = bank.to_adapter(weights_rp.half(), recipe.alpha)
        store.adapters.put(task.key, adapter, fit, task.base)


def _samples(example: Example, chat: Chat) -> list[Sample]:
    """It learns the form of an answer, and where there is a text also how to read it."""
    bare = chat.pair(example.question, example.answer)
    if not example.texts:
        return [bare]
    return [bare, reading_pair(chat, example.question, example.texts, example.answer)]


def _shuffled(examples: list[Example], key: str) -> Iterator[Example]:
    for number in count():
        yield from random.Random(f"{key}/{number}").sample(examples, len(examples))
