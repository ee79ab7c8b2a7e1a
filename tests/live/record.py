"""Makes the demo's recording anew: `make recording`."""

import asyncio
import json
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.error import HTTPError

from exporter.demo import recording
from exporter.sources.processes import Scanner
from tests.live.conftest import FRONT, Lab
from tests.live.lab import load
from tests.support.programs import get, until

WORKER = ("/metrics", "/v1/loads", "/ready")
PATHS = {30001: WORKER, 30002: WORKER, 30000: ("/workers",), 29000: ("/metrics",)}
INFO = ("disaggregation_mode", "served_model_name", "version", "skip_server_warmup", "tp_size")
# A divisor of the default poll interval, so that rates are smooth.
EVERY = 2.5
FLAGS = ("--max-running-requests", "256", "--page-size", "16", "--chunked-prefill-size", "2048")
PACE = "step=0.02 experts=0.015 request=0.0008 context=5e-7 prompt=0.0003 jitter=0.05"


def answer(port, path):
    try:
        body = get(f"http://127.0.0.1:{port}{path}")
    except HTTPError as error:
        return error.code, ""
    if path == "/workers":  # its metadata holds paths of the recording host
        workers = json.loads(body)["workers"]
        return 200, json.dumps({"workers": [each | {"metadata": {}} for each in workers]})
    if path == "/server_info":
        return 200, json.dumps({key: json.loads(body)[key] for key in INFO})
    return 200, "".join(line for line in body.splitlines(True) if not line.startswith("#"))


def record(frames, done):
    infos = {port: answer(port, "/server_info") for port in (30001, 30002)}
    scanner, began = Scanner(), time.time()
    while not done.wait(began + len(frames) * EVERY - time.time()):
        answers = {}
        for port, paths in PATHS.items():
            with suppress(OSError):
                answers[port] = {path: answer(port, path) for path in paths}
                answers[port] |= {"/server_info": infos[port]} if port in infos else {}
        host = scanner.scan()
        ours = (each for each in host.servers if each.port in infos and not each.network)
        servers = tuple(replace(each, started=each.started - began) for each in ours)
        frames.append(
            recording.Moment(len(frames) * EVERY, answers, replace(host, servers=servers))
        )


def chats(seconds, shared, rate=2.0):
    specs = load.stream(time.time(), 700, 50, shared)
    asyncio.run(
        load.arrive(f"http://{FRONT}", rate, seconds, seed=seconds, timeout=100, specs=specs)
    )


def main():
    with ExitStack() as stack:
        lab = Lab(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        lab.watch()
        for role in ("prefill", "decode", "router"):
            lab.up(role, *FLAGS, usual=False, LAB_PACE=PACE)
        until(lambda: get(f"http://{FRONT}/readiness"), 900)
        frames, done = [], threading.Event()
        recorder = threading.Thread(target=record, args=[frames, done])
        recorder.start()
        stack.callback(done.set)
        chats(140, 0.75)
        chats(100, 0.1)
        chats(70, 0.75)
        clients = threading.Thread(target=chats, args=[115, 0.75, 0.3])
        clients.start()
        time.sleep(15)
        with lab.frozen("decode"):
            time.sleep(80)
        clients.join()
        lab.kill("decode")
        time.sleep(15)
        lab.up("decode", *FLAGS, usual=False, LAB_PACE=PACE)
        lab.becomes("decode", "idle", within=600)
        time.sleep(10)
        done.set()
        recorder.join()
    recording.save(frames)


if __name__ == "__main__":
    main()
