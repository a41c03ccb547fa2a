import json
import subprocess
import sys
from pathlib import Path

import pytest

# A bare GPU machine has none of these, and lorakiln is not installed there.
BARE = """
import importlib.metadata as metadata, runpy, sys

for name in "ray faiss s3fs boto3 botocore openai fastapi mammoth spellchecker".split():
    sys.modules[name] = None
version = metadata.version
metadata.version = lambda name: version("not-installed" if name == "lorakiln" else name)
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


@pytest.mark.slow
def test_it_imports_nothing_for_the_cpu_kernels_sake():
    code = "import sys; sys.modules['cachetools'] = None; import benchmarks.gpu.timings"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


@pytest.mark.slow
def test_it_passes_on_a_cpu_with_what_a_bare_gpu_machine_has():
    command = [sys.executable, "-c", BARE, "--device", "cpu", "--compiler", "aot_eager", "--json"]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr + run.stdout
    result = json.loads(run.stdout)
    assert list(result["checks"].values()) == [True] * 10
    assert (result["errors"], result["not_run"]) == ([], [])
    assert result["training"]["ratio_to_peft"] > 0
    for trial in result["training"]["passes"].values():
        assert [*trial["milliseconds"]] == ["eager", "torch.compile"]
    assert result["training"]["passes"]
    assert result["shapes"]["tiny"]["figures"]["compiled_pass_matches_peft"]["fallback"] is None
