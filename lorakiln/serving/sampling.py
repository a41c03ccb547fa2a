"""Chooses each next token: the likeliest, or by lot."""

import random
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from lorakiln.schemas.asking import Sampling


class Sampler:
    """One answer's own dice, so that its batch mates can't change what it draws."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._dice = random.Random(sampling.seed)

    def choose(self, log_chances_v: Tensor, written: Sequence[int]) -> int:
        sampling = self._sampling
        if written and (sampling.presence_penalty or sampling.frequency_penalty):
            counts = Counter(written)
            count_n = log_chances_v.new_tensor([*counts.values()])
            log_chances_v = log_chances_v.clone()
            log_chances_v[[*counts]] -= sampling.presence_penalty
            log_chances_v[[*counts]] -= sampling.frequency_penalty * count_n
        best, token = log_chances_v.max(0)
        if sampling.temperature < 1e-5:
            return int(token)
        chance_v = ((log_chances_v - best) / sampling.temperature).softmax(0)
        chance_v, token_v = chance_v.sort(descending=True, stable=True)
        mass_v = chance_v.cumsum(0)
        last = int(torch.searchsorted(mass_v, mass_v[-1] * sampling.top_p))
        return int(token_v[torch.searchsorted(mass_v, self._dice.random() * mass_v[last])])
