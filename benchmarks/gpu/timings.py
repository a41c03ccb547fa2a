"""Timings, with the sides of each ratio by turns."""

from contextlib import nullcontext
from functools import partial
from statistics import fmean
from typing import Any

from benchmarks.gpu.compiled import tuned
from benchmarks.gpu.generation_checks import QUESTIONS
from benchmarks.gpu.rig import AUGMENTATIONS, Rig, as_on_a_gpu, random_adapter, tokenizer
from benchmarks.speed.augmenting import PlainGenerate
from benchmarks.speed.timing import by_turns, seconds
from benchmarks.speed.training import PlainPeft, rates
from lorakiln.augmentation.backends.base import LLMRequest
from lorakiln.augmentation.backends.transformers import TransformersBackend
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.sequence import Prompt
from lorakiln.models.compute import ComputeThread
from lorakiln.models.prompts import reading_prompt
from lorakiln.schemas.config import Resources

ROUNDS = 3


def training(rig: Rig) -> dict[str, Any]:
    """Returns the rates of a long bake, and if that compiles, those of a short one as `eager`."""
    recipe = rig.recipe(passes=1, max_rounds=1)
    peers = {"sdpa": PlainPeft(rig.model(), recipe)}
    with as_on_a_gpu() if rig.compiler else nullcontext():
        model = rig.packed()
        measure = partial(rates, model, peers, rig.chat, AUGMENTATIONS, recipe)
        eager = measure(ROUNDS)
        if not rig.compiler:
            return eager
        choices = tuned(rig, model, measure)
        return measure(ROUNDS) | choices | {"eager": eager}


def augmenting(rig: Rig) -> dict[str, Any]:
    """A random model's replies run to their limit, so both sides write the same number."""
    recipe, figures = rig.config.augment, {}
    for kind, new in (("causal", rig.model), ("t5", rig.t5)):
        plain = new()  # first, so that the back end's batch fits the memory that is left
        ours = TransformersBackend(new(), tokenizer(), recipe, Resources())
        sides = {"ours": ours, "plain": PlainGenerate(plain, tokenizer(), recipe, ours.at_once)}
        rounds = iter(range(1000))

        def rate(backend: Any, count: int = min(ours.at_once, 256), rounds: Any = rounds) -> float:
            number = next(rounds)  # so that no prompt is remembered from an earlier round
            texts = [f"{number} {n} {AUGMENTATIONS[n % 8].text[:200]}" for n in range(count)]
            requests = [LLMRequest(text, 24, seed) for seed, text in enumerate(texts)]
            return 24 * count / seconds(lambda: backend.generate(requests, lambda count: None))

        found = by_turns({name: lambda b=b: rate(b) for name, b in sides.items()}, ROUNDS)
        figures[kind] = {
            "tokens_per_second": found["ours"],
            "generate_tokens_per_second": found["plain"],
            "ratio_to_generate": found["ours"] / found["plain"],
        }
        del plain, ours, sides
    return figures


def first_token(rig: Rig) -> dict[str, Any]:
    """Three adapters compete for a question, against three passages in its prompt."""
    model, chat = rig.model(), rig.chat
    adapters = [random_adapter(model, seed) for seed in range(3)]
    runner = ModelRunner(model, chat, None)
    complete = Scheduler(runner, ComputeThread()).complete
    rows = [[(runner.load(adapter), 1.0)] for adapter in adapters]
    texts = [each.text for each in AUGMENTATIONS[:3]]
    sides = {
        "parametric": [
            Prompt(chat.prompt(q), rows, 1, shares=[1 / 3] * 3, routing_tokens=range(3, 8))
            for q in QUESTIONS
        ],
        "context": [Prompt(reading_prompt(chat, q, texts), [[]], 1) for q in QUESTIONS],
    }

    def milliseconds(prompts: list[Prompt]) -> float:
        return 1000 * fmean(seconds(lambda p=p: complete([p])) for p in prompts)

    found = by_turns({name: lambda p=p: milliseconds(p) for name, p in sides.items()}, ROUNDS)
    ratio = found["context"] / found["parametric"]
    return {f"{name}_ms": value for name, value in found.items()} | {"ratio_to_context": ratio}
