"""Checks a way of training against PEFT, on the logits and gradients of one small step."""

from collections.abc import Callable

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from lorakiln.models.chat import Sample
from lorakiln.models.lora import AdapterLayout
from lorakiln.models.parity import (
    is_half,
    probe_tokens,
    require_close,
    require_logits,
    short_windows,
)
from lorakiln.training.packing import Pack, as_trees, pack

_RANK, _SCALE, _NOISE = 2, 2, 0.01
_GRADIENT_TOLERANCE, _ROUGH_GRADIENT_TOLERANCE = 0.02, 0.7
"""Rounding to 16 bits or to int8 leaves only a gradient's direction to compare."""

Logits = Callable[[Tensor, float, Pack], Tensor]


def gradient_tolerance(model: PreTrainedModel, int8: bool = False) -> float:
    """Returns the share of its norm by which rounding may move a gradient."""
    return _ROUGH_GRADIENT_TOLERANCE if int8 or is_half(model) else _GRADIENT_TOLERANCE


class PeftReference:
    """Holds what PEFT computes for two samples with a shared prefix, under a random adapter."""

    def __init__(self, model: PreTrainedModel, layout: AdapterLayout) -> None:
        self._model = model
        noise_srp = torch.randn(2, _RANK, layout.width, generator=torch.Generator().manual_seed(0))
        weights_srp = layout.initial(_RANK, 0) + _NOISE * noise_srp
        self._weights_srp = weights_srp.to(model.device).requires_grad_()
        tokens = probe_tokens(model, 18)
        self._rows = rows = sorted([tokens[:12], tokens[:6] + tokens[12:]])
        # Ours come after another adapter's sample, and are of unequal lengths.
        samples = [Sample(tuple(rows[0][:-2]), 1), Sample(tuple(rows[1]), 1)]
        batches = [as_trees([Sample(tuple(tokens[-4:]), 1)]), as_trees(samples)]
        self._row = pack(batches, [0, 1], model.device)
        self._ours = slice(*self._row.bounds[1:])
        self._adapter = layout.to_adapter(weights_srp[1], _SCALE * _RANK)

    @torch.enable_grad()
    def compute(self) -> None:
        """Runs PEFT. The model must be as it was loaded, and is left so."""
        model, adapter = self._model, self._adapter
        config = adapter.peft_config("", None)
        config.update(base_model_name_or_path=None, inference_mode=False)
        peft = get_peft_model(model, LoraConfig(**config))
        try:
            tensors = {name: torch.tensor(each) for name, each in adapter.peft_tensors().items()}
            set_peft_model_state_dict(peft, tensors)
            trained = [weight for weight in peft.parameters() if weight.requires_grad]
            loaded = zip(trained, tensors.values(), strict=False)
            if len(trained) != len(tensors) or not all(x.cpu().equal(y) for x, y in loaded):
                raise ValueError("it doesn't load an adapter onto the projections that it names")
            with short_windows(model):
                inputs_nt = torch.tensor(self._rows, device=model.device)[:, :-1]
                logits_ntv = model.eval()(inputs_nt, use_cache=False).logits
            if not logits_ntv.isfinite().all():
                raise ValueError(f"its logits aren't finite in {model.dtype}")
            logits_lv = torch.cat([logits_ntv[0, :-2], logits_ntv[1]])
            factors = torch.autograd.grad(self._loss(logits_lv), trained, materialize_grads=True)
        finally:
            peft.unload()
        self._logits_lv = logits_lv.detach()
        self._gradient_rp = torch.cat([x.T if n % 2 else x for n, x in enumerate(factors)], dim=1)

    @torch.enable_grad()
    def check(self, logits: Logits, int8: bool = False) -> None:
        """Raises ValueError unless these logits, and their gradients, are PEFT's."""
        with short_windows(self._model):
            logits_lv = logits(self._weights_srp, _SCALE, self._row)[self._ours]
        if not int8:
            require_logits(self._model, logits_lv.detach(), self._logits_lv)
        (gradient_srp,) = torch.autograd.grad(self._loss(logits_lv), self._weights_srp)
        if gradient_srp[0].any():
            raise ValueError("one adapter's samples reach another's weights")
        tolerance = gradient_tolerance(self._model, int8)
        require_close("its gradients", gradient_srp[1], self._gradient_rp, tolerance)

    def _loss(self, logits_lv: Tensor) -> Tensor:
        return cross_entropy(logits_lv.float(), self._row.targets_l[self._ours])
