"""Our unavailable time against a client's, through a dead router and a dead decode worker."""

import asyncio
import threading
import time
from contextlib import contextmanager

import pytest

from tests.live.conftest import FRONT, send
from tests.live.lab import load
from tests.support.programs import command, get, until

pytestmark = pytest.mark.live
TWO_POLLS = 10


@contextmanager
def knocking():
    """Sends a short request every second. Gives the list of what came of each."""
    rows, done = [], threading.Event()

    async def client():
        async with asyncio.TaskGroup() as calls:
            while not done.is_set():
                calls.create_task(knock_once())
                await asyncio.sleep(1)

    async def knock_once():
        rows.extend(await load.send_all(f"http://{FRONT}", [next(load.alike(20, 4, 1))], 1, 4))

    thread = threading.Thread(target=asyncio.run, args=[client()])
    thread.start()
    try:
        yield rows
    finally:
        done.set()
        thread.join()


def served_again(rows):
    last = sorted(rows, key=lambda row: row["start"])[-12:]
    return any(row["error"] for row in rows) and not any(row["error"] for row in last)


def compare(lab, rows, since):
    failed = [row for row in rows if row["error"]]
    began, ended = min(row["start"] for row in failed), max(row["start"] for row in failed)
    events = lab.exporter.events("availability", since)
    told = [(event["after"], round(event["time"] - began)) for event in events]
    print(f"client: 0 to {ended - began:.0f} s, {len(failed)} failures; exporter: {told}")
    assert [after for after, _ in told] == ["unavailable", "available"]
    assert events[0]["time"] == pytest.approx(began, abs=TWO_POLLS)
    assert events[1]["time"] == pytest.approx(ended, abs=TWO_POLLS)
    return ended - began


def test_clients_and_exporter_agree_on_each_outage(lab):
    lab.watch()
    for role in ("prefill", "decode", "router"):
        lab.up(role)
    assert command("wait", "--router", FRONT, timeout=900).returncode == 0
    assert send(load.plan(1, seed=0))[0]["error"] is None
    until(lambda: lab.exporter.output().sum("available") == 1)
    counted, truth = lab.exporter.output().sum("unavailable_seconds_total"), 0

    with knocking() as rows:
        since = time.time()
        lab.kill("router")
        time.sleep(30)
        assert lab.exporter.status()["routers"][0]["state"] == "down"
        assert command("wait", "--router", FRONT, "--timeout", "2").returncode == 1
        lab.up("router")
        until(lambda: served_again(rows), 200)
    truth += compare(lab, rows, since)

    with knocking() as rows:
        since = time.time()
        lab.kill("decode")
        # The router has to notice, or it would not refuse the worker when that comes back.
        until(lambda: '"is_healthy":false' in get(f"http://{FRONT}/workers"), 240, every=2)
        lab.up("decode")
        lab.becomes("decode", "idle", "serving", within=600)
        back = time.time()
        until(lambda: served_again(rows), 400)
    truth += compare(lab, rows, since)
    refused = [row["start"] for row in rows if row["status"] == 503 and row["start"] > back]
    print(f"the router answered 503 for {max(refused) - back:.0f} s after the worker was back")
    counted = lab.exporter.output().sum("unavailable_seconds_total") - counted
    print(f"unavailable for {counted:.0f} s, and {truth:.0f} s by the client")
    assert counted == pytest.approx(truth, abs=2 * TWO_POLLS)
