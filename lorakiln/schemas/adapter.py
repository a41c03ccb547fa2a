"""Holds a LoRA adapter as plain arrays, and converts it to and from PEFT's tensors and config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]

_PREFIX, _A, _B = "base_model.model.", ".lora_A.weight", ".lora_B.weight"
_OPTIONS = ("target_modules", "fan_in_fan_out")


class Factors(NamedTuple):
    a_ri: Matrix
    b_or: Matrix


@dataclass(frozen=True, eq=False)
class Adapter:
    """Adds (alpha / rank) B A to the weight of each module that `factors` names."""

    alpha: float
    factors: Mapping[str, Factors]
    peft_options: Mapping[str, Any] = field(default_factory=dict)
    """Holds the settings of PEFT's that depend on the base model."""

    @property
    def rank(self) -> int:
        return len(next(iter(self.factors.values())).a_ri)

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def peft_tensors(self) -> dict[str, Matrix]:
        return {
            _PREFIX + module + ending: np.ascontiguousarray(matrix)
            for module, factors in self.factors.items()
            for ending, matrix in zip((_A, _B), factors, strict=True)
        }

    def peft_config(self, base_model: str, revision: str | None) -> dict[str, Any]:
        return {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "revision": revision,
            "r": self.rank,
            "lora_alpha": int(self.alpha) if self.alpha % 1 == 0 else self.alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": sorted({module.rpartition(".")[2] for module in self.factors}),
            "inference_mode": True,
            **self.peft_options,
        }

    @classmethod
    def from_peft(cls, tensors: Mapping[str, Matrix], config: Mapping[str, Any]) -> Self:
        stems = sorted(name.removesuffix(_A) for name in tensors if name.endswith(_A))
        factors = {
            stem.removeprefix(_PREFIX): Factors(tensors[stem + _A], tensors[stem + _B])
            for stem in stems
        }
        return cls(config["lora_alpha"], factors, {n: config[n] for n in _OPTIONS if n in config})
