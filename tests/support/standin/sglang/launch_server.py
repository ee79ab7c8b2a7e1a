"""Has the processes and endpoints of an SGLang server, and does what the file $PHASE says.

loading: the scheduler fills memory.  spinning: it is stuck.  serving: the port opens.
reading: the schedulers read the model's files, one each time that the phase's number rises.
receiving PORT: the schedulers take what that port sends, and keep none of it.
orphaning: the same as serving, and the schedulers outlive their launcher.
"""

import multiprocessing
import os
import signal
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LIFETIME = time.monotonic() + 120


def phase():
    return Path(os.environ["PHASE"]).read_text()


def stuck_in_a_collective(parent):
    descriptor = os.eventfd(0)
    while os.getppid() == parent:
        os.eventfd_write(descriptor, 1)
        os.eventfd_read(descriptor)


def scheduler(rank, beats, parent):
    from setproctitle import setproctitle

    setproctitle(f"sglang::scheduler_TP{rank}")
    held = []
    while os.getppid() == parent or (phase() == "orphaning" and time.monotonic() < LIFETIME):
        if phase() == "spinning":
            stuck_in_a_collective(parent)
        elif phase() == "loading" and len(held) < 500:
            held.append(b"x" * 2**20)
        elif phase().startswith("reading"):
            files = sorted(Path(sys.argv[sys.argv.index("--model-path") + 1]).glob("*.safetensors"))
            if len(held) < int(phase().split()[1]):
                held.append(os.open(files[len(held)], os.O_RDONLY))
                os.read(held[-1], 2**30)
                for descriptor in held[-2:-1]:
                    os.close(descriptor)
        elif phase().startswith("receiving"):
            held = held or [socket.create_connection(("127.0.0.1", int(phase().split()[1])))]
            held[0].recv(2**18)
        elif rank == 0:
            beats.value += 1
        time.sleep(0.02)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        labels = 'model_name="stand-in",engine_type="unified"'
        page = f"sglang:num_requests_total{{{labels}}} 1\n"
        page += f'sglang:scheduler_iterations_total{{{labels},tp_rank="0"}} {BEATS.value}\n'
        self.send_response(200 if self.path == "/metrics" else 404)
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    BEATS = context.RawValue("q")
    for rank in range(2):
        context.Process(target=scheduler, args=(rank, BEATS, os.getpid()), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    while phase() not in ("serving", "orphaning") and time.monotonic() < LIFETIME:
        time.sleep(0.02)
    flags = dict(zip(sys.argv, sys.argv[1:], strict=False))
    server = ThreadingHTTPServer((flags.get("--host", "127.0.0.1"), int(flags["--port"])), Handler)
    server.timeout = 1
    while time.monotonic() < LIFETIME:
        server.handle_request()
