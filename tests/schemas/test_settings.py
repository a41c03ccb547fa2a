import pickle

import pytest

import lorakiln
from lorakiln import ConfigError
from lorakiln.schemas.keys import Fingerprints, Keys, digest
from lorakiln.schemas.settings import PRESETS, merged, parse_assignments, resolve

RELEASED = {
    "laptop-3": "d06967ba04085b9a77f24d6cb2922e25",
    "laptop-2": "c4d7b5e61113ecb149e2a354320a3bd7",
    "gpu-2": "8b3142d5f77bb4fabac1f08729f7fad9",
    "teacher": "90a1836ff540a1ce14dfa65af5117558",
    "gpu-teacher": "18b32e6b8716b765df791fc036c04c07",
    "laptop": "364de01b3c185138cb02c2cfbef4c369",
    "gpu": "0b4e279327f26294bdbbe66cbcf1e8f4",
    "paper": "b323e8a4c7a55a6972d074c426aa6d7d",
}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_released_preset_never_changes(preset):
    recipe = resolve(preset, None, None).recipe
    assert digest(recipe.model_dump(exclude_defaults=True)) == RELEASED[preset]


def test_a_file_overrides_the_preset_and_set_overrides_the_file(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("train:\n  rank: 7\n  learning_rate: 3e-4\n")
    config = resolve("gpu", None, [file, parse_assignments(["train.rank=9"])])
    assert (config.train.rank, config.train.learning_rate) == (9, 0.0003)
    assert config.base.model == resolve("gpu", None, None).base.model


def test_a_stores_recipe_replaces_the_default_preset_but_not_a_named_one():
    remembered = resolve(None, None, {"train.rank": 11}).recipe
    assert resolve(None, remembered, None).train.rank == 11
    assert resolve("laptop-3", remembered, None) == resolve(None, None, None)


def test_a_revision_does_not_outlive_its_model():
    remembered = resolve(None, None, {"base": {"model": "a/b", "revision": "v1"}}).recipe
    assert resolve(None, remembered, {"base.model": "a/b"}).base.revision == "v1"
    assert resolve(None, remembered, {"base.model": "c/d"}).base.revision is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.rnak": 2}, "did you mean 'train.rank'"),
        ({"rank": 2}, "did you mean 'train.rank'"),
        ({"chunking": {"metod": "none"}}, "did you mean 'chunking.method'"),
        ({"train.rank": 0}, "train.rank: Input should be greater than 0"),
        ({"train.learning_rate": "nan"}, "train.learning_rate"),
        ({"augment.prompts.answer": "{text} {typo}"}, "must use {text} and {question}"),
        ({"source.encoding": "klingon"}, "source.encoding: expected a text encoding"),
        ({"source.encoding": "base64"}, "source.encoding: expected a text encoding"),
        ({"augment.endpoint": "localhost:8000"}, "expected a URL"),
        ({"augment.extra_body": "low"}, "expected a JSON object"),
        ({"augment.extra_body.stream": "true"}, "sets stream itself"),
        ({"augment.extra_body.top_k": 5}, "needs augment.endpoint"),
        ({"augment.endpoint": "http://me:secret@localhost/v1"}, "OPENAI_API_KEY"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(ConfigError) as caught:
        resolve(None, None, overrides)
    assert message in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("content", [None, "train: [", "- a list", "trian: {rank: 2}"])
def test_a_bad_file_is_named(tmp_path, content):
    file = tmp_path / "settings.yaml"
    if content:
        file.write_text(content)
    with pytest.raises(ConfigError, match=r"settings\.yaml"):
        resolve(None, None, file)


@pytest.mark.parametrize("name", [name for name in lorakiln.__all__ if name.endswith("Error")])
def test_errors_share_a_root_and_survive_pickling(name):
    copy = pickle.loads(pickle.dumps(getattr(lorakiln, name)("why")))
    assert isinstance(copy, lorakiln.LorakilnError)
    assert (type(copy).__name__, str(copy)) == (name, "why")


def test_request_fields_are_set_one_by_one_or_whole_and_are_remembered():
    def with_set(recipe, *assignments):
        return resolve(None, recipe, merged(parse_assignments(assignments))).recipe

    plain = with_set(None, "augment.endpoint=http://localhost/v1")
    assert plain.augment.extra_body is None
    nested = {"augment": {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}}
    recipe = with_set(resolve(None, plain, nested).recipe, "augment.extra_body.effort=low")
    whole = '{"effort": "low", "chat_template_kwargs": {"enable_thinking": false}}'
    assert recipe == with_set(plain, f"augment.extra_body={whole}")
    keys = [Keys(each, Fingerprints("a", "b", "c")).augmentation("") for each in (plain, recipe)]
    assert keys[0] != keys[1]
    assert "effort" not in with_set(recipe, "augment.extra_body.effort=").augment.extra_body
    assert with_set(recipe, "augment.extra_body=") == plain


def test_a_whole_extra_body_replaces_the_fields_before_it_on_the_same_command_line():
    fields = [".early=1", ".again=1", '={"seed": null}', ".again=2"]
    given = ["augment.endpoint=http://localhost/v1", *(f"augment.extra_body{f}" for f in fields)]
    config = resolve(None, None, parse_assignments(given))
    assert config.augment.extra_body == '{"again": 2, "seed": null}'
