"""Real programs for tests: the exporter as a process, and Prometheus."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import count, islice
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.output import Output

EXPORTER = [sys.executable, "-m", "exporter"]
_OPENER = build_opener(ProxyHandler({}))
# Each of pytest's processes has a thousand ports of its own.
_LOWEST = 12_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw15")[2:]) % 16 * 1000
_PORTS = (_LOWEST + n % 1000 for n in count(os.getpid() * 137))


def need(program):
    """Skips the test without it, except in CI."""
    if path := shutil.which(program):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def free_port():
    """Below the ports that the kernel hands out, so that it stays closed until a test opens it."""
    for port in islice(_PORTS, 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def get_bytes(url):
    with _OPENER.open(url, timeout=30) as response:
        return response.read()


def get(url):
    return get_bytes(url).decode()


def until(check, seconds=60, every=0.1):
    """The first true result. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except OSError as error:
            result = error
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(every)


@contextmanager
def running(command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def command(*words, timeout=120, **options):
    return subprocess.run(
        [*EXPORTER, *map(str, words)], capture_output=True, text=True, timeout=timeout, **options
    )


class Exporter:
    def __init__(self, process, address, log):
        self.process, self.address, self.log = process, address, log
        self.url = f"http://{address}"

    def output(self):
        return Output(get(f"{self.url}/metrics"))

    def status(self):
        return json.loads(get(f"{self.url}/api/status"))

    def events(self, kind, since=0):
        events = json.loads(get(f"{self.url}/api/events"))["events"]
        return [event for event in events if event["kind"] == kind and event["time"] > since]

    def incidents(self):
        return json.loads(get(f"{self.url}/api/incidents"))["incidents"]

    def probe(self, which, worker=""):
        """The status code of /-/workers/alive or /-/workers/ready."""
        try:
            return get(f"{self.url}/-/workers/{which}?worker={worker}") and 200
        except HTTPError as error:
            return error.code

    def worker(self, address):
        return next((w for w in self.status()["workers"] if w["worker"] == address), {})


@contextmanager
def exporter(folder, *flags, env=None, program=EXPORTER, protected=False, port=None):
    """If it is `protected` by TLS or a login, it is taken as ready once it listens."""
    address = f"127.0.0.1:{port or free_port()}"
    log = folder / f"exporter-{address}.log"
    words = [*program, *flags, "--web.listen-address", address]
    env = {"STATE_DIRECTORY": str(folder / "state")} | (env or {})

    def is_ready():
        return "listens on" in log.read_text() if protected else get(f"http://{address}/-/ready")

    with (
        log.open("w") as file,
        running(words, cwd=folder, stderr=file, env=os.environ | env) as process,
    ):
        until(lambda: process.poll() is not None or is_ready())
        assert process.poll() is None, log.read_text()
        yield Exporter(process, address, log)


class Prometheus:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def query(self, expr, at=None):
        """[(labels, value)]"""
        params = urlencode({"query": expr} | ({"time": at} if at else {}))
        result = json.loads(get(f"{self.url}/api/v1/query?{params}"))["data"]["result"]
        return [(row["metric"], float(row["value"][1])) for row in result]

    def value(self, expr, at=None):
        rows = self.query(expr, at)
        assert len(rows) <= 1, rows
        return rows[0][1] if rows else None


@contextmanager
def prometheus(folder, jobs, *flags, job=None, more=None):
    """`jobs` maps a job's name to its scrape interval and its targets. Data is in folder/data."""
    scrapes = [
        {"job_name": name, "scrape_interval": every, "static_configs": [{"targets": targets}]}
        | (job or {})
        for name, (every, targets) in jobs.items()
    ]
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": scrapes} | (more or {})))
    address = f"127.0.0.1:{free_port()}"
    words = [need("prometheus"), "--config.file=prometheus.yml", f"--web.listen-address={address}"]
    words += ["--storage.tsdb.path=data", "--log.level=warn", *flags]
    with running(words, cwd=folder) as process:
        until(lambda: get(f"http://{address}/-/ready"))
        yield Prometheus(process, f"http://{address}")
