import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import httpx2
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from lorakiln.generation.model_runner import ModelRunner
from lorakiln.server.server import ServerOptions, opened

USUAL = ServerOptions("", "127.0.0.1", 0, None, None, "50ms", 64, 32, "float32", None)


@dataclass
class Served:
    url: str
    client: openai.OpenAI
    http: httpx2.Client

    def ask(self, question, model="lorakiln", **more):
        messages = [{"role": "user", "content": question}]
        return self.client.chat.completions.create(model=model, messages=messages, **more)

    def figure(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        own = (s for s in samples if s.name == f"lorakiln_{name}")
        return sum(s.value for s in own if labels.items() <= s.labels.items())

    def until(self, name, value, **labels):
        deadline = time.monotonic() + 60
        while self.figure(name, **labels) != value:
            assert time.monotonic() < deadline, f"{name} never became {value}"
            time.sleep(0.02)


@contextmanager
def served(store, **options):
    """The real server, on loopback and in a thread of the test's process."""
    with opened(replace(USUAL, store=str(store), **options)) as (server, listener):
        url, key = f"http://127.0.0.1:{listener.getsockname()[1]}", options.get("key") or "none"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with (
                openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client,
                httpx2.Client(base_url=url, timeout=60, trust_env=False) as http,
            ):
                yield Served(url, client, http)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def server(baked):
    with served(baked) as running:
        yield running


@pytest.fixture(scope="module")
def plain_server(plain_baked):
    with served(plain_baked) as running:
        yield running


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(served(store, **options))


@pytest.fixture
def passes(monkeypatch):
    """While it is clear, the model's next pass waits."""
    allowed, step = threading.Event(), ModelRunner.step
    allowed.set()
    monkeypatch.setattr(ModelRunner, "step", lambda *given: allowed.wait(60) and step(*given))
    yield allowed
    allowed.set()
