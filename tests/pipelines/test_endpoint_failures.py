"""What a bake makes of an endpoint's bad replies and outages, and of stores that kept them."""

import threading
from dataclasses import astuple
from itertools import count

import pytest

import lorakiln
from lorakiln import UnavailableError
from lorakiln.augmentation.backends.base import LLMReply
from lorakiln.augmentation.backends.openai import OpenAIBackend
from lorakiln.augmentation.methods import ByLists
from lorakiln.schemas.tables import AUGMENTATION
from lorakiln.store import artefacts
from lorakiln.store.store import Store
from tests.corpora import manifest, write
from tests.servers import DRIP, completion, next_word_pairs

PLAIN = {"augment.varied": False, "augment.rewrites": 1, "train.recite": False}
NO_RETRIES = {"resources.request_retries": 0}


def but_oskar(reply):
    return lambda prompt: reply if "Oskar" in prompt else next_word_pairs(prompt)


def rows(store):
    return {row.document: row for row in manifest(store)}


def augmentations(store):
    return len(list(store.glob("augmentations/*/*")))


@pytest.mark.parametrize("settings", [PLAIN, {}], ids=["laptop", "laptop-3"])
def test_a_bad_reply_is_a_failure_that_is_retried(bake, tmp_path, store, endpoint, settings):
    bad = {
        "empty": (" ", "empty reply"),
        "null": (completion(None), "empty reply"),
        "filtered": (
            completion("Q: What is after Vessel?\nA: is", "content_filter"),
            "withheld",
        ),
        "refused": (completion(None, refusal="I won't."), "refused: I won't."),
        "choiceless": ({"choices": []}, "other than a chat completion"),
        "erring": ({"error": {"message": "no luck"}}, "sent an error: no luck"),
        "chatty": ("Sorry, I can't help with that.", "no pair can be read"),
    }
    texts = {f"{name}.txt": f"Vessel is {name} today." for name in [*bad, "sound"]}
    corpus, settings = write(tmp_path / "c", texts), settings | {"resources.failure_budget": 1}
    endpoint.script = lambda prompt: next(
        (bad[name][0] for name in bad if f"is {name}" in prompt), next_word_pairs(prompt)
    )
    assert len(bake(corpus, store, settings).problems) == len(bad)
    found = rows(store)
    assert [name for name in bad if bad[name][1] not in found[f"{name}.txt"].error] == []
    assert augmentations(store) == 1
    endpoint.script = next_word_pairs
    assert astuple(bake(corpus, store, settings, retry_failed=True).passages) == (8, 7, 1, 0, 0)


def test_a_passage_whose_pairs_are_all_unsupported_is_finished(bake, corpus, store, endpoint):
    endpoint.script = but_oskar("Q: Who is it?\nA: Nobody at all")
    assert bake(corpus, store).passages.trained == 3
    again = bake(corpus, store, retry_failed=True)
    assert (again.plan.up_to_date, bake(corpus, store).problems) == (True, [])


def bake_as_released(bake, corpus, store, settings):
    """Bakes as earlier versions did when the replies about Oskar were empty."""
    generate, ask = OpenAIBackend.generate, ByLists._ask

    def unchecked(backend, requests, on_replies):
        if any("Oskar" in request.prompt for request in requests):
            return [LLMReply("", 0, True)] * len(requests)
        return generate(backend, requests, on_replies)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OpenAIBackend, "generate", unchecked)
        patch.setattr(ByLists, "_ask", lambda *given: ask(*given) and {})
        without_kind = AUGMENTATION.remove(AUGMENTATION.get_field_index("kind"))
        patch.setattr(artefacts, "AUGMENTATION", without_kind)
        bake(corpus, store, settings)


@pytest.mark.parametrize(
    ("settings", "retrained"), [(PLAIN, 1), ({}, 1), ({"train.scope": "corpus"}, 3)]
)
def test_a_store_that_kept_empty_replies_is_healed(
    bake, corpus, store, endpoint, settings, retrained
):
    endpoint.script = lambda p: next_word_pairs(p).replace("What is after", "And after")
    bake_as_released(bake, corpus, store, settings)
    before, plain = rows(store), bake(corpus, store, settings)
    assert not plain.committed

    report = bake(corpus, store, settings, retry_failed=True, changed=[])
    assert (report.passages.trained, report.plan.documents[0].reason) == (retrained, "retried")
    after = rows(store)
    assert sum(after[name] != before[name] for name in before) == retrained
    ferry = after["boats/ferry.txt"]
    pairs = Store(store).augmentations.read(ferry.augmentation_key).pairs
    assert "And after Oskar?" in [pair.question for pair in pairs]
    assert ferry.adapter.fit.pairs > before["boats/ferry.txt"].adapter.fit.pairs

    lorakiln.rollback(store, 1)  # which checks the first snapshot's files
    lorakiln.rollback(store, 2)
    lorakiln.gc(store, 1)
    assert lorakiln.verify(store).problems == []
    for retry_failed in (False, True):
        again = bake(corpus, store, settings, retry_failed=retry_failed)
        assert (again.plan.up_to_date, again.problems) == (True, [])


@pytest.mark.parametrize(
    ("reply", "failed"), [("Q: Who is it?\nA: Nobody at all", 0), (completion(None), 1)]
)
def test_healing_that_brings_no_pairs_is_not_repeated(bake, corpus, store, endpoint, reply, failed):
    bake_as_released(bake, corpus, store, {})
    endpoint.script = but_oskar(reply)
    assert bake(corpus, store, retry_failed=True).passages.failed == failed
    again = bake(corpus, store)
    assert (again.plan.up_to_date, again.problems) == (True, [])


OUTAGES = {
    "500": (500, {}),
    "429": (429, {}),
    "drip": DRIP,
    "502 behind a 200": {"error": {"message": "upstream", "code": 502}},
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_quarantines_not_even_a_lone_passage(bake, corpus, store, endpoint, outage):
    bake(corpus, store)
    write(corpus, {"lamp.txt": "Mirela sells lamps daily."})
    endpoint.script = lambda prompt: OUTAGES[outage] if "Text:" in prompt else "OK"
    with pytest.raises(UnavailableError, match="finished work is kept"):
        bake(corpus, store, NO_RETRIES | {"resources.request_timeout": 0.5})
    endpoint.script = next_word_pairs
    assert astuple(bake(corpus, store).passages) == (3, 1, 2, 0, 0)


def test_a_server_that_fails_every_other_request_quarantines_nothing(bake, corpus, store, endpoint):
    bake(corpus, store)
    write(corpus, {"lamp.txt": "Mirela sells lamps daily."})
    turns = count()
    endpoint.script = lambda prompt: (500, {}) if next(turns) % 2 else next_word_pairs(prompt)
    assert astuple(bake(corpus, store, NO_RETRIES).passages) == (3, 1, 2, 0, 0)


@pytest.mark.parametrize("status", [500, 504, 403])
def test_a_passage_that_alone_always_fails_blocks_no_other(bake, corpus, store, endpoint, status):
    endpoint.script = but_oskar((status, {}))
    report = bake(corpus, store, NO_RETRIES)
    assert astuple(report.passages) == (3, 2, 0, 0, 1)
    assert f"answers {status}" in report.problems[0]


def test_what_was_finished_before_the_quota_ran_out_is_kept(bake, corpus, store, endpoint):
    rewritten = threading.Semaphore(0)

    def script(prompt):
        if "Oskar" in prompt and all(rewritten.acquire(timeout=30) for _ in range(2)):
            return 429, {}, {"error": {"message": "Check your plan.", "code": "insufficient_quota"}}
        if "Write this again" in prompt:
            rewritten.release()
        return next_word_pairs(prompt)

    endpoint.script = script
    with pytest.raises(UnavailableError, match=r"quota is used up \(Check your plan"):
        bake(corpus, store, {"augment.rewrites": 1})
    assert augmentations(store) == 2


def test_a_dripping_reply_is_dropped_at_the_deadline(bake, corpus, store, endpoint):
    bake(corpus, store, max_passages=0)
    endpoint.script = but_oskar(DRIP)
    report = bake(corpus, store, deadline=3)
    assert (report.passages.failed, rows(store)["boats/ferry.txt"].state) == (0, "unbaked")
    assert report.seconds.total < 25  # the reply drips for 30 s


def test_a_retry_after_beyond_the_deadline_is_not_waited_for(bake, corpus, store, endpoint):
    endpoint.script = lambda prompt: (429, {"Retry-After": 40})
    with pytest.raises(UnavailableError, match="a wait of 40 s"):
        bake(corpus, store, deadline=30)
    assert len(endpoint.requests) == 1
