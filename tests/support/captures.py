"""Recordings of real deployments (see tests/captures/README.md), replayed over HTTP."""

import json
import lzma
from bisect import bisect_right
from functools import cache
from pathlib import Path

from tests.support.stub import HANG, Stub

FOLDER = Path(__file__).parent.parent / "captures"
NAMES = sorted(path.name.removesuffix(".json.xz") for path in FOLDER.glob("*.json.xz"))
KV_BYTES_PER_TOKEN = 4096  # 2 (K and V) x 4 layers x 2 heads x 64 x 4 bytes
RECORDED_PORTS = {"prefill": 30001, "decode": 30002}


class Capture:
    def __init__(self, name):
        recorded = json.loads(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()))
        self.phases, self.requests = recorded["phases"], recorded["requests"]
        self.version = recorded["versions"]["sglang"]
        self.answers = {}
        for row in recorded["scrapes"]:
            self.answers.setdefault((row["target"], row["path"]), []).append(row)
        self.targets = sorted({target for target, _ in self.answers})

    def end_of(self, phase):
        return min(start for start in self.phases.values() if start > self.phases[phase])

    def answer(self, target, path, t):
        """The last one recorded up to `t`, or else the first."""
        rows = self.answers.get((target, path))
        return rows and rows[max(bisect_right(rows, t, key=lambda row: row["t"]) - 1, 0)]

    def pages(self, target, phase):
        rows = self.answers[target, "/metrics"]
        return [r["body"] for r in rows if self.phases[phase] <= r["t"] < self.end_of(phase)]


capture = cache(Capture)


class Replay:
    def __init__(self, name):
        self.capture = capture(name)
        self.stubs = {target: Stub() for target in self.capture.targets}

    async def __aenter__(self):
        for stub in self.stubs.values():
            await stub.start()
        return self

    async def __aexit__(self, *_):
        for stub in self.stubs.values():
            await stub.stop()

    @property
    def flags(self):
        if "router" not in self.stubs:
            return ["--worker", self.stubs["unified"].address]
        router = self.stubs["router"].address
        return ["--router", router, "--router-metrics", router]

    async def seek(self, t):
        for target, stub in self.stubs.items():
            for path in ("/metrics", "/v1/loads", "/server_info", "/ready", "/workers"):
                if row := self.capture.answer(target, path, t):
                    stub.routes[path] = self._route(row, t)
            closed = self.capture.answer(target, "/metrics", t)["status"] is None
            await (stub.stop() if closed else stub.start())
            stub.release()

    def _route(self, row, t):
        if row["status"] is None:
            return HANG if row["error"] == "TimeoutError" else 503
        # /v1/loads was recorded only a few times. An old answer is not served as a new one.
        if row["path"] == "/v1/loads" and abs(t - row["t"]) > 2:
            return 503
        body = row["body"]
        if row["target"] == "router":
            for role, port in RECORDED_PORTS.items():
                body = body.replace(f"127.0.0.1:{port}", self.stubs[role].address)
        return row["status"], body
