"""A reverse proxy on loopback, which puts a server below a path prefix as an ingress would."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/kiln"


class Proxy(ThreadingHTTPServer):
    """`replies` has a status, a type and a body for each route that it answers by itself."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}"
        self.target = target.removeprefix("http://")
        self.replies, self.posts, self.strays = {}, [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        if not self.path.startswith(PREFIX):
            self.server.strays.append(self.path)
            return self.send_error(404)
        path = self.path.removeprefix(PREFIX) or "/"
        if body := self.rfile.read(int(self.headers.get("Content-Length", 0))):
            self.server.posts.append(json.loads(body))
        if own := self.server.replies.get(path):
            status, kind, text = own
            self.send_head(status, [("Content-Type", kind)])
            return self.wfile.write(text.encode())
        with closing(HTTPConnection(self.server.target)) as connection, suppress(ConnectionError):
            connection.request(self.command, path, body, dict(self.headers))
            reply = connection.getresponse()
            self.send_head(reply.status, reply.getheaders())
            while piece := reply.read1():
                self.wfile.write(piece)

    do_GET = do_POST = relay

    def send_head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            if name != "transfer-encoding":  # in HTTP/1.0, closing ends the body
                self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def proxied(target):
    proxy = Proxy(target)
    try:
        yield proxy
    finally:
        proxy.stop()
