from dataclasses import replace

import pytest

from lorakiln.schemas.config import Recipe, Train
from lorakiln.schemas.keys import Fingerprints, Keys, seed, text_key
from lorakiln.schemas.settings import resolve

# Spelled out, because presets may change and these keys may not.
RECIPE = Recipe.model_validate(
    {
        "chunking": {"method": "content", "words": 100},
        "base": {"model": "base"},
        "embed": {"model": "embedder"},
        "augment": {
            "model": "augmenter",
            "method": "auto",
            "questions": 16,
            "rewrites": 1,
            "temperature": 1,
            "top_p": 0.95,
            "prompts": {
                "question": "Q {text}",
                "answer": "A {text} {question}",
                "pairs": "P {text} {count}",
                "rewrite": "R {text}",
            },
        },
        "train": {
            "rank": 4,
            "alpha": 32,
            "learning_rate": 0.002,
            "batch_size": 4,
            "passes": 4,
            "target_recall": 0.85,
            "max_rounds": 3,
            "seed": 0,
        },
    }
)
MODELS = Fingerprints(base="b", augment="a", embed="e")
TEXT = text_key("Title", "Some t\u00e9xt.")


def keys_of(recipe=RECIPE, models=MODELS, text=TEXT):
    keys = Keys(recipe, models)
    return {kind: getattr(keys, kind)(text) for kind in ("augmentation", "adapter", "embedding")}


def changed(**arguments):
    return {kind for kind, key in keys_of(**arguments).items() if key != keys_of()[kind]}


def test_keys_are_the_ones_that_existing_stores_have():
    assert TEXT == "6eb33ac21f56733a1b40e95cdd0fde16"
    assert keys_of() == {
        "augmentation": "f7f2d0a538ed1bdf7e34c7392da226b3",
        "adapter": "01ad02710f21a2130a81516ab8f39d21",
        "embedding": "cffeff060671b1acdc3ab232f8414224",
    }
    assert Keys(RECIPE, MODELS).embeddings([TEXT]) == "3eca7a7779ec35201cb9e54379850686"
    assert seed(TEXT, 1) == 77987372


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"train.learning_rate": 0.1}, {"adapter"}),
        ({"train.seed": 1}, {"adapter"}),
        ({"augment.temperature": 0.5}, {"augmentation", "adapter"}),
        ({"augment.prompts.rewrite": "Again: {text}"}, {"augmentation", "adapter"}),
        ({"augment.endpoint": "http://127.0.0.1:1/v1"}, set()),
        ({"base.model": "/a/copy"}, set()),
        ({"train.alpha": "32.0"}, set()),
        ({"augment.probes": 2}, {"augmentation", "adapter"}),
        ({"ask.k": 5, "ask.retriever": "bm25", "train.warmup": False, "warmup.rank": 1}, set()),
        ({"resources.precision": "float32", "resources.actors": 3}, set()),
    ],
)
def test_a_setting_changes_only_the_keys_after_it(overrides, expected):
    assert changed(recipe=resolve(None, RECIPE, overrides)) == expected


def test_a_model_or_a_title_changes_only_what_depends_on_it():
    assert changed(models=replace(MODELS, base="x")) == {"adapter"}
    assert changed(models=replace(MODELS, warmup="x")) == {"adapter"}
    assert changed(models=replace(MODELS, augment="x")) == {"augmentation", "adapter"}
    assert changed(models=replace(MODELS, embed="x")) == {"embedding"}
    assert changed(text=text_key("Other", "Some t\u00e9xt.")) == set(keys_of())


def test_a_new_setting_changes_no_key_until_it_is_used():
    class LaterTrain(Train):
        dropout: float = 0

    def later(**new):
        return RECIPE.model_copy(update={"train": LaterTrain(**RECIPE.train.model_dump(), **new)})

    assert changed(recipe=later()) == changed(recipe=later(dropout=0)) == set()
    assert changed(recipe=later(dropout=0.1)) == {"adapter"}
