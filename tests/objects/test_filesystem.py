"""Sources on fsspec's file systems. infra/slow/test_clouds.py has them on emulators."""

import json
import sys
import threading
import uuid
import zipfile
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fsspec
import huggingface_hub
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from lorakiln import ConfigError, InputError, UnavailableError
from lorakiln.objects.locate import absolute, locate
from tests.corpora import DOCUMENTS, contents, texts, write
from tests.corpus.reading import parquet
from tests.servers import free_port


@pytest.fixture
def source():
    uri = f"memory://{uuid.uuid4().hex}/docs"
    fsspec.filesystem("memory").pipe({f"{uri}/{n}": text.encode() for n, text in DOCUMENTS.items()})
    return uri


@pytest.fixture
def index(bake):
    return partial(bake, max_passages=0)


def test_a_url_is_baked_and_refreshed_like_a_folder(index, source, store):
    index(source, store)
    assert texts(store).keys() == DOCUMENTS.keys()
    fsspec.filesystem("memory").rm(f"{source}/lamp.txt")
    assert index(source, store, changed=[f"{source}/lamp.txt"]).documents.removed == 1


@pytest.mark.parametrize("folder", ["docs", "boats"])
@pytest.mark.parametrize("error", [RuntimeError, PermissionError, FileNotFoundError, TimeoutError])
def test_a_listing_that_fails_removes_nothing_and_repeats_no_secret(
    folder, error, index, source, store, monkeypatch, caplog
):
    index(source, store)

    def ls(self, path, ls=MemoryFileSystem.ls, **options):
        if path.endswith(folder):
            raise error("GET https://me:hunter2@host/docs?sv=1&sig=hunter2 failed")
        return ls(self, path, **options)

    monkeypatch.setattr(MemoryFileSystem, "ls", ls)
    expected = UnavailableError if error is TimeoutError else InputError
    with suppress(expected):
        assert index(source, store, allow_mass_delete=True).stale == 1
    assert texts(store).keys() == DOCUMENTS.keys()
    assert "hunter2" not in contents(store) + caplog.text


def test_an_archive_is_a_folder(index, tmp_path, store):
    with zipfile.ZipFile(tmp_path / "docs.zip", "w") as archive:
        for name, text in DOCUMENTS.items():
            archive.writestr(name, text)
    index(f"zip://::{tmp_path}/docs.zip", store)
    assert texts(store).keys() == DOCUMENTS.keys()


def test_http_gives_files_and_no_folders(index, tmp_path, store):
    handler = partial(SimpleHTTPRequestHandler, directory=write(tmp_path / "site", DOCUMENTS))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        index(f"{url}/lamp.txt", store)
        for missing in (f"{url}/boats/", f"{url}/gone.md"):
            with pytest.raises(InputError, match="HTTP has no folders"):
                index(missing, store)
        server.shutdown()
    with pytest.raises(UnavailableError):
        index(f"http://127.0.0.1:{free_port()}/lamp.txt", store)
    assert texts(store) == {"lamp.txt": DOCUMENTS["lamp.txt"]}


@pytest.mark.parametrize(
    "uri",
    [
        "memory://me:hunter2@bucket/a.md",
        "memory://hunter2@bucket/a.md",
        "memory://me:hunter2/x@bucket/a.md",
        "memory://bucket/a.md?sv=1&sig=hunter2",
        "memory://bucket/a.md?hunter2",
        "s3://bucket/a.md?X-Amz-Signature=hunter2",
        "zip://::memory://me:hunter2@bucket/a.zip",
    ],
)
@pytest.mark.parametrize("role", ["sources", "pairs", "changed", "augmentations"])
def test_a_credential_in_a_url_is_refused_and_never_repeated(uri, role, index, corpus, store):
    with pytest.raises(ConfigError) as caught:
        index(**{"sources": corpus, "store": store, role: uri})
    assert "hunter2" not in str(caught.value)


def test_a_container_or_a_revision_is_no_credential():
    for uri in ("abfss://docs@corp.dfs.core.windows.net/a", "hf://datasets/corp/docs@v1/a"):
        assert absolute(uri) == uri
    with pytest.raises(ConfigError, match="credentials"):
        absolute("abfss://docs:hunter2@corp.dfs.core.windows.net/a")


def test_a_url_cannot_pose_as_a_neighbour_of_another():
    with pytest.raises(ConfigError, match=r"without \.\."):
        locate("memory://elsewhere/../../s3:/corp/pairs.csv")


@pytest.mark.parametrize(
    ("scheme", "module", "fix"),
    [("gs", "gcsfs", r"'\.\[gcs\]'"), ("az", "adlfs", r"'\.\[azure\]'"), ("xy", "xy", "not known")],
)
def test_a_missing_library_is_named(scheme, module, fix, index, store, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, scheme, raising=False)
    with pytest.raises(ConfigError, match=fix):
        index(f"{scheme}://bucket/docs", store)


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the Hub's routes for one data set. A path in `failing` answers 403."""
    files = {"README.md": b"About.", "data/train.parquet": parquet(id=["r"], text=["A row."])}
    failing = set()

    def listing(folder):
        below = (name.removeprefix(folder) for name in files if name.startswith(folder))
        return [
            {"path": folder + name, "oid": "0", "size": len(files.get(folder + name, ""))}
            | {"type": "file" if folder + name in files else "directory"}
            for name in {name.partition("/")[0] for name in below}
        ]

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            route, _, name = unquote(urlsplit(self.path).path).partition("/main")
            body = b'{"id": "corp/docs"}'
            if route.endswith("/tree"):
                found = listing(f"{name}/".lstrip("/"))
                body = json.dumps(found).encode() if found else None
            elif route.endswith("/resolve"):
                body = files[name[1:]]
            self.send_response(403 if name[1:] in failing else 200 if body else 404)
            self.send_header("X-Error-Code", "" if body else "EntryNotFound")
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        downloads = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": url, "token": False})
        yield failing
        server.shutdown()


def test_a_data_set_on_the_hub_is_a_folder(hub, index, store):
    index("hf://datasets/corp/docs@main", store)
    assert texts(store) == {"README.md": "About.", "r": "A row."}
    hub.add("data")
    assert index("hf://datasets/corp/docs@main", store).stale == 1
    hub.clear()
    index("hf://datasets/corp/docs/data/train.parquet", store, allow_mass_delete=True)
    assert texts(store) == {"r": "A row."}
