"""Checks and times lorakiln on a GPU, from a clone, with no network, model files or Ray.

It exits with 1 unless every check holds. With several shapes, `checks` holds only what holds for
all, the timings at the top are those of the first, and `shapes` has each one's own. Only the
first is compiled, which takes minutes.
"""

import argparse
import gc
import json
import math
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

SHAPES = ("Qwen2.5-1.5B", "SmolLM2-135M", "Llama-3.1-8B", "tiny")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--shape", choices=SHAPES, action="append", help="repeatable")
    parser.add_argument("--compiler", choices=("inductor", "aot_eager", "none"), default="inductor")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--seconds", type=float, help="begin nothing after this; on a GPU, 400")
    given, began = parser.parse_args(), time.monotonic()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not (on_gpu := given.device == "cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch
    import transformers

    from benchmarks.speed.timing import hardware

    if on_gpu and not torch.cuda.is_available():
        parser.error("torch sees no GPU; --device cpu runs the same checks on a tiny model")
    transformers.logging.set_verbosity_error()
    deadline = began + (given.seconds or (400 if on_gpu else math.inf))
    compiler = None if given.compiler == "none" else given.compiler
    shapes = {
        name: _run(name, None if number else compiler, deadline)
        for number, name in enumerate(given.shape or (SHAPES[:3] if on_gpu else ["tiny"]))
    }
    names = dict.fromkeys(name for shape in shapes.values() for name in shape["checks"])
    checks = {name: all(s["checks"].get(name, True) for s in shapes.values()) for name in names}
    first = next(iter(shapes.values()))
    result = {
        "hardware": hardware(),
        "transformers": transformers.__version__,
        "checks": checks,
        **{name: first.get(name) for name in ("training", "augmenting", "first_token", "memory")},
        "errors": [f"{name}: {e}" for name, shape in shapes.items() for e in shape["errors"]],
        "not_run": [f"{name}: {e}" for name, shape in shapes.items() for e in shape["not_run"]],
        "seconds": time.monotonic() - began,
        "shapes": shapes,
    }
    print(json.dumps(result, indent=1) if given.json else "\n".join(_lines(result)))
    sys.exit(not (checks and all(checks.values())) or bool(result["errors"]))


def _run(shape: str, compiler: str | None, deadline: float) -> dict[str, Any]:
    """A part that raises is reported, and the others still run: time on a GPU is scarce."""
    import torch

    from benchmarks.gpu import compiled, generation_checks, timings, training_checks
    from benchmarks.gpu.rig import Rig

    checks: list[Callable[[Rig], Any]] = [
        training_checks.gradients_match_peft,
        training_checks.adapter_ignores_batch_mates,
        training_checks.adapters_fit_their_pairs,
        training_checks.no_nan_at_any_width,
        training_checks.recovers_from_out_of_memory,
        training_checks.launches_do_not_grow_with_adapters,
        generation_checks.batched_decoding_matches,
        generation_checks.serving_reads_back_once_a_step,
        generation_checks.batched_augmentation_matches,
    ]
    rig, late_checks = (
        Rig(shape, compiler),
        [compiled.compiled_pass_matches_peft] if compiler else [],
    )
    result: dict[str, Any] = {
        "checks": {},
        "figures": {},
        "memory": {},
        "errors": [],
        "not_run": [],
    }
    for part in (*checks, timings.training, *late_checks, timings.augmenting, timings.first_token):
        if (began := time.monotonic()) > deadline:
            result["not_run"].append(part.__name__)
            continue
        name = part.__name__
        gc.collect()
        if rig.is_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        try:
            if part in checks + late_checks:
                result["checks"][name] = False
                result["checks"][name], result["figures"][name] = part(rig)
            else:
                result[name] = part(rig)
                # On a GPU it includes the rival's copy of the model. On a CPU it is the process's.
                peak = torch.cuda.max_memory_allocated() if rig.is_gpu else _peak_resident_bytes()
                result["memory"][f"{name}_peak_gb"] = peak / 1e9
        except Exception as error:
            traceback.print_exc()
            result["errors"].append(f"{name}: {error!r:.300}")
        verdict = {True: "holds", False: "FAILS", None: "ended"}[result["checks"].get(name)]
        print(f"{shape}: {name} {verdict}, {time.monotonic() - began:.0f} s", file=sys.stderr)
    return result


def _peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _lines(result: dict[str, Any]) -> list[str]:
    from lorakiln.schemas.settings import flatten

    flat = [("hardware", result["hardware"]), *flatten(result["shapes"])]
    return [f"{k}: {f'{v:.4g}' if isinstance(v, float) else v}" for k, v in flat if v != []]


if __name__ == "__main__":
    main()
