"""Keeps the adapters of the answers under way on the device, from one pass to the next."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice

import torch
from torch import Tensor

_GROWTH = 16


@dataclass(frozen=True, eq=False)
class LoadedAdapter:
    """An adapter in host memory, as `AdapterLayout` holds it."""

    weights_rp: Tensor
    scale: float


class AdapterSlots:
    """Keeps adapters in one matrix [k, p]. Each has any r rows, and unused rows are zero."""

    def __init__(self, width: int, dtype: torch.dtype, device: torch.device) -> None:
        self._weights_kp = torch.zeros(0, width, dtype=dtype, device=device)
        self._rows: dict[LoadedAdapter, list[int]] = {}

    def hold(
        self, adapters: Iterable[LoadedAdapter]
    ) -> tuple[Tensor, dict[LoadedAdapter, list[int]]]:
        """Copies in those that aren't there yet, in place of any that are no longer wanted.

        Returns the matrix up to its last row in use, and each adapter's rows.
        """
        wanted = dict.fromkeys(adapters)
        if not wanted:
            self._rows, self._weights_kp = (
                {},
                self._weights_kp.new_empty(0, self._weights_kp.shape[1]),
            )
        for adapter in self._rows.keys() - wanted.keys():
            for row in self._rows.pop(adapter):
                self._weights_kp[row].zero_()
        for adapter in (adapter for adapter in wanted if adapter not in self._rows):
            taken = {row for rows in self._rows.values() for row in rows}
            rows = list(islice((n for n in count() if n not in taken), len(adapter.weights_rp)))
            if (lacking := rows[-1] + 1 - len(self._weights_kp)) > 0:
                more_kp = self._weights_kp.new_zeros(
                    max(lacking, min(len(self._weights_kp), _GROWTH)), self._weights_kp.shape[1]
                )
                self._weights_kp = torch.cat([self._weights_kp, more_kp])
            weights_rp = adapter.weights_rp.to(self._weights_kp.device, non_blocking=True)
            for row, weights_p in zip(rows, weights_rp, strict=True):
                self._weights_kp[row] = weights_p
            self._rows[adapter] = rows
        used = max((rows[-1] + 1 for rows in self._rows.values()), default=0)
        return self._weights_kp[:used], self._rows
