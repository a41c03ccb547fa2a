import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from lorakiln import ConfigError, Engine, InputError, RefusedError, evaluate
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.cli.scoring import eval_summary
from lorakiln.evaluation import summary
from lorakiln.evaluation.evaluate import MODES
from lorakiln.evaluation.evaluator import Evaluator
from lorakiln.evaluation.inspection import inspect_document
from lorakiln.evaluation.report import render_report
from lorakiln.generation.generator import Generator
from lorakiln.models.chat import Chat
from lorakiln.models.embedder import Embedder
from lorakiln.store.store import Store
from tests.corpora import QUESTIONS, jsonl, manifest, questions_file, write

QUICK = {"max_tokens": 8, "precision": "float32", "progress": False}


@pytest.fixture(scope="module")
def evaluation(baked, tmp_path_factory):
    return evaluate(questions_file(tmp_path_factory.mktemp("q")), baked, ["all"], 2, **QUICK)


def of(evaluation, mode):
    return [each for each in evaluation.predictions if each.mode == mode]


def test_the_controls_tell_stored_facts_from_anything_else(evaluation):
    assert set(evaluation.modes) == set(MODES) - {"retro"}  # which needs a retrofit
    f1 = {mode: scores.f1.mean for mode, scores in evaluation.modes.items()}
    assert f1["gold-adapter"] == 100
    # All is stored, so what is lost is the one question that retrieval misses.
    assert f1["parametric"] == evaluation.retrieval.recall_at_1.mean == pytest.approx(200 / 3)
    assert (f1["wrong-adapter"], f1["closed-book"]) == (0, 0)
    gaps = {(each.mode, each.baseline): each.f1.mean for each in evaluation.comparisons}
    assert gaps["parametric", "wrong-adapter"] == f1["parametric"]
    tokens = {mode: scores.prompt_tokens for mode, scores in evaluation.modes.items()}
    assert tokens["closed-book"] < tokens["context"] < tokens["da-rag"]
    assert tokens["closed-book"] < tokens["parametric"]  # it also locates and recites
    assert evaluation.payback.tokens_saved == tokens["context"] - tokens["parametric"]


def test_it_says_how_many_of_the_adapters_answers_are_right(evaluation):
    own, reader = evaluation.modes["parametric"], evaluation.modes["reader"]
    assert (own.by_adapter, own.right_if_by_adapter) == (100, pytest.approx(200 / 3))
    assert (reader.by_adapter, reader.right_if_by_adapter) == (0, None)
    assert set(evaluation.repayment) == {"auto", "parametric"}


@pytest.mark.parametrize(
    ("seconds", "by_adapter", "spent", "said"),
    [
        (0.25, 80, 100, "repays the bake's 100 s after 134 questions"),
        (1.5, 80, 100, "never repays the bake"),
        (0.99, 0, 100, "never repays the bake"),
        (0.25, 80, None, "saves time, but the store has no record"),
    ],
)
def test_the_text_and_the_report_say_when_the_bake_is_repaid(
    evaluation, baked, seconds, by_adapter, spent, said
):
    reader = replace(evaluation.modes["reader"], seconds_per_question=1, cpu_seconds=2)
    auto = replace(reader, seconds_per_question=seconds, cpu_seconds=0.74, by_adapter=by_adapter)
    modes = evaluation.modes | {"auto": auto, "reader": reader}
    repayment = summary.repayment(modes, spent)
    found = replace(evaluation, modes=modes, bake_seconds=spent, repayment=repayment)
    page = Page(render_report(found, SnapshotView(baked)))
    for text in ("\n".join(eval_summary(found)), page.text):
        assert f"Against reader, auto {said}" in text
        assert re.search(r"0\.740[ s]*0\.37", text)


def test_cpu_time_counts_retrieval_and_answering_but_no_loading_or_scoring(
    baked, tmp_path, monkeypatch
):
    spent = []
    monkeypatch.setattr("time.process_time", lambda: sum(spent))

    def charge(owner, name, seconds):
        method = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, **k: (spent.append(seconds), method(*a, **k))[1]
        )

    charge(SnapshotView, "retrieve", 1)
    charge(Evaluator, "_answer", 10)
    for owner, name in ((Evaluator, "_scored"), (Embedder, "__init__"), (Generator, "__init__")):
        charge(owner, name, 1000)
    monkeypatch.setattr(Evaluator, "latency", lambda self, mode: 0)  # it may miss a model
    file = questions_file(tmp_path, QUESTIONS[:1])
    assert evaluate(file, baked, ["parametric"], **QUICK).modes["parametric"].cpu_seconds == 11


def test_the_bakes_time_includes_that_of_a_refused_bake(plain_bake, corpus, store):
    with pytest.raises(RefusedError):
        plain_bake(corpus, store, {"augment.probes": 1}, gate=1)
    assert plain_bake(corpus, store, {"augment.probes": 1}).seconds.train == 0
    _, refused = Store(store).runs.read(Store(store).runs.names())
    spent = refused.stages["augment"].seconds + refused.stages["train"].seconds
    assert summary.bake_seconds(SnapshotView(store)) == pytest.approx(spent)


def test_an_adapter_that_does_not_recite_adds_no_token_to_the_prompt(plain_baked, tmp_path):
    modes = ["closed-book", "parametric"]
    found = evaluate(questions_file(tmp_path), plain_baked, modes, 2, **QUICK).modes
    assert found["closed-book"].prompt_tokens == found["parametric"].prompt_tokens


@pytest.mark.parametrize("mode", ["auto", "parametric", "context", "combine", "closed-book"])
def test_an_answer_in_a_batch_is_the_one_that_ask_gives(evaluation, baked, mode):
    engine = Engine(baked, precision="float32")
    alone = [engine.ask(q.text, mode, 2, max_tokens=8) for q in evaluation.questions]

    def essence(each):
        return each.answer, each.abstained, each.citations, [s.reason for s in each.sources]

    assert list(map(essence, of(evaluation, mode))) == list(map(essence, alone))


def test_a_wrong_adapter_is_never_the_gold_or_the_best_hit(evaluation):
    both = of(evaluation, "parametric"), of(evaluation, "wrong-adapter")
    for question, right, wrong in zip(evaluation.questions, *both, strict=True):
        barred = {*question.documents, right.sources[0].document}
        assert barred.isdisjoint(source.document for source in wrong.sources)
        assert [s.score for s in wrong.sources] == [s.score for s in right.sources]
        assert sum(source.weight for source in wrong.sources) == 1


def test_the_gold_adapter_of_a_long_document_is_that_of_the_passage_with_the_answer(
    baked, tmp_path
):
    row = [row for row in manifest(baked) if row.document == "long.md"][-1]
    pair = Store(baked).augmentations.read(row.augmentation_key).pairs[0]
    file = questions_file(tmp_path, [(pair.question, pair.answer, "long.md")])
    (prediction,) = evaluate(file, baked, ["gold-adapter"], **QUICK).predictions
    assert [source.position for source in prediction.sources] == [row.position] != [0]


@pytest.mark.parametrize(("mode", "has_text"), [("da-rag", True), ("da-rag-pairs", False)])
def test_da_rag_reads_the_augmentation_and_uses_no_adapter(
    plain_baked, tmp_path, monkeypatch, mode, has_text
):
    prompts, prompt = [], Chat.prompt
    monkeypatch.setattr(Chat, "prompt", lambda c, m, h: (prompts.append(m), prompt(c, m, h))[1])
    file = questions_file(tmp_path, QUESTIONS[:1])
    (prediction,) = evaluate(file, plain_baked, [mode], 1, **QUICK).predictions
    assert "Q: What is after keeps?\nA: fuzzy" in prompts[0]
    assert ("Zuzu keeps fuzzy" in prompts[0]) == has_text
    assert [source.weight for source in prediction.sources] == [0]


def test_a_control_that_cannot_run_is_refused_if_named_and_else_left_out(baked, tmp_path, caplog):
    file = questions_file(tmp_path, [("What is after Zuzu?", "keeps", "elsewhere.md")])
    with pytest.raises(InputError, match="gold-adapter needs"):
        evaluate(file, baked, ["gold-adapter"])
    with pytest.raises(ConfigError, match="unknown mode 'psychic'"):
        evaluate(file, baked, ["psychic"])
    found = evaluate(file, baked, **QUICK)
    assert "gold-adapter" not in found.modes
    assert found.retrieval.recall_at_k.mean == 0
    assert "'elsewhere.md'" in caplog.text


def test_a_prompt_that_is_too_long_costs_only_its_own_answer(baked, tmp_path, caplog):
    file = questions_file(tmp_path, [QUESTIONS[0], ("long " * 3000, "no", "bees.md")])
    found = evaluate(file, baked, ["parametric"], **QUICK)
    assert [each.answer for each in found.predictions] == ["keeps", ""]
    assert "1 prompts were too long" in caplog.text


def many_wordings(prompt, openings=("What is", "Who is", "And")):
    first, second = ("", "", *prompt.partition("Text: ")[2].partition("Now")[0].split()[:2])[-2:]
    return "".join(f"Q: {w} after {first}?\nA: {second}\n" for w in openings)


def test_without_questions_it_asks_the_probes_that_training_never_saw(
    plain_bake, corpus, store, endpoint, plain_baked
):
    endpoint.script = many_wordings
    report = plain_bake(
        corpus, store, {"train.passes": 60, "train.rank": 8, "train.learning_rate": 0.01}
    )
    found = evaluate(None, store, ["gold-adapter"], **QUICK | {"max_tokens": 30})
    rows = manifest(store)
    trained = [p for r in rows for p in Store(store).augmentations.read(r.augmentation_key).pairs]
    assert found.probes
    assert (len(found.questions), len(trained)) == (3, 6)
    assert {q.text for q in found.questions}.isdisjoint(pair.question for pair in trained)
    assert found.modes["gold-adapter"].exact_match.mean == pytest.approx(100 * report.probe_recall)
    assert report.probe_recall > 0
    with pytest.raises(InputError, match="has no probes"):
        evaluate(None, plain_baked)


def test_a_gate_keeps_the_old_snapshot_and_the_work(bake, corpus, store, endpoint, stages_run):
    # A tiny model answers a held-out wording only if it has seen several that are much like it.
    openings = [f"{word} is" for word in ("What", "Who", "Which", "Where", "When", "How")]
    endpoint.script = lambda prompt: many_wordings(prompt, openings)
    good = {"augment.questions": 6, "augment.varied": False}
    good |= {"train.passes": 60, "train.rank": 8, "train.learning_rate": 0.01}
    assert bake(corpus, store, good, gate=0.3).snapshot == 1
    with pytest.raises(RefusedError, match=r"30\.0% of the probes, and adapters answer 0\.0%"):
        bake(corpus, store, {"train.learning_rate": 1e-9}, gate=0.3, allow_retrain=True)
    assert Store(store).current().number == 1
    stages_run.clear()
    assert bake(corpus, store, {"train.learning_rate": 1e-9}).snapshot == 2
    assert "Training" not in stages_run
    for gate, overrides in ((30, {}), (0.3, {"augment.probes": 0})):
        with pytest.raises(ConfigError, match="gate"):
            bake(corpus, store, overrides, gate=gate)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_in_itself_and_corpus_text_stays_text(bake, store, tmp_path):
    markup = '"></td><script>x()</script><img src=x onerror=y> {{ 6 * 7 }}'
    rows = json.dumps({"id": f"id{markup}", "title": markup, "text": f"Some words {markup}"})
    bake(write(tmp_path / "c", {"t.jsonl": jsonl(plain="Plain old words here") + rows}), store)
    file = questions_file(tmp_path, [(f"Why {markup}", f"So {markup}", f"id{markup}")])
    page = Page(render_report(evaluate(file, store, **QUICK), SnapshotView(store)))
    assert "svg" in page.tags
    assert page.tags.isdisjoint({"script", "img", "link", "iframe"})
    assert all(f"{start}{markup}" in page.text for start in ("id", "Why ", "So ", "Some words "))
    ids = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} == ids


def test_inspect_says_what_each_adapter_recalls(plain_baked, plain_bake, corpus, store):
    (passage,) = inspect_document(SnapshotView(plain_baked, precision="float32"), "bees.md")
    assert [(pair.answer, pair.reply, pair.recalled) for pair in passage.pairs] == [
        (word, word, True) for word in ("keeps", "fuzzy", "bumblebees")
    ]
    plain_bake(corpus, store, max_passages=1)
    first, second = (inspect_document(SnapshotView(store), id)[0] for id in ("bees.md", "lamp.txt"))
    assert not any(pair.recalled for pair in first.pairs)
    assert first.fit.loss > passage.fit.loss
    assert (second.state, second.fit, second.pairs) == ("unbaked", None, [])
