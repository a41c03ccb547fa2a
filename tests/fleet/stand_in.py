"""Speaks vLLM's protocol over a catalog, with plain PEFT. tests/infra/slow has the real one."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from peft import AutoPeftModelForCausalLM


class StandIn(ThreadingHTTPServer):
    """With a `status` it fails every request, and with `breaks_off` each stream."""

    daemon_threads = True

    def __init__(self, catalog):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.catalog = f"http://127.0.0.1:{self.server_port}/v1", catalog
        self.requests, self.status, self.breaks_off, self.max_model_len = [], None, False, 512
        self._models, self._lock = {}, threading.Lock()

    def adapted(self):
        return [each for each in self.requests if each.get("model", "base") != "base"]

    @torch.no_grad()
    def logprobs(self, name, tokens):
        with self._lock:
            if name not in self._models:
                self._models[name] = AutoPeftModelForCausalLM.from_pretrained(self.catalog / name)
            return self._models[name](torch.tensor([tokens])).logits[0].log_softmax(-1)

    def handle_error(self, request, client_address):
        """Says nothing of a client that has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append({"key": self.headers["Authorization"]})
        base = {"id": "base", "parent": None, "max_model_len": self.server.max_model_len}
        self._reply(200, {"data": [base]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server, name, tokens = self.server, body["model"], body["prompt"]
        server.requests.append(body | {"key": self.headers["Authorization"]})
        if name == "base" or server.status:
            return self._reply(200, {"choices": [{"text": ""}]})
        if not (server.catalog / name / "adapter_config.json").exists():
            return self._reply(404, {"error": {"message": f"The model `{name}` does not exist."}})
        if body.get("stream") and len(tokens) + body["max_tokens"] > server.max_model_len:
            return self._reply(400, {"error": {"message": "too long"}})
        if body.get("stream"):
            return self._stream(body, name, tokens)
        nexts = (server.logprobs(name, prompt)[-1].tolist() for prompt in tokens)
        tops = ({f"token_id:{t}": own[t] for t in body["logprob_token_ids"]} for own in nexts)
        self._reply(200, {"choices": [{"logprobs": {"top_logprobs": [top]}} for top in tops]})

    def _stream(self, body, name, tokens):
        self.send_response(200)
        self.end_headers()
        for left in reversed(range(body["max_tokens"])):
            logprobs = self.server.logprobs(name, tokens)[-1].tolist()
            token = max(body["allowed_token_ids"] or range(len(logprobs)), key=logprobs.__getitem__)
            ending = "stop" if token in body["stop_token_ids"] else None if left else "length"
            if ending and self.server.breaks_off:
                return
            choice = {"token_ids": [token], "logprobs": {"token_logprobs": [logprobs[token]]}}
            chunk = json.dumps({"choices": [choice | {"finish_reason": ending}]})
            self.wfile.write(f"data: {chunk}\n\n".encode())
            if ending:
                return
            tokens = [*tokens, token]

    def _reply(self, status, body):
        if self.server.status:
            status, body = self.server.status, {"error": {"message": self.headers["Authorization"]}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(catalog):
    with StandIn(catalog) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
