"""The page at `/`, in Chromium."""

import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect, sync_playwright

import lorakiln
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.question_log import writer
from lorakiln.retrieval.retriever import Retriever
from lorakiln.schemas.asking import Mode
from lorakiln.schemas.errors import UnavailableError
from lorakiln.server import limits
from lorakiln.server.page import contents
from tests.corpora import write
from tests.server.proxy import proxied

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
MARKUP = "<img src=x onerror=\"document.title='owned'\"><script>document.title='owned'</script>"
QUESTION, CHAT = "What is after Zuzu?", "/v1/chat/completions"
TURBINE = "When was the turbine installed?"
LAYOUTS = {
    "The\ngauge is cleaned by\n  Tobren.\n\nIt is\r\nold.": [
        "The gauge is cleaned by Tobren.\n\nIt is old."
    ],
    "Do this:\n1. Turn the key\n   left.\n2. Wait.\n- a\n    - b": [
        "Do this:\n1. Turn the key left.\n2. Wait.\n- a\n    - b"
    ],
    "Run\nit:\n```sh\ncd a\n\nmake\n```\nand\nwait.": ["Run it:", "cd a\n\nmake", "and wait."],
    "Run:\n\n    cd a\n    make": ["Run:", "    cd a\n    make"],
    "Sizes\n| a | b |\n| - | - |\n| 1 | 2 |": ["Sizes", "| a | b |\n| - | - |\n| 1 | 2 |"],
    "# Crew\nname: Ana\nrole: cook": ["# Crew\nname: Ana\nrole: cook"],
    "Tune it to channel\n47. Then wait.": ["Tune it to channel 47. Then wait."],
    "潮汐\n观测站": ["潮汐观测站"],
}


@pytest.fixture(scope="module")
def tab():
    """The tests share it, since a new one costs a process."""
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        needed = "LORAKILN_TEST_REQUIRE_BROWSER" in os.environ
        (pytest.fail if needed else pytest.skip)("there is no Chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[offline]).new_page()


@pytest.fixture
def page(tab):
    faults = []

    def note(fault):
        if isinstance(fault, Exception) or "Content Security Policy" in fault.text:
            faults.append(fault)

    for event in ("pageerror", "console"):
        tab.on(event, note)
    yield tab
    for event in ("pageerror", "console"):
        tab.remove_listener(event, note)
    assert faults == []


@pytest.fixture
def proxy(server):
    with proxied(server.url) as running:
        yield running


@pytest.fixture
def ration_passes(monkeypatch):
    """Once it is called, each of the model's passes waits for a permit."""
    permits, step = threading.Semaphore(0), ModelRunner.step

    def ration():
        monkeypatch.setattr(ModelRunner, "step", lambda *a: permits.acquire(True, 60) and step(*a))
        return permits

    yield ration
    permits.release(10_000)


def visit(page, url, *modes):
    page.goto(url)
    tick = "(boxes, modes) => boxes.forEach(box => box.checked = modes.includes(box.value))"
    page.get_by_role("checkbox").evaluate_all(tick, list(modes))


def ask(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_label("Question").press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.press("Enter")


def test_a_new_user_sees_what_the_store_holds_and_follows_a_citation(page, server):
    page.goto(server.url)
    expect(page.locator("#counts")).to_have_text(re.compile(r"4 documents · (\d) passages · \1 b"))
    listed = ["bees.md", "boats/ferry.txt", "lamp.txt", "long.md"]
    expect(page.locator("#documents button")).to_have_text(listed)
    for mode in set(get_args(Mode)) - {"retro"}:
        expect(page.get_by_label(mode)).to_have_accessible_description(re.compile(r"\w+ \w+"))
    page.get_by_label("parametric").check()
    page.get_by_label("context").uncheck()
    press(page, QUESTION)  # a sample
    expect(page.locator("article h2")).to_have_text(["auto", "parametric", "closed-book"])
    expect(page.locator(".verdict")).to_have_text(["Supported by", "Supported by", "Unsupported"])
    auto, parametric, _ = page.locator("article").all()
    assert auto.bounding_box()["y"] == parametric.bounding_box()["y"]
    expect(auto.locator(".answer")).to_have_text("keeps")
    expect(auto).to_contain_text(f"confidence {server.ask(QUESTION).confidence:.2f}")
    expect(auto.locator("mark")).to_be_hidden()
    auto.get_by_text("bees.md as an adapter").click()
    expect(auto.locator("mark")).to_be_visible()
    expect(page.get_by_text("Helpful").or_(page.get_by_text("logs your")).first).to_be_hidden()

    (citation := auto.locator("figure").get_by_role("button", name="bees.md")).press("Enter")
    expect(page.get_by_role("dialog", name="bees.md").locator("mark")).to_have_text(
        "Zuzu keeps fuzzy bumblebees."
    )
    page.keyboard.press("Escape")
    expect(citation).to_be_focused()
    wide = page.viewport_size
    page.set_viewport_size({"width": 320, "height": 600})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.set_viewport_size(wide)


def test_below_a_prefix_without_its_slash_each_mode_gets_its_own_earlier_turns(page, proxy):
    visit(page, proxy.url, "auto", "context")
    for turns, question in enumerate([QUESTION, "And after Oskar?"], 1):
        ask(page, question)
        expect(page.locator(".verdict")).to_have_count(2 * turns)
    press(page, "New conversation")
    ask(page, "What is after Mirela?")
    expect(page.locator(".verdict")).to_have_count(2)
    said = [[message["content"] for message in post["messages"]] for post in proxy.posts]
    assert [len(each) for each in said] == [1, 1, 3, 3, 1, 1]
    assert said[2] == [QUESTION, "keeps", "And after Oskar?"] != said[3]
    assert proxy.strays == []


def test_an_early_question_and_a_mode_ticked_late_keep_their_history(page, proxy, ration_passes):
    permits = ration_passes()
    visit(page, proxy.url, "context", "closed-book")
    ask(page, QUESTION)
    page.get_by_label("auto").check()
    ask(page, "Why?")
    expect(page.get_by_text("Waiting its turn")).to_have_count(4)
    permits.release(10_000)
    expect(page.get_by_text("prompt tokens")).to_have_count(5)
    said = [[message["content"] for message in post["messages"]] for post in proxy.posts]
    assert [len(each) for each in said] == [1, 1, 2, 3, 3]
    assert {(each[0], each[-1]) for each in said[2:]} == {(QUESTION, "Why?")}


def test_a_question_that_is_too_long_shows_why_and_stays_in_the_box(page, proxy):
    visit(page, proxy.url, "auto", "closed-book")
    ask(page, endless := "long " * 7000)
    expect(page.locator("#problem")).to_contain_text("35,000 characters; shorten it")
    expect(page.locator("#problem")).to_be_in_viewport()
    expect(page.get_by_label("Question")).to_have_value(endless)
    expect(page.locator(".turn")).to_have_count(0)

    ask(page, several := "Who is Zuzu? " * 60)  # only auto refuses it
    expect(page.locator("article .error")).to_be_in_viewport()
    assert page.locator(".asked").bounding_box()["height"] < 100
    expect(page.locator("#problem")).to_be_hidden()
    expect(page.get_by_label("Question")).to_have_value(several)
    expect(page.get_by_text("prompt tokens")).to_be_visible()


def test_a_question_in_three_modes_is_one_in_the_log(page, serve, baked, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.05)
    log, store = tmp_path / "log", shutil.copytree(baked, tmp_path / "store")
    server = serve(store, question_log=str(log))
    visit(page, server.url, "auto", "context", "closed-book")
    ask(page, QUESTION)
    server.until("question_log_written_total", 3)
    report = lorakiln.questions(store, log)
    assert (report.questions, [each.questions for each in report.hot]) == (1, [1])


def test_a_conversation_about_the_handbook(page, serve, handbook):
    def answer_to(question):
        ask(page, question)
        expect(card := page.locator("article").last).to_contain_text("prompt tokens")
        return card.locator(".answer").text_content()

    server = serve(handbook)
    visit(page, server.url, "auto")
    assert answer_to("Who built the main tide gauge?").endswith("Ferrowick Clock Company")
    assert answer_to("Who is the cook?") == "Pascoe Lindqvale"
    assert "brass key" in answer_to("How do I restart the logger after a power cut?")
    expect(page.locator(".answer code")).to_have_text("tidectl resume --from-last-mark")
    expect(page.locator("article").last.locator("blockquote")).to_have_count(0)  # no steps twice
    reason = answer_to("Why?")
    assert ("cannot tell how long" in reason, "brass key" in reason) == (True, False)
    assert answer_to(TURBINE) == "2009"
    card = page.locator("article").last
    assert card.locator("blockquote").all_text_contents() == ["The turbine was installed in 2009."]
    (cited,) = server.ask(TURBINE).citations
    expect(card.locator("details").first).to_contain_text(f"passage {cited['passage']} ")


def test_stop_ends_the_servers_work_and_a_mode_waits_outside_its_seconds(
    page, server, ration_passes
):
    answers, permits = server.figure("answers_total"), ration_passes()
    visit(page, server.url, "context", "closed-book")
    page.evaluate("window.now = 0; performance.now = () => window.now")
    ask(page, QUESTION)
    permits.release(2)
    expect(page.locator(".answer").first).not_to_be_empty()
    expect(page.locator("article").last).to_contain_text("Waiting its turn")
    press(page, "Stop")
    expect(page.locator(".cut")).to_have_text(["Stopped."] * 2)
    expect(page.get_by_label("Question")).to_be_focused()
    while server.figure("requests_at_work"):
        permits.release()
    assert server.figure("answers_total") == answers

    while permits.acquire(blocking=False):
        pass
    ask(page, QUESTION)
    page.evaluate("window.now = 7000")
    permits.release(10_000)
    expect(page.locator(".turn").last.get_by_text("prompt tokens")).to_contain_text(
        ["tokens · 7.0 s", "tokens · 0.0 s"]
    )


def test_each_failure_says_what_happened_and_can_be_tried_again(page, proxy, monkeypatch):
    def fails(saying):
        press(page, "Try again")
        expect(page.locator("article .error")).to_contain_text(saying)

    visit(page, f"{proxy.url}/", "auto")
    expect(page.locator("#samples button").first).to_be_visible()
    proxy.replies[CHAT] = 502, "text/html", "<html><h1>502 Bad Gateway</h1></html>"
    ask(page, QUESTION)
    expect(page.locator("article .error")).to_contain_text(
        "proxy in front of the server answered 502"
    )
    proxy.replies[CHAT] = 200, "text/html", "<html>Sign in</html>"
    fails("The reply isn't lorakiln's")
    proxy.replies[CHAT] = 200, "text/event-stream", 'data: {"choices": []}\n\ndata: {"cho'
    fails("broke off")
    proxy.replies.clear()
    with monkeypatch.context() as patch:
        patch.setattr(
            Retriever, "find", Mock(side_effect=UnavailableError("can't reach the store"))
        )
        fails("unavailable for now (503): can't reach the store")
    press(page, "Try again")
    expect(page.locator(".answer")).to_have_text("keeps")
    ask(page, " ")
    expect(page.locator("#problem")).to_contain_text("the question is empty")
    proxy.stop()
    ask(page, QUESTION)
    fails("Can't reach the server")


def test_a_full_queue_is_named_and_a_cut_off_answer_is_marked(
    page, serve, baked, ration_passes, monkeypatch
):
    monkeypatch.setattr(limits, "AT_WORK", 1)
    server = serve(baked, max_queue=1, config={"ask.max_tokens": 2})
    visit(page, server.url, "closed-book")
    expect(page.locator("#samples button").first).to_be_visible()
    permits = ration_passes()
    with ThreadPoolExecutor(2) as pool:
        pool.map(server.ask, [QUESTION] * 2)
        server.until("requests_queued", 1)
        ask(page, "Hm?")
        expect(page.locator("article .error")).to_contain_text("The server is busy (429)")
        permits.release(10_000)
    server.until("requests_at_work", 0)
    press(page, "Try again")
    expect(page.locator(".cut")).to_contain_text("Cut off")


def test_the_key_unbaked_passages_and_text_that_stays_text(page, serve, bake, tmp_path, store):
    row = {"id": f"id&#?/{MARKUP}", "title": f"title{MARKUP}", "text": f"😀 text{MARKUP}"}
    bake(write(tmp_path / "c", {"t.jsonl": json.dumps(row)}), store, max_passages=0)
    visit(page, serve(store, key="s3crét☃").url, "auto")
    expect(page.locator("#lock")).to_contain_text("needs an API key")
    page.get_by_label("API key").fill("s3cret")
    ask(page, MARKUP)
    expect(page.locator("#lock")).to_contain_text("rejected this API key")
    expect(page.get_by_label("Question")).to_have_value(MARKUP)
    page.get_by_label("API key").fill("s3crét☃")
    press(page, "Unlock")
    expect(page.locator("#samples")).to_contain_text("Nothing is baked yet")
    expect(page.locator("#documents")).to_contain_text("not baked")
    press(page, "Ask")
    expect(page.locator("summary")).to_contain_text("as text: it isn't baked yet")
    press(page, row["id"])
    for text in row.values():
        expect(page.locator("article")).to_contain_text(text)
        expect(page.get_by_role("dialog")).to_contain_text(text)
    assert (page.locator("body img, body script").count(), page.title()) == (0, "lorakiln")


def test_a_key_with_a_scope_is_shown_only_its_documents(page, serve, baked, tmp_path):
    write(tmp_path, {"keys.yaml": "- {name: bees, key: s3cret, documents: bees.md}"})
    visit(page, serve(baked, keys_file=str(tmp_path / "keys.yaml")).url, "auto")
    page.get_by_label("API key").fill("s3cret")
    press(page, "Unlock")
    expect(page.locator("#counts")).to_contain_text("1 document · 1 passage · 1 baked")
    expect(page.locator("#documents button")).to_have_text(["bees.md"])
    expect(page.locator("#samples button")).to_have_count(1)
    ask(page, QUESTION)
    expect(page.locator(".answer")).to_have_text("keeps")


def test_a_document_opens_in_pages_and_says_if_it_changed_or_went(
    page, serve, baked, bake, tmp_path, monkeypatch
):
    monkeypatch.setattr(contents, "PAGE_ITEMS", 2)
    server = serve(store := shutil.copytree(baked, tmp_path / "store"))
    visit(page, server.url, "auto")
    press(page, "More documents")
    press(page, "long.md")
    press(page, "Later passages")
    expect(page.locator("#passages .note").first).to_have_text("Long · passage 3")
    press(page, "Close")
    ask(page, QUESTION)
    expect(page.locator(".answer")).to_have_text("keeps")
    corpus = write(shutil.copytree(baked.parent / "corpus", tmp_path / "c"), {"bees.md": "None."})
    changes = {
        "has changed since": partial(lorakiln.bake, corpus, store, max_passages=0),
        "no longer in the store": partial(lorakiln.erase, "bees.md", store),
    }
    for saying, change in changes.items():
        server.until("snapshot", change().snapshot)
        page.locator("figure button").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(saying)
        press(page, "Close")
    expect(page.get_by_role("dialog", include_hidden=True)).not_to_contain_text("None.")


def test_with_a_question_log_it_says_so_and_takes_feedback(page, serve, baked, tmp_path):
    store = shutil.copytree(baked, tmp_path / "store")  # which remembers the log
    with proxied(serve(store, question_log=str(tmp_path / "log")).url) as proxy:
        visit(page, proxy.url, "auto")
        expect(page.get_by_text("This server logs your questions")).to_be_visible()
        ask(page, QUESTION)
        refusal = {"error": {"message": "no log", "code": "no_question_log"}}
        proxy.replies["/v1/feedback"] = 404, "application/json", json.dumps(refusal)
        press(page, "Helpful")
        expect(page.get_by_role("status")).to_contain_text("wasn't saved. This server keeps no")
        proxy.replies["/v1/feedback"] = 200, "application/json", "{}"
        press(page, "Not helpful")
        expect(page.get_by_role("button", pressed=True)).to_have_text("Not helpful")
        page.get_by_label("Comment").fill("Too short")
        press(page, "Send")
        expect(page.get_by_role("status")).to_contain_text("Your comment is saved")
    (id,) = {post.pop("id") for post in proxy.posts[1:]}
    assert id.startswith("chatcmpl-")
    down = {"rating": "down"}
    assert proxy.posts[1:] == [{"rating": "up"}, down, down | {"comment": "Too short"}]


def test_quotes_lose_their_wraps_and_a_reply_without_sources_has_no_verdict(page, proxy, server):
    def reply_with(text, **fields):
        choices = [{"delta": {"content": text}, "finish_reason": "stop"}]
        chunk = json.dumps(usual | {"choices": choices} | fields)
        proxy.replies[CHAT] = 200, "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n"
        ask(page, QUESTION)
        expect(card := page.locator("article").last).to_contain_text("prompt tokens")
        return card

    usual = server.ask(QUESTION).model_dump()
    visit(page, proxy.url, "auto")
    passage, sentence = (
        "😀 An old\nhut. Zuzu keeps\n  bees here. It\nrains.",
        "Zuzu keeps bees here.",
    )
    span = {"source": 0, "start": passage.index("Zuzu"), "end": passage.index(" It")}
    span["sentence"] = passage[span["start"] : span["end"]]
    card = reply_with("bees", sources=[usual["sources"][0] | {"text": passage}], citations=[span])
    assert card.locator("blockquote, mark").all_text_contents() == [sentence] * 2
    card = reply_with("Hello!", sources=[], citations=[], supported=False, confidence=0)
    expect(card.locator(".verdict, .confidence")).to_have_count(0)
    shown = """async (texts) => {
        const { render } = await import(new URL("page/text.js", location));
        return texts.map((text) => render(text).map((block) => block.textContent));
    }"""
    assert page.evaluate(shown, [*LAYOUTS]) == [*LAYOUTS.values()]
