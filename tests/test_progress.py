"""What a log and a terminal are told while a step runs."""

import time
from types import SimpleNamespace

import pytest

from lorakiln import progress
from lorakiln.progress import StageProgress, Steps, doing, listening


@pytest.fixture
def now(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def logged(now, capsys, done_by_second, activity=""):
    with StageProgress("Training", 100, visible=True) as shown, doing(activity):
        for now.seconds, done in enumerate(done_by_second):
            if done == 0:
                shown.runs_on("train", "cuda ([H100])")
            shown.show(done)
    out, err = capsys.readouterr()
    assert out == ""
    return err.splitlines()


def test_a_log_gets_a_few_lines_with_an_estimate_and_the_device(now, capsys):
    lines = logged(now, capsys, range(96))
    assert lines[0].startswith(("Training: 10% after 0:00:10, about", "Training: 9% after 0:00:10"))
    assert lines[0].endswith(" left, train on cuda ([H100])")
    assert [line.split()[3] for line in lines[:-1]] == [
        f"{progress.clock(second)}," for second in (10, 20, 30, 40, 50, 60, 90)
    ]
    assert lines[-1] == "Training: 95% in 0:01:35, train on cuda ([H100])"


def test_the_estimate_leaves_out_the_time_that_loading_took(now, capsys):
    with StageProgress("Training", 4, visible=True) as shown:
        now.seconds = 5
        shown.show(None)
        now.seconds = 40
        shown.show(1)
    assert "Training: 25% after 0:00:40, about 0:01:45 left\n" in capsys.readouterr().err


def test_a_step_without_news_is_named_ever_more_seldom(now, capsys):
    assert logged(now, capsys, [None] * 480, "loading the model")[:-1] == [
        f"Training: 0% after {spent}, loading the model"
        for spent in ("0:00:10", "0:00:40", "0:01:40", "0:03:40", "0:07:40")
    ]


def test_a_step_that_blocks_is_named_and_a_short_one_is_not(now, capsys):
    with Steps(visible=True):
        with doing("planning"):
            pass
        with doing("starting Ray"):
            now.seconds, said = 12, ""
            for _ in range(600):
                if (said := said + capsys.readouterr().err).endswith("\n"):
                    break
                time.sleep(0.1)
    assert said + capsys.readouterr().err == "Starting Ray, at 0:00:12\n"


def test_a_stage_takes_the_place_of_the_steps_around_it(now, capsys):
    with Steps(visible=True), doing("reading") as say:
        with StageProgress("Embedding", 1, visible=True) as shown:
            now.seconds = 5
            shown.show(1)
        now.seconds = 15
        say("reading file 2")
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Embedding: done in 0:00:05"
    assert lines[1].startswith("Reading")


def test_a_terminal_shows_each_activity_at_once(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    stage = StageProgress("Embedding", 2, visible=True)
    with Steps(visible=True), doing("starting [Ray]"), stage, doing("loading the model"):
        stage._bars.refresh()
        stage.show(2)
    err = capsys.readouterr().err
    assert all(text in err for text in ("Starting [Ray]", "loading the model", "100%"))


def test_nothing_is_shown_unless_it_is_wanted(now, capsys):
    with Steps(visible=False), doing("planning") as say:
        now.seconds = 100
        say("committing")
    assert capsys.readouterr().err == ""


def test_an_activity_gives_way_to_the_one_around_it():
    heard = []
    with listening(heard.append), doing("loading"), doing("downloading"):
        pass
    with doing("what nobody listens to"):
        assert heard == ["loading", "downloading", "loading", ""]
