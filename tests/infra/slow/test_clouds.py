"""Sources on Azurite and on an emulator of Cloud Storage, through adlfs and gcsfs."""

import base64
import os
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import pytest

from lorakiln import InputError
from lorakiln.objects.locate import locate
from tests.corpora import DOCUMENTS, texts, write
from tests.lakehouse import ROWS, Delta, Iceberg, files_in
from tests.servers import free_port

TOOLS = Path(__file__).parents[3] / ".tools"
KEY = base64.b64encode(b"testing-only").decode()
ODD = {"sp ace/\u00fc+#%20&=[1]*.txt": "Odd name.", "boats2/x.txt": "Beside the boats."}


@contextmanager
def serving(command, port, folder, **variables):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, **quiet) as process:
        try:
            for _ in range(300):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield
        finally:
            process.kill()


@contextmanager
def azurite(folder, patch):
    port = free_port()
    command = [TOOLS / "azurite/node_modules/.bin/azurite-blob", "--disableTelemetry"]
    command += ["--blobHost=127.0.0.1", f"--blobPort={port}", "--skipApiVersionCheck"]
    patch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"DefaultEndpointsProtocol=http;AccountName=tests;AccountKey={KEY};"
        f"BlobEndpoint=http://127.0.0.1:{port}/tests",
    )
    with serving(command, port, folder, AZURITE_ACCOUNTS=f"tests:{KEY}"):
        fsspec.filesystem("az").mkdir("tests")
        yield "az"


@contextmanager
def cloud_storage(folder, patch):
    port = free_port()
    command = [TOOLS / "emulators/bin/gcp-storage-emulator", "start", "--in-memory"]
    command += ["--host=127.0.0.1", f"--port={port}", "--default-bucket=tests"]
    patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # that takes gRPC
    patch.setitem(fsspec.config.conf, "gcs", {"token": "anon", "project": "tests"})
    with serving(command, port, folder):
        yield "gs"


@pytest.fixture(scope="module", params=[azurite, cloud_storage])
def scheme(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    with pytest.MonkeyPatch.context() as patch, request.param(folder, patch) as scheme:
        yield scheme


@pytest.fixture
def source(scheme):
    return f"{scheme}://tests/{uuid.uuid4().hex}"


def upload(folder, source):
    fs, path = fsspec.url_to_fs(source)
    for name, data in files_in(folder).items():
        fs.pipe_file(f"{path}/{name}", data)


def test_documents_are_baked_and_refreshed(bake, source, corpus, store):
    upload(write(corpus, ODD), source)
    bake(source, store, max_passages=0)
    assert texts(store).keys() == (DOCUMENTS | ODD).keys()
    assert not bake(source, store, max_passages=0).committed
    assert [entry.name for entry in locate(f"{source}/boats").entries()] == ["ferry.txt"]

    before = {entry.name: entry.tag for entry in locate(source).entries()}
    fs, path = fsspec.url_to_fs(source)
    fs.pipe_file(f"{path}/lamp.txt", DOCUMENTS["lamp.txt"].upper().encode())
    assert [e.name for e in locate(source).entries() if e.tag != before[e.name]] == ["lamp.txt"]
    fs.rm_file(f"{path}/bees.md")
    changed = [f"{source}/lamp.txt", f"{source}/bees.md"]
    counts = bake(source, store, max_passages=0, changed=changed).documents
    assert (counts.changed, counts.removed) == (1, 1)

    for missing in (f"{source}/none", source.replace("tests", "none")):
        with pytest.raises(InputError):
            bake(missing, store, max_passages=0, allow_mass_delete=True)


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_table_gives_no_deleted_row(kind, bake, source, tmp_path, store):
    kind(tmp_path / "lake/faq").delete(ROWS["r0"])
    upload(tmp_path / "lake", source)
    (tmp_path / "lake").rename(tmp_path / "gone")
    for each in (source, f"{source}/faq"):
        bake(each, store, max_passages=0, allow_mass_delete=True)
        assert texts(store).keys() == ROWS.keys() - {"r0"}
