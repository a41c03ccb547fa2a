"""Computes RMSNorm, GELU and cross-entropy as transformers does, in fewer passes over memory."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, rms_norm

from lorakiln.models.ops.native import Kernels


def fuse_layers(model: nn.Module, kernels: Kernels | None = None) -> None:
    """Replaces a frozen model's RMSNorm and GELU layers with faster equivalents."""
    weight = next(model.parameters())
    for name, module in list(model.named_modules()):
        if _is_rms_norm(module):
            model.set_submodule(name, _RmsNorm(module, kernels))
        elif type(module).__name__ == "NewGELUActivation":
            # The two forms differ by less than bfloat16 rounds, and a CPU is slow at tanh.
            exact = (weight.device.type, weight.dtype) == ("cpu", torch.bfloat16)
            model.set_submodule(name, nn.GELU("none" if exact else "tanh"))


def _is_rms_norm(module: Any) -> bool:
    """Says whether the module computes what `_RmsNorm` does, as seen in float32."""
    if not hasattr(module, "variance_epsilon") or [*module.state_dict()] != ["weight"]:
        return False
    if module.weight.ndim != 1 or len(inspect.signature(module.forward).parameters) != 1:
        return False
    weight_d = torch.linspace(1, 2, len(module.weight), dtype=torch.float32)
    theirs = functional_call(module, {"weight": weight_d}, x_11d := weight_d[None, None].square())
    ours = rms_norm(x_11d, weight_d.shape, weight_d, module.variance_epsilon)
    return theirs.shape == ours.shape and torch.allclose(theirs, ours, rtol=1e-4)


class _RmsNorm(nn.Module):
    def __init__(self, original: Any, kernels: Kernels | None) -> None:
        super().__init__()
        self.weight = original.weight
        self._epsilon = original.variance_epsilon
        self._kernels = kernels if kernels and kernels.supports(len(self.weight)) else None

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda or torch.compiler.is_compiling():  # where torch has a fused kernel
            return rms_norm(x, self.weight.shape, self.weight, self._epsilon)
        if self._kernels:
            return _NativeRmsNormFunction.apply(
                x.contiguous(), self.weight, self._epsilon, self._kernels
            )
        return _RmsNormFunction.apply(x, self.weight, self._epsilon)


class _NativeRmsNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_td: Tensor, weight_d: Tensor, epsilon: float, kernels: Kernels) -> Any:
        ctx.save_for_backward(x_td)
        ctx.kernels = kernels
        ctx.rest = weight_d, float(epsilon), x_td.shape[:-1].numel(), len(weight_d)
        kernels("rms_norm", y_td := torch.empty_like(x_td), x_td, *ctx.rest)
        return y_td

    @staticmethod
    def backward(ctx: Any, dy_td: Tensor) -> Any:
        (x_td,) = ctx.saved_tensors
        dx_td = torch.empty_like(x_td)
        ctx.kernels("rms_norm_backward", dx_td, dy_td.contiguous(), x_td, *ctx.rest)
        return dx_td, None, None, None


class _RmsNormFunction(torch.autograd.Function):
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
        gradient_td.addcmul_(unit_td, along_t1, value=-1 / len(weight_d))
        return gradient_td.mul_(scale_t1), None, None


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits_lv: Tensor, targets_l: Tensor) -> Any:
        logprobs_lv = logits_lv.log_softmax(-1)
        # On a CPU, `gather` and `scatter` would copy all the logits to float32.
        index = torch.arange(len(targets_l), device=targets_l.device), targets_l
        loss_l = -logprobs_lv[index].float()
        ctx.saved = logprobs_lv, loss_l, index
        return loss_l.clone()

    @staticmethod
    def backward(ctx: Any, gradient_l: Tensor) -> Any:
        logprobs_lv, loss_l, index = ctx.saved
        del ctx.saved
        # A target's probability less one, taken in bfloat16, would round to nothing near the end.
        target_gradient_l = torch.expm1(-loss_l).to(logprobs_lv.dtype)
        gradient_lv = logprobs_lv.exp_().index_put_(index, target_gradient_l)
        return gradient_lv.mul_(gradient_l[:, None].to(gradient_lv.dtype)), None


def token_losses(logits_lv: Tensor, targets_l: Tensor) -> Tensor:
    """Returns each token's cross-entropy, with no float32 copy. It allows one backward pass."""
    if torch.compiler.is_compiling():  # which widens each logit as it reads it
        return cross_entropy(logits_lv.float(), targets_l, reduction="none")
    return _CrossEntropy.apply(logits_lv, targets_l)
