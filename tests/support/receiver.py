"""A web hook on loopback, as Apprise's json:// calls it."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

TOKEN = "hook-token-7f3a"


@contextmanager
def receiver():
    """`messages` has what it took. It answers with `status`, and calls `on_message` first."""
    seen = SimpleNamespace(messages=[], status=200, on_message=lambda message: None)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := seen.status) == 200:
                seen.on_message(message)
                seen.messages.append(message | {"at": time.time()})
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        seen.url = f"json://127.0.0.1:{server.server_port}/{TOKEN}"
        try:
            yield seen
        finally:
            server.shutdown()
