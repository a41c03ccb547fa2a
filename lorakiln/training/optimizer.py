"""Runs Adam on many adapters at once, with a step count, learning rate and clipping for each."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from lorakiln.models.hardware import to_device
from lorakiln.models.ops.native import Kernels
from lorakiln.schemas.config import Train

MAX_GRADIENT_NORM = 1.0
BETAS = (0.9, 0.99)
_EPSILON = 1e-8


class MultiAdam:
    """Keeps each adapter's weights and moments in one slot on the device, for all its steps."""

    def __init__(
        self, initial_rp: Tensor, slots: int, recipe: Train, kernels: Kernels | None = None
    ) -> None:
        self._kernels = kernels if kernels and kernels.supports(initial_rp.numel()) else None
        self._initial_rp = initial_rp
        self.weights_srp = initial_rp.new_zeros(slots, *initial_rp.shape)
        self._exp_avg_srp = torch.zeros_like(self.weights_srp)
        self._exp_avg_sq_srp = torch.zeros_like(self.weights_srp)
        self._steps = [0] * slots
        self.free = set(range(slots))
        beta2, self._max_norm, self._weight_decay = BETAS[1], MAX_GRADIENT_NORM, 0.0
        if recipe.method == "paper":  # torch's AdamW at its defaults, and no clipping
            beta2, self._max_norm, self._weight_decay = 0.999, math.inf, 0.01
        self._betas = recipe.momentum, beta2

    def allocate(self) -> int:
        """Returns the lowest free slot, which now holds a new adapter."""
        self.free.remove(slot := min(self.free))
        self.weights_srp[slot] = self._initial_rp
        self._exp_avg_srp[slot].zero_()
        self._exp_avg_sq_srp[slot].zero_()
        self._steps[slot] = 0
        return slot

    def step(
        self, span: slice, gradient_srp: Tensor, norms: Sequence[float], rates: Mapping[int, float]
    ) -> None:
        """Steps each slot that has a learning rate. It overwrites the gradient, that of `span`."""
        slots = enumerate(norms, span.start)
        factors = [self._factors(slot, rates.get(slot), norm) for slot, norm in slots]
        (factors_sf,) = to_device([factors], gradient_srp.device, np.float32)
        weights_srp = self.weights_srp[span]
        mean_srp, square_srp = self._exp_avg_srp[span], self._exp_avg_sq_srp[span]
        if self._kernels:
            tensors = weights_srp, mean_srp, square_srp, gradient_srp.contiguous(), factors_sf
            self._kernels("adam", *tensors, len(factors), self._initial_rp.numel())
            return
        clip, mean_rate, square_rate, slope, floor, kept = factors_sf.T[:, :, None, None]
        mean_srp.lerp_(gradient_srp.mul_(clip), mean_rate)
        square_srp.lerp_(gradient_srp.square_(), square_rate)
        root_srp = torch.sqrt(square_srp, out=gradient_srp)
        if self._weight_decay:
            weights_srp.mul_(kept)
        denominator_srp = torch.addcmul(floor, root_srp, slope, out=root_srp)
        weights_srp.addcdiv_(mean_srp, denominator_srp, value=-1)

    def _factors(self, slot: int, rate: float | None, norm: float) -> tuple[float, ...]:
        """Returns one slot's coefficients for w -= mean / (slope * sqrt(square) + floor).

        `slope` and `floor` hold the learning rate and the bias corrections.
        """
        if rate is None:
            return 0, 0, 0, 0, math.inf, 1
        self._steps[slot] += 1
        (beta1, beta2), step = self._betas, self._steps[slot]
        divisor = (1 - beta1**step) / rate
        return (
            min(1, self._max_norm / (norm + 1e-6)),
            1 - beta1,
            1 - beta2,
            divisor / math.sqrt(1 - beta2**step),
            divisor * _EPSILON,
            1 - rate * self._weight_decay,
        )
