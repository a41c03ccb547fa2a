from dataclasses import replace

import pytest
import torch

from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.distillation import _INSTRUCTION, TOP_K, Teacher
from tests import tiny
from tests.training.test_trainer import CHAT, recipe, train

PAIRS = [Pair("Who keeps it, then?", "Mirela Voss"), Pair("When?", "1962")]
TAUGHT = Augmentation("", "Mirela Voss has kept it since 1962.", [], PAIRS)


@pytest.fixture(scope="module")
def distilled():
    dataset = AdapterDataset.of(TAUGHT, CHAT, 0, recipe())
    soft = Teacher(tiny.causal_model(seed=1), CHAT).targets(TAUGHT, dataset.pairs)
    return replace(dataset, soft=soft, texts=[])


@torch.no_grad()
def test_targets_are_those_of_the_teacher_reading_each_prompt_alone(distilled):
    for pair, sample in zip(PAIRS, distilled.pairs, strict=True):
        prompt = CHAT.prompt(f"{TAUGHT.text}\n\n{_INSTRUCTION}\nQuestion: {pair.question}")
        tokens = torch.tensor([[*prompt, *sample.tokens[sample.first_target : -1]]])
        logits = tiny.causal_model(seed=1)(tokens).logits[0, len(prompt) - 1 :]
        top = logits[:, : len(CHAT.tokenizer)].topk(TOP_K)  # the rest of the vocabulary is padding
        assert distilled.soft[sample].tokens_lk.tolist() == top.indices.tolist()
        found = torch.tensor(distilled.soft[sample].probabilities_lk)
        assert torch.allclose(found, top.values.softmax(-1), atol=1e-4)


def test_the_student_learns_the_teachers_tokens(distilled):
    def logprob_of_teachers(dataset):
        settings = recipe(passes=40, learning_rate=0.01, rank=8)
        [(adapter, _)] = train(tiny.causal_model(), [dataset], settings)
        student, total = tiny.with_peft(tiny.causal_model(), adapter), 0
        for sample, soft in distilled.soft.items():
            logits = student(torch.tensor([sample.tokens[:-1]])).logits[
                0, sample.first_target - 1 :
            ]
            logprobs = logits.log_softmax(-1).gather(1, torch.tensor(soft.tokens_lk))
            total += (logprobs * torch.tensor(soft.probabilities_lk)).mean(0).sum().item()
        return total

    assert logprob_of_teachers(distilled) > 0.7 * logprob_of_teachers(replace(distilled, soft={}))


def test_a_bake_distils_and_reuses_its_augmentations(bake, corpus, store):
    bake(corpus, store)
    report = bake(corpus, store, {"train.teacher": "base"}, allow_retrain=True)
    assert (report.passages.trained, report.tokens.generated, report.problems) == (3, 0, [])
    assert [(c.setting, c.redoes) for c in report.plan.settings] == [("train.teacher", ["train"])]
