"""Compiles the training passes of the shapes that recur, and replays them as CUDA graphs.

The unit of compilation is a layer, since one graph then serves the whole depth. A CUDA graph holds
the whole pass. Each is kept only where it agrees with the eager pass and is faster.
"""

import gc
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from lorakiln.models.forward import forward
from lorakiln.models.lora import MultiLoRA
from lorakiln.models.ops.attention import TreeBlocks
from lorakiln.models.ops.fused import token_losses
from lorakiln.models.parity import require_close
from lorakiln.schemas.errors import brief
from lorakiln.training.packing import Pack
from lorakiln.training.parity import gradient_tolerance

EAGER, COMPILED, GRAPHED = "eager", "torch.compile", "CUDA graphs"
GRAPHED_ON = ("cuda",)

Pass = Callable[..., Tensor]
"""A pass takes only tensors, of which the adapters' weights are first, and returns the losses."""
Shape = tuple[torch.Size, ...]


@dataclass(frozen=True)
class Tuning:
    after: int = 500
    """A shape runs this many eager passes first, so that a short bake never waits to compile."""
    shapes: int = 8
    """At most this many shapes are compiled."""
    gain: float = 0.05
    """A path must save this share of the time, since a CUDA graph keeps its pass's memory."""
    backend: str = "inductor"


@dataclass
class Trial:
    """Holds the paths that agree on one shape: their passes, and the seconds that each took."""

    passes: dict[str, Pass] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    chosen: str = EAGER


class Tuner:
    """Runs each bucketed pass on the path that was measured to be fastest for its shape."""

    def __init__(self, model: PreTrainedModel, lora: MultiLoRA, tuning: Tuning) -> None:
        self._model, self._lora, self.tuning = model, lora, tuning
        self._eager: Pass = partial(self._pass, token_losses)
        self._seen: Counter[Shape] = Counter()
        self.trials: dict[Shape, Trial] = {}
        self.failures: dict[str, str] = {}
        """Says why a path is tried no more."""

    @property
    def backend(self) -> str | None:
        """Names the most elaborate path that any shape takes, unless all are eager."""
        chosen = {trial.chosen for trial in self.trials.values()}
        return next((name for name in (GRAPHED, COMPILED) if name in chosen), None)

    def losses(self, weights_ckp: Tensor, gains_ctk: Tensor, row: Pack) -> Tensor:
        """Returns each target's loss, which with its gradient lasts only until the next pass."""
        inputs = (weights_ckp, gains_ctk, row.predictors_l, row.targets_l, row.tokens_t)
        tensors = (*inputs, row.positions_t, row.blocks.end_t, *row.blocks.tokens)
        if not weights_ckp.requires_grad:
            return self._eager(*tensors)
        shape = tuple(each.shape for each in tensors)
        self._seen[shape] += 1
        is_due = self._seen[shape] > self.tuning.after and len(self.trials) < self.tuning.shapes
        if is_due and shape not in self.trials:
            self.trials[shape] = self._try_paths(tensors, row.shares_l)
            gc.collect()  # a CUDA graph that lost is held by a cycle
        trial = self.trials.get(shape)
        return (trial.passes[trial.chosen] if trial else self._eager)(*tensors)

    def release(self) -> bool:
        """Gives up the CUDA graphs for good, for their memory. Says whether there were any."""
        graphed = [trial for trial in self.trials.values() if trial.chosen == GRAPHED]
        for trial in graphed:
            del trial.passes[GRAPHED]
            trial.chosen = min(trial.passes, key=trial.seconds.__getitem__)
            self.failures[GRAPHED] = "a pass needed their memory"
        return bool(graphed)

    def _try_paths(self, tensors: Sequence[Tensor], shares_l: Tensor) -> Trial:
        """Runs this pass on each path. Only the eager one may raise."""
        trial, tolerance = Trial(), gradient_tolerance(self._model)

        def run(path: Pass) -> tuple[Tensor, Tensor]:
            weights_ckp = tensors[0].detach().requires_grad_()
            loss_l = path(weights_ckp, *tensors[1:]) * shares_l
            return loss_l.detach(), torch.autograd.grad(loss_l.sum(), weights_ckp)[0]

        def enter(name: str, path: Pass) -> None:
            seconds = min(_seconds(lambda: run(path)[1]) for _ in range(3))
            trial.passes[name], trial.seconds[name] = path, seconds
            if seconds < (1 - self.tuning.gain) * trial.seconds[trial.chosen]:
                trial.chosen = name

        def graphed() -> Pass:
            path = trial.passes.get(COMPILED, self._eager)
            return _captured(path, tensors, partial(run, path))

        def checked(path: Pass) -> Pass:
            loss_l, gradient_ckp = run(path)
            require_close("its losses", loss_l, eager_loss_l, tolerance)
            require_close("its gradients", gradient_ckp, eager_gradient_ckp, tolerance)
            return path

        eager_loss_l, eager_gradient_ckp = run(self._eager)
        enter(EAGER, self._eager)
        makers = {COMPILED: self._compiled}
        if tensors[0].device.type in GRAPHED_ON:
            makers[GRAPHED] = graphed
        for name, make in makers.items():
            try:
                if name not in self.failures:
                    enter(name, checked(make()))
            except Exception as error:  # if the GPU itself has failed, the next pass raises too
                self.failures[name] = brief(getattr(error, "inner_exception", error))
        if trial.chosen != GRAPHED:
            trial.passes.pop(GRAPHED, None)
        return trial

    def _compiled(self) -> Pass:
        layers = [m for m in self._model.modules() if isinstance(m, GradientCheckpointingLayer)]
        layer_forward, losses = map(self._compile, (_layer_forward, token_losses))

        def compiled(*tensors: Tensor) -> Tensor:
            try:
                for layer in layers:
                    vars(layer)["forward"] = partial(layer_forward, layer)
                return self._pass(losses, *tensors)
            finally:
                for layer in layers:
                    del vars(layer)["forward"]

        return compiled

    def _compile(self, function: Any) -> Any:
        """Compiles a copy of the function, since dynamo allows each code object only 8 graphs.

        Those are then for the kinds of layer, and a model whose layers all differ fails early.
        """
        copy = FunctionType(function.__code__.replace(), function.__globals__)
        return torch.compile(copy, fullgraph=True, dynamic=False, backend=self.tuning.backend)

    def _pass(self, losses: Callable[[Tensor, Tensor], Tensor], *tensors: Tensor) -> Tensor:
        weights_ckp, gains_ctk, wanted_l, targets_l, tokens_t, positions_t, end_t, *lanes = tensors
        with self._lora.applied(weights_ckp, gains_ctk):
            logits_lv, _ = forward(
                *(self._model, tokens_t[None], wanted_l),
                position_ids=positions_t[None],
                blocks=TreeBlocks(lanes, end_t, positions_t),
                kernels=None,
            )
        return losses(logits_lv, targets_l)


def _layer_forward(layer: nn.Module, *arguments: Any, **options: Any) -> Any:
    return type(layer).forward(layer, *arguments, **options)


def _captured(path: Pass, tensors: Sequence[Tensor], rehearse: Callable[[], object]) -> Any:
    """Returns the pass as two CUDA graphs, forward and backward, with inputs of their own."""
    # A pass that waits for the GPU, as a dynamic RoPE does, must fail before the capture: one that
    # breaks off leaves torch's allocator in the midst of it.
    torch.cuda.set_sync_debug_mode("error")
    try:
        rehearse()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    own = tuple(each.detach().clone().requires_grad_(each.requires_grad) for each in tensors)
    return torch.cuda.make_graphed_callables(path, own, num_warmup_iters=1)


def _seconds(work: Callable[[], Tensor]) -> float:
    began = time.perf_counter()
    work()[0, 0, 0].item()  # waits for the device
    return time.perf_counter() - began
