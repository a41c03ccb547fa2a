"""Chooses each next token: the likeliest, or by lot."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lorakiln.models.hardware import to_device
from lorakiln.schemas.asking import Sampling


class Sampler:
    """One answer's own dice, so that its batch mates can't change what it draws."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._dice = random.Random(sampling.seed)

    def choose(self, log_chances_v: Tensor, written: Sequence[int]) -> Tensor:
        """Returns the token as a tensor of one, which stays on the device."""
        sampling = self._sampling
        if written and (sampling.presence_penalty or sampling.frequency_penalty):
            token_n, count_n = to_device(
                np.unique(written, return_counts=True), log_chances_v.device
            )
            penalty_n = sampling.presence_penalty + sampling.frequency_penalty * count_n.float()
            log_chances_v = log_chances_v.index_add(0, token_n, penalty_n, alpha=-1)
        best_1, token_1 = log_chances_v.max(0, keepdim=True)
        if sampling.temperature < 1e-5:
            return token_1
        chance_v = ((log_chances_v - best_1) / sampling.temperature).softmax(0)
        chance_v, token_v = chance_v.sort(descending=True, stable=True)
        mass_v = chance_v.cumsum(0)
        kept_1 = mass_v[torch.searchsorted(mass_v, mass_v[-1:] * sampling.top_p)]
        return token_v[torch.searchsorted(mass_v, self._dice.random() * kept_1)]
