"""The exporter's advice is taken, and its verdicts are checked on real overloads."""

import asyncio
import json
import re
import time
from urllib.request import Request, urlopen

import pytest

from benchmarks.capacity import client_gap
from tests.live.conftest import FRONT, PACE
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
    lab.up("prefill", LAB_PACE=PACE)
    lab.up("decode", LAB_PACE=PACE)
    lab.up("router", LAB_ROUTER_FLAGS="--policy round_robin")
    assert command("wait", "--router", FRONT, timeout=900).returncode == 0
    asyncio.run(load.arrive(URL, 1.6, 100))
    said = command("capacity", lab.exporter.url).stdout
    print(said)
    predicted = float(re.search(r"One more decode worker would give about ([\d.]+)", said)[1])
    assert limit_after(lab, load.arrive(URL, 4.5, 60, seed=1))[0] == "decode"

    lab.up("decode2", LAB_PACE=PACE)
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


def test_the_tpot_predicted_for_a_busier_prefill_is_the_clients(lab):
    """With another pace and other lengths than the recorded ramps have."""
    lab.watch()
    for role in ("prefill", "decode", "router"):
        lab.up(role, LAB_PACE="step=0.03 prompt=0.0005 request=0.002 context=5e-7 jitter=0.05")
    assert command("wait", "--router", FRONT, timeout=900).returncode == 0
    asyncio.run(load.arrive(URL, 0.8, 100, 800, 24))
    said = command("capacity", lab.exporter.url, "--rate", "1.5").stdout
    predicted = float(re.search(r"today's workers, .* TPOT of about ([\d.]+) ms", said)[1]) / 1000
    measured = client_gap(asyncio.run(load.arrive(URL, 1.5, 100, 800, 24, seed=1)))
    print(f"{said}measured {measured * 1000:.1f} ms")
    assert predicted == pytest.approx(measured, rel=0.1)


def test_a_small_pool_is_named_under_open_and_closed_load(lab):
    lab.watch()
    for role in ("prefill", "decode", "router"):
        lab.up(role, LAB_PACE=PACE, LAB_DECODE="--max-total-tokens 6144")
    assert command("wait", "--router", FRONT, timeout=900).returncode == 0
    assert limit_after(lab, load.arrive(URL, 2.3, 60))[0] == "kv_memory"
    assert limit_after(lab, load.saturate(URL, 24, 60, seed=1))[0] == "kv_memory"
