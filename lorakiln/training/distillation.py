"""Distils from a teacher that reads the passage: its next-token probabilities become targets."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, PreTrainedModel

from lorakiln.models.chat import Chat, Sample
from lorakiln.models.hardware import to_device
from lorakiln.models.loading import cache_argument
from lorakiln.schemas.records import Augmentation, titled
from lorakiln.training.packing import in_tree_order

TOP_K = 20
TEACHER_SHARE = 0.5
"""The teacher gives this share of a target. The pair's own token has the rest, for brevity."""
_ROWS = 16
_INSTRUCTION = "Answer from the text, in as few of its words as will do."


@dataclass(frozen=True)
class SoftTargets:
    """Holds, for each of a sample's l targets, the teacher's k likeliest tokens."""

    tokens_lk: NDArray[np.int64]
    probabilities_lk: NDArray[np.float32]


class Teacher:
    def __init__(self, model: PreTrainedModel, chat: Chat) -> None:
        self._model, self._chat = model, chat

    @torch.inference_mode()
    def targets(
        self, augmentation: Augmentation, samples: Sequence[Sample]
    ) -> dict[Sample, SoftTargets]:
        """Returns the soft targets of the pairs' samples. The passage is prefilled only once."""
        text, device = titled(augmentation.title, augmentation.text), self._model.device
        prompts = [
            self._chat.prompt(f"{text}\n\n{_INSTRUCTION}\nQuestion: {pair.question}")
            for pair in augmentation.pairs
        ]
        if not prompts:
            return {}
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = len(list(takewhile(lambda tokens: len(set(tokens)) == 1, columns)))
        prefix_1t = torch.tensor([prompts[0][:shared]], device=device)
        prefilled, name = DynamicCache(config=self._model.config), cache_argument(self._model)
        self._model(prefix_1t, use_cache=True, logits_to_keep=1, **{name: prefilled})
        cases = sorted(zip(prompts, samples, strict=True), key=lambda case: len(case[1].tokens))
        found = {}
        for batch in (cases[n : n + _ROWS] for n in range(0, len(cases), _ROWS)):
            rows = [[*p[shared:], *s.tokens[s.first_target : -1]] for p, s in batch]
            cache = copy.deepcopy(prefilled)
            cache.batch_repeat_interleave(len(batch))
            # Padding comes last, where no token before it can attend to it.
            tokens_nt = pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(device)
            logits_ntv = self._model(tokens_nt, use_cache=True, **{name: cache}).logits
            for (prompt, sample), row, logits_tv in zip(batch, rows, logits_ntv, strict=True):
                logits_lv = logits_tv[
                    len(prompt) - shared - 1 : len(row), : len(self._chat.tokenizer)
                ]
                top_lk, tokens_lk = logits_lv.float().topk(TOP_K)
                found[sample] = SoftTargets(
                    tokens_lk.cpu().numpy(), top_lk.softmax(-1).cpu().numpy()
                )
        return found


def soft_losses(
    logits_lv: Tensor,
    targets_l: Tensor,
    batches: Sequence[tuple[Sequence[Sample], Mapping[Sample, SoftTargets]]],
) -> Tensor:
    """Returns each target's cross-entropy with the teacher, which is their KL plus a constant."""
    tokens_lk = np.zeros((len(targets_l), TOP_K), np.int64)
    weights_lk, start = np.zeros((len(targets_l), TOP_K), np.float32), 0
    for samples, soft in batches:
        for sample in in_tree_order(samples):
            end = start + len(sample.tokens) - sample.first_target
            if own := soft.get(sample):
                tokens_lk[start:end] = own.tokens_lk
                weights_lk[start:end] = TEACHER_SHARE * own.probabilities_lk
            start = end
    (token_lk,) = to_device([tokens_lk], logits_lv.device)
    (weight_lk,) = to_device([weights_lk], logits_lv.device, np.float32)
    logprobs_lv = logits_lv.log_softmax(-1, torch.float32)
    hard_l = logprobs_lv.gather(1, targets_l[:, None])[:, 0] * (1 - weight_lk.sum(1))
    return -(hard_l + (logprobs_lv.gather(1, token_lk) * weight_lk).sum(1))
