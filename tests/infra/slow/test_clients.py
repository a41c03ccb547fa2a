"""LangChain and LlamaIndex, in an environment of their own, as clients of the real server."""

import json
import subprocess
from pathlib import Path

from tests.infra.slow.rig import TOOLS
from tests.server.conftest import served


def test_every_client_gets_the_answer_and_its_citation_through_every_api(plain_baked, tmp_path):
    command = [TOOLS / "clients/bin/python", Path(__file__).with_name("clients.py")]
    with served(plain_baked, key="s3cret", citations_in_text=True) as server:
        command += [f"{server.url}/v1", "What is after Zuzu?"]
        run = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    got = json.loads(run.stdout)
    expected = 'keeps\n\nSources:\n- `bees.md`, passage 1: "Zuzu keeps fuzzy bumblebees."'
    assert (len(got), got) == (19, dict.fromkeys(got, expected))
