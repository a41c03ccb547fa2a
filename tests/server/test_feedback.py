"""The question log as a server fills it."""

import shutil

import lorakiln
from lorakiln.question_log import writer
from tests import logs

QUESTION = "What is after Zuzu?"


def test_each_apis_answers_and_their_ratings_are_logged_until_an_erase(
    serve, baked, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.05)
    log, store = tmp_path / "log", shutil.copytree(baked, tmp_path / "store")
    server = serve(store, question_log=str(log), citations_in_text=True)
    assert server.http.get("/v1/store").json()["question_log"]
    server.ask("Thanks!")
    ids = [
        list(server.ask(QUESTION, stream=True))[-1].id,
        server.client.responses.create(model="lorakiln", input=QUESTION).id,
        server.http.post("/v1/completions", json={"model": "lorakiln", "prompt": QUESTION}).json()[
            "id"
        ],
    ]
    for id in ids:
        rated = server.http.post("/v1/feedback", json={"id": id, "rating": "down", "comment": "No"})
        assert rated.json() == {"id": id, "rating": "down"}
    server.until("question_log_written_total", 6)
    answers, ratings = (rows := logs.rows(log))[:3], rows[3:]
    assert [(r["id"], r["question"], r["answer"], r["route"]) for r in answers] == [
        (id, QUESTION, "keeps", "adapter") for id in ids
    ]
    assert [(r["id"], r["rating"], r["comment"]) for r in ratings] == [
        (i, "down", "No") for i in ids
    ]
    assert server.figure("feedback_total", rating="down") == 3
    for wrong in ({"id": "7", "rating": "up"}, {"id": ids[0], "rating": "so-so"}):
        assert server.http.post("/v1/feedback", json=wrong).status_code == 400

    lorakiln.erase("bees.md", store)
    logs.until(lambda: not logs.rows(log))


def test_without_a_log_feedback_is_refused_and_not_lost(server):
    reply = server.http.post("/v1/feedback", json={"id": server.ask(QUESTION).id, "rating": "up"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "no_question_log")
