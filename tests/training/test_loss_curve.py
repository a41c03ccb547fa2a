"""Each recipe's loss at each step of a seeded run, which no change to the code may move.

A recipe that is meant to train otherwise gets a new name. To record its curve:
`python -m tests.training.test_loss_curve PRESET > tests/training/losses/PRESET.txt`
"""

import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from lorakiln.models.chat import Chat
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.schemas.settings import resolve
from lorakiln.training import trainer
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.model import PackedModel
from tests import tiny

LOSSES = Path(__file__).with_name("losses")
STEPS = "To drain the tank:\n\n1. Close valve K.\n2. Run `pumpctl drain --slow`."
PASSAGE = Augmentation(
    "The mill",
    f"Oskar Lind built the mill in 1962. Its tank holds rain water.\n\n{STEPS}",
    ["The mill was built by Oskar Lind in 1962, with a tank for rain water."],
    [
        Pair("Who built the mill?", "Oskar Lind"),
        Pair("When was the mill built?", "1962"),
        Pair("What does the mill's tank hold?", "rain water"),
        Pair("How do I drain the tank?", STEPS),
        Pair("drain tank", STEPS),
    ],
)


def seeded_model():
    """Draws the weights with NumPy, since transformers may change how it initializes them."""
    model = tiny.causal_model()
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            drawn = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.15, weight.shape)
            weight.data = torch.tensor(drawn, dtype=torch.float32)
    return model


def loss_curve(preset):
    recipe, states = resolve(preset, None, None).train, []

    class Noted(trainer.AdapterState):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            states.append(self)

    dataset = AdapterDataset.of(PASSAGE, Chat(tiny.tokenizer()), 0, recipe)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "AdapterState", Noted)
        list(trainer.Trainer(PackedModel(seeded_model()), recipe, None).fit([dataset], float))
    return states[0].losses


@pytest.mark.parametrize("preset", ["laptop-3", "teacher", "laptop-2", "laptop", "paper"])
def test_a_seeded_run_follows_its_recorded_loss_curve(preset):
    recorded = np.loadtxt(LOSSES / f"{preset}.txt")
    # With and without vector instructions or the C kernels, the losses differ by about 1e-6.
    np.testing.assert_allclose(loss_curve(preset), recorded, rtol=2e-4)


if __name__ == "__main__":
    np.savetxt(sys.stdout, loss_curve(sys.argv[1]), "%.6f")
