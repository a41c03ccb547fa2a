"""The page at `/`, in Chromium."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.corpora import write

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
MARKUP = "<img src=x onerror=\"document.title='owned'\"><script>document.title='owned'</script>"


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        needed = "LORAKILN_TEST_REQUIRE_BROWSER" in os.environ
        (pytest.fail if needed else pytest.skip)("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[offline])


@pytest.fixture
def page(browser):
    expect.set_options(timeout=60_000)
    with browser.new_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        assert faults == []


def ask(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Ask").click()


def test_modes_stand_side_by_side_and_a_source_opens_at_its_citation(page, server):
    page.goto(server.url)
    page.get_by_label("parametric").check()
    page.get_by_label("context").uncheck()
    ask(page, "What comes after Zuzu?")
    expect(page.locator("article h2")).to_have_text(["auto", "parametric", "closed-book"])
    expect(page.locator(".verdict")).to_have_text(["Supported by", "Supported by", "Unsupported"])
    auto, parametric, _ = page.locator("article").all()
    assert auto.bounding_box()["y"] == parametric.bounding_box()["y"]
    expect(auto.locator(".answer")).to_have_text("keeps")
    expect(auto.locator("mark")).to_be_hidden()
    auto.get_by_text("bees.md as an adapter").click()
    expect(auto.locator("mark")).to_be_visible()
    expect(auto.locator("mark")).to_have_text("Zuzu keeps fuzzy bumblebees.")

    ask(page, " ")
    expect(page.locator(".error")).to_have_text(["the question is empty"] * 3)


def test_it_asks_for_the_key_and_corpus_text_stays_text(page, serve, bake, tmp_path, store):
    row = {"id": f"id{MARKUP}", "title": f"title{MARKUP}", "text": f"😀 text{MARKUP}"}
    bake(write(tmp_path / "c", {"t.jsonl": json.dumps(row)}), store, max_passages=0)
    page.goto(serve(store, key="s3cret").url)
    ask(page, MARKUP)
    page.get_by_label("API key").fill("s3cret")
    ask(page, MARKUP)
    (card := page.locator("[data-mode=context]")).locator("summary").click()
    for text in row.values():
        expect(card).to_contain_text(text)
    assert (page.locator("main img, main script").count(), page.title()) == (0, "lorakiln")
