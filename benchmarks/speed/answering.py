"""The time to a first token, a lone answer's CPU time, and the share that goes into adapters."""

import time
from collections.abc import Callable
from statistics import fmean
from typing import Any
from unittest.mock import patch

import lorakiln
from benchmarks.speed.timing import by_turns, report, seconds
from lorakiln.answering.engine import Engine
from lorakiln.answering.request import AskRequest
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.generation.model_runner import ModelRunner
from lorakiln.models.compute import Runtime


def first_token(store: str, questions: list[str], rounds: int) -> None:
    engine = lorakiln.Engine(store)

    def mean(mode: str) -> float:
        return fmean(seconds(lambda q=q: engine.ask(q, mode, 3, max_tokens=1)) for q in questions)

    mean("parametric")  # fills the cache
    ours, context = by_turns(
        {m: lambda m=m: mean(m) for m in ("parametric", "context")}, rounds
    ).values()
    figures = (f"{1000 * ours:.0f}", f"{1000 * context:.0f}", f"{context / ours:.1f}x")
    report("first token at k = 3, ms", *figures)


def lone_answer(store: str, questions: list[str], rounds: int) -> None:
    """An adapter's own words against the reader, retrieval included, in all threads' CPU time."""
    own_words = lorakiln.Engine(store, config={"ask.reader": None})
    engines = {"parametric": own_words, "reader": lorakiln.Engine(store)}

    def mean(mode: str) -> float:
        started = time.process_time()
        for question in questions:
            engines[mode].ask(question, mode)
        return (time.process_time() - started) / len(questions)

    for mode, engine in engines.items():
        engine.ask(questions[0], mode)  # loads the models
    ours, reader = by_turns({m: lambda m=m: mean(m) for m in engines}, rounds).values()
    figures = (f"{1000 * ours:.0f}", f"{1000 * reader:.0f}", f"{ours / reader:.2f}")
    report("a lone answer against `reader`, CPU ms", *figures)


def adapter_share(store: str, questions: list[str]) -> None:
    """With no adapter kept between questions."""
    view = SnapshotView(store, runtime=Runtime(adapter_cache_bytes=0))
    engine, spent = Engine.from_view(view, lambda view: None), []
    hold = ModelRunner.hold
    fetch = (cache := engine.view.generator.adapters).fetch

    def timed(work: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        result = work()
        spent.append(time.perf_counter() - started)
        return result

    with (
        patch.object(cache, "fetch", lambda *given: timed(lambda: fetch(*given))),
        patch.object(ModelRunner, "hold", lambda *given: timed(lambda: hold(*given))),
    ):
        engine.answer(AskRequest(questions[0], "parametric", 3))
        spent.clear()
        whole = fmean(
            seconds(lambda q=q: engine.answer(AskRequest(q, "parametric", 3))) for q in questions
        )
    part = sum(spent) / len(questions)
    figures = (f"{1000 * part:.1f}", f"{1000 * whole:.0f}", f"{part / whole:.1%}")
    report("loading and composing adapters, ms", *figures)
