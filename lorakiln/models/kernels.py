"""The same arithmetic as transformers', in fewer passes over memory."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

_RMS_NORMS = (
    "LlamaRMSNorm",
    "MistralRMSNorm",
    "Phi3RMSNorm",
    "Qwen2RMSNorm",
    "Qwen3RMSNorm",
    "T5LayerNorm",
)


def streamline(model: nn.Module) -> None:
    """Replaces layers of a frozen model."""
    weight = next(model.parameters())
    for name, module in list(model.named_modules()):
        if type(module).__name__ in _RMS_NORMS:
            model.set_submodule(name, _RmsNorm(module))
        elif type(module).__name__ == "NewGELUActivation":
            # The two forms differ by less than bfloat16 rounds, and a CPU is slow at tanh.
            exact = (weight.device.type, weight.dtype) == ("cpu", torch.bfloat16)
            model.set_submodule(name, nn.GELU("none" if exact else "tanh"))


class _RmsNorm(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.weight = original.weight
        self._epsilon = original.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:  # where torch has a fused kernel
            return rms_norm(x, self.weight.shape, self.weight, self._epsilon)
        return _Normed.apply(x, self.weight, self._epsilon)


class _Normed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_td: Tensor, weight_d: Tensor, epsilon: float) -> Any:
        length_t1 = torch.linalg.vector_norm(x_td, dim=-1, keepdim=True, dtype=torch.float32)
        scale_t1 = (length_t1.square_() / len(weight_d) + epsilon).rsqrt_().to(x_td.dtype)
        unit_td = x_td * scale_t1
        ctx.save_for_backward(unit_td, scale_t1, weight_d)
        return unit_td * weight_d

    @staticmethod
    def backward(ctx: Any, gradient_td: Tensor) -> Any:
        unit_td, scale_t1, weight_d = ctx.saved_tensors
        gradient_td = gradient_td * weight_d
        along_t1 = torch.linalg.vecdot(gradient_td, unit_td)[..., None]
        return (
            gradient_td.addcmul_(unit_td, along_t1, value=-1 / len(weight_d)).mul_(scale_t1),
            None,
            None,
        )


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits_lv: Tensor, targets_l: Tensor) -> Any:
        log_chances_lv = logits_lv.log_softmax(-1)
        loss_l1 = -log_chances_lv.gather(1, targets_l[:, None]).float()
        ctx.kept = log_chances_lv, loss_l1, targets_l
        return loss_l1[:, 0].clone()

    @staticmethod
    def backward(ctx: Any, gradient_l: Tensor) -> Any:
        log_chances_lv, loss_l1, targets_l = ctx.kept
        del ctx.kept
        # A target's chance less one, taken in bfloat16, would round to nothing near the end.
        shortfall_l1 = torch.expm1(-loss_l1).to(log_chances_lv.dtype)
        errors_lv = log_chances_lv.exp_().scatter_(1, targets_l[:, None], shortfall_l1)
        return errors_lv.mul_(gradient_l[:, None].to(errors_lv.dtype)), None


def token_losses(logits_lv: Tensor, targets_l: Tensor) -> Tensor:
    """Cross-entropy, without a float32 copy of the logits. It allows one backward pass."""
    return _CrossEntropy.apply(logits_lv, targets_l)
