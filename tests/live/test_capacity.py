"""The exporter's advice is taken, and its verdicts are checked on real overloads."""

import asyncio
import json
import re
import time
from urllib.request import Request, urlopen

import pytest

from tests.live.conftest import FRONT, GENTLE
from tests.live.lab import load
from tests.support.programs import command, until

pytestmark = pytest.mark.live
URL = f"http://{FRONT}"


def limit_after(lab, sending):
    """What limits it 55 s into a load. Also gives the requests ended a second, from 15 s on."""

    async def run():
        task = asyncio.create_task(sending)
        await asyncio.sleep(55)
        return (await asyncio.to_thread(lab.exporter.status))["limited_by"], await task

    began, (limit, rows) = time.time(), asyncio.run(run())
    last = max(row["start"] for row in rows)
    ended = sum(began + 15 <= row["start"] + row["e2e"] < last for row in rows if not row["error"])
    return limit, ended / (last - began - 15)


def test_a_second_decode_worker_gives_the_predicted_rate(lab):
    lab.watch()
    lab.up("prefill", **GENTLE)
    lab.up("decode", **GENTLE)
    lab.up("router", LAB_ROUTER_FLAGS="--policy round_robin")
    assert command("wait", "--router", FRONT, timeout=900).returncode == 0
    asyncio.run(load.arrive(URL, 1.6, 100))
    said = command("capacity", lab.exporter.url).stdout
    print(said)
    predicted = float(re.search(r"One more decode worker would give about ([\d.]+)", said)[1])
    assert limit_after(lab, load.arrive(URL, 4.5, 60, seed=1))[0] == "decode"

    lab.up("decode2", **GENTLE)
    assert command("wait", "127.0.0.1:30004", timeout=900).returncode == 0
    worker = json.dumps({"url": "http://127.0.0.1:30004", "worker_type": "decode"}).encode()
    urlopen(Request(f"{URL}/workers", worker, {"Content-Type": "application/json"})).close()
    until(lambda: "3 healthy" in lab.exporter.status()["availability"][0]["reason"], 200)
    limit, measured = limit_after(lab, load.saturate(URL, 64, 75, seed=2))
    print(f"predicted {predicted} requests/s, and measured {measured:.2f}")
    assert (limit, measured) == ("decode", pytest.approx(predicted, rel=0.15))

    for sending in (
        load.arrive(URL, 3.5, 60, 1500, 10, 3),
        load.saturate(URL, 16, 60, 1500, 10, 4),
    ):
        assert limit_after(lab, sending)[0] == "prefill"


def test_reserved_room_is_named_and_the_rate_when_full_is_the_clients(lab):
    lab.watch()
    lab.up("unified", "--max-total-tokens", "16384")
    lab.becomes("unified", "idle", within=600)
    specs = load.open_ended(load.stream(0, 250, 100), 100)
    limit, measured = limit_after(lab, load.saturate(URL, 60, 120, specs=specs))
    found = lab.exporter.status()["capacity"][0]["estimate"]
    print(f"{command('capacity', lab.exporter.url).stdout}measured {measured:.2f}")
    assert (limit, found["ceiling"]) == ("kv_memory", "kv_pool")
    assert found["rate"] == pytest.approx(measured, rel=0.1)


def test_a_small_pool_is_named_under_open_and_closed_load(lab):
    lab.watch()
    for role in ("prefill", "decode", "router"):
        lab.up(role, **GENTLE, LAB_DECODE="--max-total-tokens 6144")
    assert command("wait", "--router", FRONT, timeout=900).returncode == 0
    assert limit_after(lab, load.arrive(URL, 2.3, 60))[0] == "kv_memory"
    assert limit_after(lab, load.saturate(URL, 24, 60, seed=1))[0] == "kv_memory"
