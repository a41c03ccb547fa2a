"""Checks and times the compiled pass and its CUDA graphs, beside the eager pass."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from benchmarks.gpu.counting import counting_compiled
from benchmarks.gpu.rig import Rig, as_on_a_gpu
from benchmarks.gpu.training_checks import Verdict, gradient_error, gradients, probe_batches
from lorakiln.training.compilation import Tuning
from lorakiln.training.model import PackedModel

_TIMED = Tuning(after=4, shapes=2)
"""A shard spends most of its time in two shapes, and the check has time to compile no more."""


@as_on_a_gpu()
@torch._inductor.config.patch({"cpp.enable_kernel_profile": True})
def compiled_pass_matches_peft(rig: Rig) -> Verdict:
    """Checks each path in float32, on other tokens and weights than it was compiled with.

    A path that fails is left out, as in a bake, and `fallback` says why.
    """
    model = PackedModel(rig.exact_model())
    model.compile(Tuning(after=0, gain=-math.inf, backend=rig.compiler))  # which keeps every path
    batches = probe_batches(rig)[::-1]
    weights_srp = model.layout.initial(4, 0).repeat(len(batches), 1, 1) + 0.01
    gradients(model, weights_srp, batches)
    (trial,), paths = model.tuner.trials.values(), {}
    for name in trial.passes:
        trial.chosen = name
        error = gradient_error(rig, rig.exact_model(), model)
        with counting_compiled() as counts:
            gradients(model, weights_srp, batches)
        paths[name] = {"error": error, "launches": counts.launches, "syncs": counts.syncs}
    holds = all(path["error"] < 1e-3 and not path["syncs"] for path in paths.values())
    return holds and len(model.tuner.trials) == 1, paths | {"fallback": model.device.fallback}


def tuned(rig: Rig, model: PackedModel, measure: Callable[[int], Any]) -> dict[str, Any]:
    """Has the model choose its paths as in a long bake, and returns what it went by."""
    model.compile(replace(_TIMED, backend=rig.compiler))
    measure(1)
    model.tuner.tuning = replace(_TIMED, shapes=0)
    trials = {
        f"shape_{number}": {
            "tokens": gains_ctk[0] * gains_ctk[1],
            "milliseconds": {name: 1000 * each for name, each in trial.seconds.items()},
            "chosen": trial.chosen,
        }
        for number, ((_, gains_ctk, *_), trial) in enumerate(model.tuner.trials.items(), 1)
    }
    return {"passes": trials, "fallback": model.device.fallback}
