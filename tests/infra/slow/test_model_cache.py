"""The Ray pods' HF_HOME and HF_TOKEN, on a local cluster with a mock hub of gated models."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import lorakiln
from tests.clusters import ray_cluster
from tests.infra.files import container, manifest, variables

TOKEN, COMMIT = "hf_for_this_test", "c" * 40


class _Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_error(401)
        _, name, action, *rest = urlsplit(self.path).path.removeprefix("/api/models")[1:].split("/")
        files = {path.name: path.read_bytes() for path in self.server.models[name].iterdir()}
        tags = {file: hashlib.sha1(data).hexdigest() for file, data in files.items()}
        if action == "resolve":
            data, tag = files[rest[-1]], tags[rest[-1]]
            if (self.command, rest[-1]) == ("GET", "model.safetensors"):
                self.server.downloads.append(name)
        else:
            tree = [
                {"type": "file", "path": f, "size": len(files[f]), "oid": tags[f]} for f in tags
            ]
            info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}
            data, tag = json.dumps(tree if action == "tree" else info).encode(), ""
        self.send_response(200)
        headers = {"Content-Length": len(data), "ETag": tag, "X-Repo-Commit": COMMIT}
        for header, value in headers.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(config):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.models = {name: Path(config[f"{name}.model"]) for name in ("base", "embed")}
        server.downloads = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_workers_read_what_the_head_downloaded_and_else_use_their_token(site, hub, monkeypatch):
    def pod(group, volume):
        given = variables(container(group), {"lorakiln-hub": {"token": TOKEN}})
        address = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        return given | address | {"HF_HOME": f"{site.folder / volume}{given['HF_HOME']}"}

    def bake_on_a_new_worker(volume):
        worker = cluster.start_worker(cpus=2, **pod(spec["workerGroupSpecs"][0], volume))
        site.put("lamp.txt", f"Mirela polishes {volume} lamps.")
        settings = [site.config, {"base.model": "corp/base", "embed.model": "corp/embed"}]
        report = lorakiln.submit(site.source, site.store, settings, address=cluster.url)
        assert report.passages.trained == 1
        cluster.kill(worker)
        return sorted(hub.downloads)

    spec = manifest("raycluster")["spec"]
    with ray_cluster() as cluster:
        with monkeypatch.context() as patch:
            for name, value in pod(spec["headGroupSpec"], "shared").items():
                patch.setenv(name, value)
            cluster.start_head("--num-cpus=0")
        monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
        assert bake_on_a_new_worker("shared") == ["base", "embed"]
        assert bake_on_a_new_worker("empty") == ["base", "base", "embed", "embed"]
        assert cluster.outside() == ""
