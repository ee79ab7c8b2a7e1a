"""A real SGLang on the CPU, watched by a real exporter and a real Prometheus."""

import asyncio
import os
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.live.lab import load
from tests.support.programs import exporter, prometheus, until

SCRIPTS = Path(__file__).parent / "lab"
FRONT = "127.0.0.1:30000"
ADDRESSES = {"unified": FRONT, "prefill": "127.0.0.1:30001", "decode": "127.0.0.1:30002"}
# Prompt tokens, output tokens and clients
PREFILL_HEAVY = (1500, 2, 8)
DECODE_HEAVY = (16, 100, 96)
# As people run: overlap scheduling, pages of 16, thousands of slots, and steps that bend down.
# The lab can do that only for its latest release.
IS_USUAL = os.environ.get("SGLANG", "1.0.1") == "1.0.1"
PAGE = 16 if IS_USUAL else 1
USUAL_FLAGS = (
    "--max-running-requests",
    "2048",
    "--page-size",
    "16",
    "--chunked-prefill-size",
    "2048",
)
USUAL = {
    "LAB_OVERLAP": "1",
    "LAB_PACE": "step=0.012 experts=0.03 request=0.0002 context=4e-7 prompt=0.0002 jitter=0.05 "
    "device=1 graphs=64",
}
# For a lab with more schedulers than cores, as overlapping ones spin. It has 16 slots.
GENTLE = {
    "usual": False,
    "LAB_PACE": "step=0.02 prompt=0.0002 request=0.001 context=5e-7 jitter=0.05",
}


SENT = []  # every request to the present lab, as the client saw it


def send(specs, clients=4, timeout=200):
    rows = asyncio.run(load.send_all(f"http://{FRONT}", specs, clients, timeout))
    for row in rows:  # the stop token is generated, and is not sent
        row["completion_tokens"] += row["max_tokens"] is None and not row["error"]
    SENT.extend(rows)
    return rows


def mixed(count, timeout=90):
    """As chat clients send them, with no `max_tokens`."""
    specs = load.plan(count, seed=time.time())
    return send(load.open_ended(specs, 50) if IS_USUAL else specs, timeout=timeout)


def keep_busy(prompt_tokens, output_tokens, clients, seconds):
    return send(load.alike(prompt_tokens, output_tokens, seconds), clients)


class Lab:
    def __init__(self, folder, stack):
        SENT.clear()
        self.folder, self._stack = folder, stack
        self.began, self.faults = time.time(), []  # (kind, worker, time), as the test caused them
        self.history = []  # (time, worker, state, reason), at each change of state

    def up(self, role, *flags, wrapper=(), usual=IS_USUAL, **settings):
        if usual:
            flags, settings = (*USUAL_FLAGS, *flags), USUAL | settings
        env = os.environ | {"LAB_RUN": str(self.folder)} | settings
        script = subprocess.Popen(
            [*wrapper, SCRIPTS / "up.sh", os.environ["LAB"], role, *flags], env=env
        )
        self.faults.append(("start", ADDRESSES.get(role), time.time()))
        self._stack.callback(script.wait)
        self._stack.callback(script.terminate)
        until((self.folder / f"{'router' if role == 'replicas' else role}.flags").exists)

    def pid(self, role):
        return int((self.folder / f"{role}.pid").read_text())

    def kill(self, role):
        os.killpg(self.pid(role), signal.SIGKILL)
        self.faults.append(("outage", ADDRESSES.get(role), time.time()))

    @contextmanager
    def frozen(self, role):
        family = psutil.Process(self.pid(role)).children(recursive=True)
        (scheduler,) = (each for each in family if each.name().startswith("sglang::sched"))
        scheduler.suspend()
        self.faults.append(("hang", ADDRESSES[role], time.time()))
        try:
            yield
        finally:
            scheduler.resume()

    def watch(self, *flags):
        """Starts an exporter without targets, and notes every state that it reports."""
        self.exporter = self._stack.enter_context(exporter(self.folder, *flags))
        done = threading.Event()
        thread = threading.Thread(target=self._note, args=[done])
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(done.set)

    def store(self):
        """Starts a Prometheus that scrapes the exporter."""
        jobs = {"near": ("5s", [self.exporter.address])}
        return self._stack.enter_context(prometheus(self.folder, jobs))

    def _note(self, done):
        last = {}
        while not done.wait(0.5):
            with suppress(OSError):
                for each in self.exporter.status()["workers"]:
                    name, state = each["worker"], each["state"]
                    if name in ADDRESSES.values() and last.get(name) != state:
                        last[name] = state
                        self.history.append((time.time(), name, state, each["reason"]))
                        print(time.strftime("%T"), name, state, each["reason"], flush=True)

    def states(self, role, since=0):
        return [s for at, name, s, _ in self.history if name == ADDRESSES[role] and at >= since]

    def becomes(self, role, *states, within=120):
        until(lambda: self.states(role)[-1:] in ([state] for state in states), within)
        return self.exporter.worker(ADDRESSES[role])


@pytest.fixture
def lab(tmp_path):
    with ExitStack() as stack:
        yield Lab(tmp_path, stack)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """Prefill, decode and a router. One exporter finds them; another follows the router."""
    folder = tmp_path_factory.mktemp("split")
    with ExitStack() as stack:
        lab = Lab(folder, stack)
        lab.watch()
        afar = stack.enter_context(exporter(folder, "--router", FRONT, "--deployment", "afar"))
        jobs = {"near": ("5s", [lab.exporter.address]), "afar": ("15s", [afar.address])}
        lab.prometheus = stack.enter_context(prometheus(folder, jobs))
        for role in ("prefill", "decode", "router"):
            lab.up(role)
        yield lab
