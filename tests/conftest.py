import gc
import os
import uuid
from functools import cache, partial
from pathlib import Path

import botocore.session
import pytest
import torch
from hypothesis import settings as hypothesis_settings

import lorakiln
from lorakiln.cli import logs
from lorakiln.pipelines import report
from lorakiln.schemas.settings import resolve
from tests import corpora, servers, tiny
from tests.in_process import stages_in_process

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

_FOREIGN = ("AWS_", "OPENAI_", "RAY_A", "LORAKILN_A", "LORAKILN_S", "LORAKILN_LOG", "LORAKILN_Q")
_FOREIGN += ("OPENLINEAGE_", "PYICEBERG_", "AZURE_", "GOOGLE_", "FSSPEC_")
# No test may reach a real cloud, cluster or endpoint through the developer's environment.
for name in [name for name in os.environ if name.startswith(_FOREIGN)]:
    del os.environ[name]
if "PYTEST_XDIST_WORKER" in os.environ:  # threads that spin would starve the other test process
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ |= {
    "TORCH_EXTENSIONS_DIR": str(Path(__file__).parents[1] / ".tools"),  # for the CPU kernels
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-only",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{servers.free_port()}",
}
# Else each of the tests' many S3 clients would parse the API's description again.
botocore.session.create_loader = cache(botocore.session.create_loader)
report.version = cache(report.version)  # and each bake the metadata of several packages


def pytest_collection_modifyitems(items):
    """Starts the slowest files first, so that no test process is left idle at the end."""
    slowest = ["test_embedded", "test_faults", "test_cluster", "test_knowledge", "test_executor"]
    slowest += ["test_warmup", "test_start", "test_devices", "test_scopes", "test_scale_from_zero"]
    slowest += ["test_history", "test_operation", "test_gpu_check", "test_retrofit"]
    items.sort(key=lambda item: [*slowest, item.path.stem].index(item.path.stem))


def pytest_collection_finish():
    """Spares each full garbage collection a walk through all that the tests have imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _plain_logs():
    """Parsing `--log-format` sets it for the whole process."""
    logs.use_format("text")


@pytest.fixture(scope="session")
def s3_url(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
def bucket(s3_url, monkeypatch):
    """An empty prefix on the S3 server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_url)
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    """An empty place on each back end."""
    return request.getfixturevalue("bucket") if request.param == "s3" else str(tmp_path / "place")


@pytest.fixture(scope="session")
def _endpoint():
    with servers.endpoint_server() as server:
        yield server


@pytest.fixture
def endpoint(_endpoint):
    _endpoint.requests.clear()
    yield _endpoint
    _endpoint.script = servers.next_word_pairs


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    return tiny.save(tiny.causal_model(), tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def config(base_model, _endpoint, tmp_path_factory):
    """The default recipe, with tiny models and less work."""
    embedder = tiny.save(tiny.embedding_model(), tmp_path_factory.mktemp("embedder"))
    return tiny.save_ask_models(tmp_path_factory.mktemp("ask")) | {
        "base.model": str(base_model),
        "embed.model": str(embedder),
        "augment.model": "scripted",
        "augment.endpoint": _endpoint.url,
        "augment.questions": 3,
        "augment.judge": None,
        "train.passes": 1,
        "train.max_rounds": 1,
        "resources.precision": "float32",
    }


@pytest.fixture(scope="session")
def plain_config(config):
    """The recipe `laptop`: factual pairs alone, adapters that don't recite, and no reader."""
    return config | {
        "augment.rewrites": 1,
        "augment.varied": False,
        "augment.span_questions": 4,
        "augment.prompts.pairs": resolve("laptop", None, None).augment.prompts.pairs,
        "train.passes": 2,
        "train.recite": False,
        "train.target_recall": 0.85,
        "ask.reader": None,
        "ask.second_reader": None,
        "ask.generative_reader": None,
        "ask.min_relevance": 0.18,
        "ask.min_probe_recall": 0.25,
        "ask.max_tokens": 64,
    }


@pytest.fixture
def stages_run():
    """Calls the real workers in this process, for speed, and lists the stages that had work."""
    with stages_in_process() as labels:
        yield labels


@pytest.fixture
def corpus(tmp_path):
    return corpora.write(tmp_path / "corpus", corpora.DOCUMENTS)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def bake(stages_run, endpoint, config):
    return partial(_bake, config)


@pytest.fixture
def plain_bake(stages_run, endpoint, plain_config):
    return partial(_bake, plain_config)


def _bake(config, sources, store, overrides=None, **options):
    return lorakiln.bake(sources, store, [config, overrides or {}], **options)


@pytest.fixture(scope="session")
def baked(config, tmp_path_factory):
    """A store whose adapters know their pairs, and recite. Tests only read it."""
    fitting = {"train.passes": 60, "train.rank": 16, "train.learning_rate": 0.02}
    fitting["ask.min_adapter_confidence"] = 0.6  # a tiny model is never as sure as a real one
    return _store_of(config | fitting, tmp_path_factory.mktemp("baked"))


@pytest.fixture(scope="session")
def plain_baked(plain_config, tmp_path_factory):
    """A store of `plain_config`, whose adapters know their pairs. Tests only read it."""
    fitting = {"train.passes": 80, "train.rank": 8, "train.learning_rate": 0.01}
    return _store_of(plain_config | fitting, tmp_path_factory.mktemp("plain_baked"))


@pytest.fixture(scope="session")
def handbook(tmp_path_factory):
    """The example handbook, unbaked, with the pretrained models. Tests only read it."""
    store = tmp_path_factory.mktemp("handbook") / "store"
    with stages_in_process():
        lorakiln.bake(Path(__file__).parents[1] / "examples" / "handbook", store, max_passages=0)
    return store


def _store_of(config, folder):
    long = "# Long\n\n" + "\n\n".join(corpora.sentences(3))
    corpus = corpora.write(folder / "corpus", corpora.DOCUMENTS | {"long.md": long})
    with stages_in_process():
        lorakiln.bake(corpus, folder / "store", [config, {"chunking.words": 15}])
    return folder / "store"
