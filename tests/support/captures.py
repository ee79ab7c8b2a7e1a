"""Recordings of real deployments (see tests/captures/README.md), replayed over HTTP."""

import re
from bisect import bisect_right
from functools import cache
from pathlib import Path

from exporter.recording.file import read
from tests.support.stub import HANG, Stub

FOLDER = Path(__file__).parent.parent / "captures"
NAMES = sorted(path.name.removesuffix(".jsonl.xz") for path in FOLDER.glob("*.jsonl.xz"))
KV_BYTES_PER_TOKEN = 4096  # 2 (K and V) x 4 layers x 2 heads x 64 x 4 bytes; the MLA model's too
_URL = re.compile(r"(?<=http://)\w+")


class Capture:
    def __init__(self, name):
        header, answers = read(name if isinstance(name, Path) else FOLDER / f"{name}.jsonl.xz")
        self.phases, self.requests = header.phases, header.requests
        self.version, self.end = header.versions.get("sglang"), answers[-1].t
        self.answers = {}
        for row in answers:
            self.answers.setdefault((row.target, row.path), []).append(row)
        self.targets = sorted({target for target, _ in self.answers})
        self.router = next((name for name in self.targets if name.startswith("router")), None)
        self.workers = [name for name in self.targets if not name.startswith("router")]
        lists = (row.body for row in answers if row.path.endswith("workers"))
        self.listed = {name for body in lists for name in _URL.findall(body)}

    @property
    def main_load(self):
        """The phase in which it begins, and the one after which all of it has been counted."""
        first = list(self.phases)[list(self.phases).index("idle_fresh") + 1]
        return first, "settle" if "settle" in self.phases else "idle_end"

    def since(self, *release):
        return tuple(map(int, self.version.split("."))) >= release

    def end_of(self, phase):
        return min(start for start in self.phases.values() if start > self.phases[phase])

    def answer(self, target, path, t):
        """The last one recorded up to `t`, or else the first."""
        rows = self.answers.get((target, path))
        return rows and rows[max(bisect_right(rows, t, key=lambda row: row.t) - 1, 0)]

    def pages(self, target, phase):
        rows = self.answers[target, "/metrics"]
        return [row.body for row in rows if self.phases[phase] <= row.t < self.end_of(phase)]


capture = cache(Capture)


def mishap(name):
    return FOLDER / "mishaps" / f"{name}.jsonl.xz"


class Replay:
    def __init__(self, name):
        """`name` is one of NAMES, or the path of a recording."""
        self.capture = capture(name)
        self.stubs = {target: Stub() for target in self.capture.targets}

    async def __aenter__(self):
        for stub in self.stubs.values():
            await stub.start()
        return self

    async def __aexit__(self, *_):
        for stub in self.stubs.values():
            await stub.stop()

    def naming(self, *workers):
        return [word for name in workers for word in ("--worker", self.stubs[name].address)]

    @property
    def flags(self):
        recorded = self.capture
        flags = self.naming(*(name for name in recorded.workers if name not in recorded.listed))
        if recorded.router:
            router = self.stubs[recorded.router].address
            flags += ["--router", router, "--router-metrics", router]
        return flags

    async def seek(self, t):
        for target, path in self.capture.answers:
            self.stubs[target].routes[path] = self._route(self.capture.answer(target, path, t), t)
        for target, stub in self.stubs.items():
            closed = self.capture.answer(target, "/metrics", t).status is None
            await (stub.stop() if closed else stub.start())
            stub.release()

    def _route(self, row, t):
        if row.status is None:
            return HANG if row.error == "timeout" else 503
        # Some captures have /v1/loads only a few times. An old answer is not served as a new one.
        page = self.capture.answer(row.target, "/metrics", t)
        if row.path == "/v1/loads" and min(abs(t - row.t), abs(page.t - row.t)) > 2:
            return 503
        if row.target.startswith("router"):
            return row.status, _URL.sub(lambda name: self.stubs[name[0]].address, row.body)
        return row.status, row.body


async def play(rig, replay, start, end, flags=None, every=2):
    """The captures have a page every 2 s. Gives the time and the Rig after each poll."""
    watching = rig(*(flags or replay.flags), "--poll.interval", every)
    for t in [*(start + every * n for n in range(int((end - start) / every) + 1)), end]:
        await replay.seek(t)
        hangs = any(HANG in stub.routes.values() for stub in replay.stubs.values())
        watching.now += every
        await watching.monitor.poll(0.3 if hangs else 10)
        yield t, watching
