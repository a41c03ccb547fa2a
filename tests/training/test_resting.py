from dataclasses import replace

import pytest

from lorakiln.models.chat import Sample
from lorakiln.training.dataset import AdapterDataset, Step
from lorakiln.training.model import PackedModel
from lorakiln.training.resting import Resting
from lorakiln.training.trainer import Trainer
from tests.training.test_trainer import assert_close, dataset, new_model, recipe, train

KNOWN, OTHER, TWIN = (Sample((1, n, 7, 8), 2) for n in (4, 5, 6))
FITTED, UNFITTED = 0.1, 0.5  # for each of two targets: probabilities of 0.82 and 0.37


def turns(resting, samples, losses, count):
    """Returns the samples of so many turns, in each of which they get these losses."""
    taken = []
    for turn in range(count):
        step = resting.thinned(Step(samples(turn), 0.1))
        taken.append(step.samples)
        if step.samples:
            resting.note(step, [losses(each, turn) for each in step.trees.samples for _ in "ab"])
    return taken


def resting_of(**fields):
    return Resting(AdapterDataset([KNOWN, OTHER], [], 0, [], **fields), 0.5)


def test_a_fitted_sample_rests_ever_longer_and_returns_for_good_once_it_is_forgotten():
    def losses(sample, turn):
        return FITTED if sample == KNOWN and turn < 5 else UNFITTED

    taken = turns(resting_of(), lambda _: [OTHER, KNOWN], losses, 8)
    assert [n for n, samples in enumerate(taken) if KNOWN in samples] == [0, 2, 5, 6, 7]
    assert all(OTHER in samples for samples in taken)


def test_a_question_rests_in_all_its_wordings():
    resting = resting_of(variants={KNOWN: [KNOWN, TWIN]})
    taken = turns(resting, lambda turn: [TWIN if turn else KNOWN], lambda *_: FITTED, 3)
    assert taken == [[KNOWN], [], [TWIN]]


@pytest.mark.parametrize(("loss", "second"), [(FITTED, []), (UNFITTED, [KNOWN, TWIN])])
def test_companions_rest_only_together(loss, second):
    resting, losses = resting_of(companions={KNOWN: TWIN}), {KNOWN: loss, TWIN: FITTED}
    assert turns(resting, lambda _: [KNOWN, TWIN], lambda each, _: losses[each], 2)[1] == second


def test_resting_saves_tokens_and_keeps_the_recall_and_the_progress():
    own, heard = replace(dataset(6, seed=1), texts=[]), []
    long = recipe(rank=8, learning_rate=0.005, passes=60)
    [(_, whole)] = train(new_model(), [own], long)
    resting = long.model_copy(update={"fitted": 0.02})
    [(_, adapter, fit)] = Trainer(PackedModel(new_model()), resting, None).fit([own], heard.append)
    assert fit.recall == whole.recall == 1
    assert fit.tokens < 0.7 * whole.tokens
    assert fit.steps < whole.steps
    assert sum(heard) == pytest.approx(1)
    among_others, _ = train(new_model(), [dataset(3, seed=2), own], resting, 150)[1]
    assert_close(among_others.peft_tensors(), adapter.peft_tensors())
