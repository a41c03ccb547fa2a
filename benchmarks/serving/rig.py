"""A server on loopback, and clients that ask it through the official library."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import openai
from openai.types.chat import ChatCompletion
from prometheus_client.parser import text_string_to_metric_families


@dataclass(frozen=True)
class Server:
    url: str
    client: openai.OpenAI

    def ask(self, question: str, mode: str = "auto") -> ChatCompletion:
        messages = [{"role": "user", "content": question}]
        return self.client.chat.completions.create(model=f"lorakiln/{mode}", messages=messages)

    def figures(self) -> dict[str, float]:
        with urlopen(f"{self.url}/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return {s.name: s.value for family in families for s in family.samples if not s.labels}


@contextmanager
def served(store: Path, *options: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "lorakiln", "serve", "--store", store, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (url := re.search(r" at (http://\S+)", line := process.stderr.readline())):
                print(line or sys.exit("the server didn't start"), end="", file=sys.stderr)
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
            client = openai.OpenAI(base_url=f"{url[1]}/v1", api_key="none", max_retries=0)
            yield Server(url[1], client)
        finally:
            process.terminate()
            process.wait()
