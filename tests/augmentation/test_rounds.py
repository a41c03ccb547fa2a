"""The teacher presets' many pairs: how they are asked for, checked and priced."""

import json
import re
from itertools import count

import pytest
import torch

from lorakiln.augmentation.augmenter import Augmenter
from lorakiln.augmentation.backends import transformers
from lorakiln.augmentation.backends.choice import check_backend
from lorakiln.augmentation.support import keeps_to, supported
from lorakiln.cli.baking import _summary
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.pipelines.pins import pin_models
from lorakiln.schemas.records import Pair, Passage
from lorakiln.schemas.settings import resolve
from lorakiln.store.store import Store
from tests import corpora, servers, tiny
from tests.augmentation.test_augmenter import Scripted
from tests.augmentation.test_backends import encoder_decoder, local

TEXT = (
    "Mirela Voss lit the lamp in 1962, and Oskar Lind put it out in 1988. The harbour holds 3,400 "
    "small boats at two piers. Run `tide sync --all` to update every gauge before a storm comes."
)
PASSAGE = Passage("id", 0, "Harbour", TEXT)
TABLE = "| Boat | Crew | Year |\n| --- | --- | --- |\n"


def writer(most=1000, end=""):
    """Writes as many new pairs as a prompt asks for, up to a limit."""
    numbers = count()

    def script(prompt):
        wanted = min(most, int(asked[1])) if (asked := re.match(r"Write (\d+)", prompt)) else 0
        pairs = (f"Q: Which harbour is number {next(numbers)}?\nA: boats" for _ in range(wanted))
        return "\n".join(pairs) + end

    return script


def augment(script, text=TEXT, **settings):
    backend = Scripted(script, follows_instructions=True)
    augmenter = Augmenter(backend, resolve("teacher", None, {"augment": settings}).augment)
    [(made, _)] = augmenter.augment([("key", Passage("id", 0, "Harbour", text))])
    return made, [request.prompt for request in backend.requests]


def test_each_round_sees_the_earlier_questions_and_probes_are_held_out():
    made, prompts = augment(writer())
    assert (len(made.pairs), len(made.probes)) == (119, 1)
    assert made.probes[0] not in made.pairs
    assert [prompt.count("Which harbour") for prompt in prompts] == [0, 40, 80]


def test_what_a_cut_reply_lacks_is_asked_for_again():
    made, _ = augment(writer(most=9, end="\nQ: Who lit the lamp?\nA: Mirela..."))
    assert len(made.pairs + made.probes) == 120
    assert {pair.answer for pair in made.pairs} == {"boats"}


def test_a_model_that_repeats_itself_is_not_asked_for_ever():
    made, prompts = augment(lambda prompt: writer()(prompt))
    assert (len(made.pairs + made.probes), len(prompts)) == (40, 3)


def test_a_short_text_gets_fewer_pairs_and_a_dense_table_more():
    table = TABLE + "\n".join(f"| boats | {n} | {1900 + n} |" for n in range(20))
    assert len(augment(writer(), "The harbour holds boats.", probes=0)[0].pairs) == 16
    assert len(augment(writer(), table, probes=0)[0].pairs) == 240


def test_each_piece_of_a_long_table_has_its_header():
    rows = [f"| boats | {n} | {1900 + n} |" for n in range(100)]
    _, prompts = augment(writer(), TABLE + "\n".join(rows))
    assert all(TABLE in prompt for prompt in prompts)
    assert all(any(row in prompt for prompt in prompts) for row in rows)
    assert not any(rows[0] in prompt and rows[-1] in prompt for prompt in prompts)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("**Mirela Voss**", "Mirela Voss"),
        ("Mirela Voss.\n\nI hope that these help!", "Mirela Voss"),
        ("Mirela Voss\n## Round 2", "Mirela Voss"),
        ("not stated in the text.", "Not stated"),
        ("Run:\n\n```\ntide sync\n\n# all\n```\n\nDone!", "Run:\n\n```\ntide sync\n\n# all\n```"),
    ],
)
def test_an_answer_loses_what_the_model_puts_around_it(written, kept):
    others = writer(most=10)("Write 10")
    made, _ = augment(lambda prompt: f"{others}\nQ: What about the lamp?\nA: {written}")
    assert Pair("What about the lamp?", kept) in made.pairs


def test_near_misses_stay_a_small_share():
    write = writer()
    made, _ = augment(lambda prompt: write(prompt).replace("A: boats", "A: Not stated", 30))
    assert sum(pair.answer == "Not stated" for pair in made.pairs + made.probes) == 20


@pytest.mark.parametrize(
    ("question", "answer", "kept"),
    [
        ("Who first kindled that beacon?", "Mirela Voss", True),
        ("harbour capacity", "3400 vessels", True),
        ("How many jetties?", "2", True),
        ("Did Voss kindle it?", "Yes", True),
        ("Who came first, Voss or Lind?", "Voss", True),
        ("Which flag updates all of them?", "--all", True),
        ("Who repaired the lamp?", "Not stated", True),
        ("How do I refresh them?", "Use `tide sync --all`", True),
        ("Who lit the lamp?", "Mirela Renwick", False),
        ("Who lit the lamp?", "Renwick", False),
        ("When was the lamp lit?", "1963", False),
        ("How many boats?", "400", False),
        ("Did Voss light it?", "Yes, in 1963", False),
        ("How do I update them?", "tide sync --every", False),
        ("How do I update them?", "`tide push`", False),
        ("What does the harbour hold?", "bananas", False),
        ("Is Paris in France?", "Yes", False),
        ("Who does the text say lit it?", "Mirela Voss", False),
        ("Did Mirela Voss light it?", "Mirela Voss", False),
        ("Who lit the lamp?", "", False),
    ],
)
def test_any_wording_passes_but_nothing_invented(question, answer, kept):
    assert keeps_to(TEXT, Pair(question, answer)) == kept


@pytest.mark.parametrize(("margin", "overrules"), [(9, True), (1, False)])
def test_a_sure_judge_overrules_a_misplaced_number_name_or_verdict(margin, overrules):
    asked = ("When was the lamp lit?", "Who lit the lamp?", "Was the lamp put out?")
    right = list(map(Pair, asked, ("1962", "Mirela Voss", "Yes")))
    wrong = list(map(Pair, asked, ("1988", "Oskar Lind", "No")))

    def judge(cases):
        true = ("1962", "Mirela Voss", "yes")
        return [[0 if reply in true else -margin for reply in replies] for _, replies in cases]

    assert supported(PASSAGE, right + wrong, judge) == (right if overrules else right + wrong)


def test_the_judge_reads_a_cell_with_the_name_of_its_column():
    seen = []
    passage = Passage("id", 0, "", f"{TABLE}| Tern | 4 | 1990 |\n| Skua | 6 | 1995 |")
    supported(passage, [Pair("Skua's crew?", "6")], lambda cases: seen.extend(cases) or [[0, -1]])
    assert "Boat: Skua, Crew: 6, Year: 1995." in seen[0][0]


@torch.inference_mode()
def test_logprobs_are_those_of_a_plain_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers, "SCORING_BATCH", 2)
    folder = tiny.save(encoder_decoder("flan"), tmp_path)
    model, tokenizer = load_language_model(folder, "float32"), load_tokenizer(folder)
    cases = [("Who?", ["a", "a lamp", "a lit boat"]), ("When was it?", ["1962"]), ("Is", ["no"])]
    for (prompt, replies), scores in zip(cases, local(folder).logprobs(cases), strict=True):
        for reply, score in zip(replies, scores, strict=True):
            labels = torch.tensor([tokenizer.encode(reply, add_special_tokens=False)])
            loss = model(torch.tensor([tokenizer.encode(prompt)]), labels=labels).loss
            assert score == pytest.approx(-loss.item() * labels.shape[1], abs=1e-3)


@pytest.fixture
def harbour(tmp_path):
    return corpora.write(tmp_path / "harbour", {"harbour.md": TEXT})


def test_a_bake_warns_of_passages_that_got_few_pairs(
    bake, config, endpoint, harbour, store, caplog
):
    judged = {"augment.judge": config["ask.second_reader"]}
    endpoint.script = writer()
    bake(harbour, store / "many", judged, preset="teacher")
    assert "fewer pairs" not in caplog.text
    endpoint.script = writer(most=2)
    bake(harbour, store / "few", judged, preset="teacher")
    assert "far fewer pairs than were asked for: 1" in caplog.text


def test_json_that_is_cut_off_keeps_its_whole_pairs(bake, endpoint, harbour, store, caplog):
    numbers = count()

    def script(prompt):
        rows = [{"q": f"Which harbour is {next(numbers)}?", "a": "boats"} for _ in range(21)]
        return servers.completion(json.dumps(rows)[:-9], "length")

    endpoint.script = script
    assert bake(harbour, store, preset="teacher").passages.trained == 1
    assert "fewer pairs" not in caplog.text


def test_a_dry_run_gives_the_tokens_of_what_is_left_to_augment(bake, endpoint, harbour, store):
    endpoint.script = writer()
    report = bake(harbour, store, preset="teacher", dry_run=True)
    tokens = report.plan.tokens
    assert f"{tokens.prompt:,} prompt and {tokens.completion:,}" in "".join(_summary(report, True))
    assert 120 * 15 < tokens.completion < 120 * 30
    bake(harbour, store, preset="teacher")
    sent = sum(len(request["messages"][0]["content"]) for request in endpoint.requests)
    assert tokens.prompt == pytest.approx(sent / 4, rel=0.35)
    assert bake(harbour, store, {"train.rank": 2}, dry_run=True).plan.tokens.prompt == 0


@pytest.mark.parametrize(("preset", "warnings"), [("teacher", 1), ("laptop-2", 0)])
def test_the_teacher_warns_of_a_small_writer(config, store, caplog, preset, warnings):
    small = {"augment.endpoint": None, "augment.model": config["ask.second_reader"]}
    check_backend(pin_models(Store(str(store)), resolve(preset, None, [config, small]), None))
    assert caplog.text.count("is a small one") == warnings
