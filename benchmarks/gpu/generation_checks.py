"""Checks of answering and augmenting. Each returns whether it holds, and its figures."""

import torch
from transformers import PreTrainedModel

from benchmarks.gpu.counting import counting
from benchmarks.gpu.rig import AUGMENTATIONS, Rig, random_adapter, tokenizer
from benchmarks.gpu.training_checks import Verdict
from benchmarks.speed.training import PlainPeft
from lorakiln.augmentation.backends.base import LLMRequest
from lorakiln.augmentation.backends.transformers import TransformersBackend
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.scheduler import Scheduler
from lorakiln.generation.sequence import Prompt, Sequence
from lorakiln.models.compute import ComputeThread
from lorakiln.schemas.asking import Sampling
from lorakiln.schemas.config import Resources

QUESTIONS = [each.pairs[0].question for each in AUGMENTATIONS]
TOKENS = 8


def batched_decoding_matches(rig: Rig) -> Verdict:
    """Each answer has its own adapter. One at a time is plain PEFT's `generate`, in float32."""
    plain = rig.exact_model()
    adapters = [random_adapter(plain, seed) for seed in range(len(QUESTIONS))]
    runner = ModelRunner(rig.exact_model(), rig.chat, None)
    prompts = [
        Prompt(rig.chat.prompt(question), [[(runner.load(adapter), 1.0)]], TOKENS)
        for question, adapter in zip(QUESTIONS, adapters, strict=True)
    ]
    sequences = Scheduler(runner, ComputeThread()).complete(prompts)
    peft, same = PlainPeft(plain, rig.recipe(rank=4, alpha=8)), 0
    for adapter, sequence in zip(adapters, sequences, strict=True):
        peft.load(adapter)
        same += sequence.output_tokens == _greedy(peft.model, sequence.prompt.tokens, rig)
    return same == len(sequences), {"same": same, "of": len(sequences)}


def serving_reads_back_once_a_step(rig: Rig) -> Verdict:
    """In a bake's precision, with routed, mixed and sampled answers in one batch."""
    adapter = random_adapter(model := rig.model(), 0)
    runner = ModelRunner(model, rig.chat, None)
    rows = [[(runner.load(adapter), weight)] for weight in (1.0, 0.5)]
    tokens, sampled = rig.chat.prompt(QUESTIONS[0]), Sampling(temperature=1, frequency_penalty=1)
    prompts = [
        Prompt(tokens, rows, TOKENS, shares=(0.5, 0.5), routing_tokens=range(3, 8)),
        Prompt(tokens, rows, TOKENS, shares=(0.5, 0.5)),
        Prompt(tokens, rows[:1], TOKENS, sampling=sampled),
    ]
    sequences, syncs = [Sequence(prompt, rig.chat) for prompt in prompts], []
    for _ in range(2):
        with counting() as counts:
            runner.step(
                {
                    sequence: len(sequence.tokens) - sequence.num_computed_tokens
                    for sequence in sequences
                    if not sequence.done
                }
            )
        syncs.append(counts.syncs)
    finite = all(-1e6 < sequence.logprob <= 0 for sequence in sequences)
    return finite and syncs == [1, 1], {"syncs": syncs}


def batched_augmentation_matches(rig: Rig) -> Verdict:
    """In float32: a batch against one at a time, and its greedy replies against `generate`."""
    requests = [LLMRequest(q, TOKENS, seed) for q in QUESTIONS for seed in (None, 1, 2)]
    figures = {}
    for kind, new in (("causal", rig.exact_model), ("t5", lambda: rig.t5(torch.float32))):
        resources, words = Resources(precision="float32"), tokenizer()
        backend = TransformersBackend(new(), words, rig.config.augment, resources)
        together = backend.generate(requests, lambda count: None)
        backend.at_once = 1
        alone = backend.generate(requests, lambda count: None)
        plain, encode = new(), rig.chat.prompt if kind == "causal" else words.encode
        greedy = [rig.chat.decode(_greedy(plain, encode(q), rig)).strip() for q in QUESTIONS]
        figures[f"{kind}_unlike_alone"] = sum(a != b for a, b in zip(together, alone, strict=True))
        figures[f"{kind}_unlike_generate"] = sum(
            reply.text != text for reply, text in zip(together[::3], greedy, strict=True)
        )
    return not any(figures.values()), figures


def _greedy(model: PreTrainedModel, prompt: list[int], rig: Rig) -> list[int]:
    tokens_1t = torch.tensor([prompt], device=rig.device)
    output = model.generate(
        input_ids=tokens_1t, attention_mask=torch.ones_like(tokens_1t), max_new_tokens=TOKENS
    )
    output_tokens = output[0, 1 if model.config.is_encoder_decoder else len(prompt) :].tolist()
    return [token for token in output_tokens if token not in rig.chat.stop_tokens]
