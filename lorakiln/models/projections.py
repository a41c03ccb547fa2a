"""Finds the projections that adapters go on, by watching what a model does with a few tokens.

A mixer, such as attention or a state-space layer, is the innermost module with projections in which
one token's output depends on another's input. A layer's other projections are feed-forward.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from lorakiln.models.parity import attempt, probe_tokens, unsuitable

_TOKENS = 5
_REFUSED_BY_PEFT = ".out_proj"
"""A Mamba's kernels read this projection's weight, and would skip its adapter."""


@dataclass(frozen=True)
class Projections:
    shapes: dict[str, tuple[int, int]]
    """Maps each projection to its input and output widths."""
    are_feed_forward: bool
    """If not, they are the mixers', because the model has only routed experts, or no such layer."""


def find_projections(model: PreTrainedModel) -> Projections:
    """Returns the projections in the model's order. It raises ConfigError if there are none."""
    trace = _Trace()
    if why := attempt(model, partial(trace.run, model)):
        raise unsuitable(model, why)
    shapes = {name: trace.shapes[name] for name, _ in model.named_modules() if name in trace.shapes}
    mixing = {name: shape for name, shape in shapes.items() if name.startswith(trace.mixers)}
    rest = {name: shape for name, shape in shapes.items() if name not in mixing}
    # A projection's output is another's input, or a gate and an input side by side. No router's is.
    widths = {times * inputs for inputs, _ in rest.values() for times in (1, 2)}
    if feed_forward := {name: shape for name, shape in rest.items() if shape[1] in widths}:
        return Projections(feed_forward, are_feed_forward=True)
    if usable := {n: shape for n, shape in mixing.items() if not n.endswith(_REFUSED_BY_PEFT)}:
        return Projections(usable, are_feed_forward=False)
    raise unsuitable(model, "its layers have no linear projection")


def peft_options(model: PreTrainedModel, names: Iterable[str]) -> dict[str, Any]:
    """Returns the settings with which PEFT adapts exactly these projections."""
    full = set(names)
    short = {name.rpartition(".")[2] for name in full}
    everything = (name for name, _ in (*model.named_modules(), *model.named_parameters()))
    matched = {name for name in everything if name.rpartition(".")[2] in short}
    options: dict[str, Any] = {"target_modules": sorted(short if matched == full else full)}
    if any(isinstance(model.get_submodule(name), Conv1D) for name in full):
        options["fan_in_fan_out"] = True
    return options


class _Trace:
    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, int]] = {}
        self.mixers: tuple[str, ...] = ()
        """Lists the mixers' names, each with a dot."""

    @torch.inference_mode(False)
    @torch.enable_grad()
    def run(self, model: PreTrainedModel) -> None:
        def with_gradient(_: nn.Module, __: Any, embedded: Tensor) -> Tensor:
            return embedded.detach().requires_grad_().clone()

        with ExitStack() as hooks:
            hooks.enter_context(model.get_input_embeddings().register_forward_hook(with_gradient))
            for name, module in model.named_modules():
                is_in_a_layer = any(map(str.isdigit, name.split(".")))
                if is_in_a_layer and any(map(_is_projection, module.modules())):
                    record = partial(self._record, name)
                    hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
            tokens_1t = torch.tensor([probe_tokens(model, _TOKENS)], device=model.device)
            model(tokens_1t, use_cache=False)

    def _record(self, name: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        """Notes a call, which ends after those of the module's parts."""
        x, y = _states([*args, *kwargs.values()]), _states([output])
        if x is None or y is None:
            return
        if _is_projection(module):
            if x.shape[:-1].numel() == _TOKENS:  # an expert sees only some
                self.shapes[name] = x.shape[-1], y.shape[-1]
        elif not any(mixer.startswith(f"{name}.") for mixer in self.mixers) and _mixes(x, y):
            self.mixers += (f"{name}.",)


def _mixes(x: Tensor, y: Tensor) -> bool:
    """Says whether the middle token's output depends on earlier inputs, and refuses later ones."""
    if not all(each.requires_grad and each.shape[:2] == (1, _TOKENS) for each in (x, y)):
        return False
    middle = _TOKENS // 2
    y_d = y[0, middle].flatten()
    direction_d = torch.arange(len(y_d), device=y.device).cos().to(y.dtype)
    (dx,) = torch.autograd.grad(y_d, x, direction_d, retain_graph=True, materialize_grads=True)
    effects = dx.reshape(_TOKENS, -1).float().norm(dim=1).tolist()
    if sum(effects[middle + 1 :]) > 1e-3 * sum(effects):
        raise ValueError("it isn't causal: its tokens see later ones")
    return any(effects[:middle])


def _states(values: Iterable[Any]) -> Tensor | None:
    """Returns the hidden states, which are the first floats among a call's values."""
    each = (item for v in values for item in (v if isinstance(v, tuple | list) else [v]))
    return next((v for v in each if isinstance(v, Tensor) and v.is_floating_point()), None)


def _is_projection(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | Conv1D)
