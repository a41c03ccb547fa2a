"""Chooses each next token: greedily, or by sampling."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lorakiln.models.hardware import to_device
from lorakiln.schemas.asking import Sampling


class Sampler:
    """Has its own RNG, so that a sequence's batch mates can't change what it samples."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._rng = random.Random(sampling.seed)

    def choose(self, logprobs_v: Tensor, output_tokens: Sequence[int]) -> Tensor:
        """Returns the token as a tensor of one, which stays on the device."""
        sampling = self._sampling
        if output_tokens and (sampling.presence_penalty or sampling.frequency_penalty):
            token_n, count_n = to_device(
                np.unique(output_tokens, return_counts=True), logprobs_v.device
            )
            penalty_n = sampling.presence_penalty + sampling.frequency_penalty * count_n.float()
            logprobs_v = logprobs_v.index_add(0, token_n, penalty_n, alpha=-1)
        best_1, token_1 = logprobs_v.max(0, keepdim=True)
        if sampling.temperature < 1e-5:
            return token_1
        probability_v = ((logprobs_v - best_1) / sampling.temperature).softmax(0)
        probability_v, token_v = probability_v.sort(descending=True, stable=True)
        mass_v = probability_v[: min(sampling.top_k, len(token_v)) or None].cumsum(0)
        kept_1 = mass_v[torch.searchsorted(mass_v, mass_v[-1:] * sampling.top_p)]
        return token_v[torch.searchsorted(mass_v, self._rng.random() * kept_1)]
