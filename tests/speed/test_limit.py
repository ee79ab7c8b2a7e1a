"""The limit, on queues of the shapes that each kind of jam makes, and on real overloads."""

from itertools import count

import pytest

from exporter.model import Role
from exporter.speed.limit import Charge, charge, is_busy, verdict
from tests.dashboards.grafana import filled, panel, words
from tests.dashboards.written import exporter, promtool, series, worker
from tests.support.captures import Replay, play
from tests.support.pages import Server, loads


def load(role, running=0, usage=0.1, slots=16, per_second=2, waiting=0, busy=None, **queued):
    """Unless `busy` says otherwise, a prefill worker is busy if a prompt waits for it."""
    usual = {"running": running, "usage": usage, "waiting": waiting, **queued}
    busy = float(waiting > 0) if busy is None and role == "prefill" else busy
    found = charge(Role(role), usual | ({"slots": slots} if slots else {}), per_second, busy)
    return [(role, *found[:2], is_busy(busy) if role == "prefill" else None)]


def split(prefill=None, **decode):
    return load("prefill", **(prefill or {})) + load("decode", **decode)


CASES = {
    "light load": ("Nothing", split({"waiting": 1}, running=4, transfer=2)),
    "full but nobody waits": ("Nothing", split(running=16, usage=0.9)),
    "queues that move fast": (
        "Nothing",
        split({"waiting": 4, "inflight": 6, "per_second": 80}, transfer=10, per_second=80),
    ),
    "long prompts": ("Prefill", split({"waiting": 10, "inflight": 2}, running=2, transfer=12)),
    "long prompts whose reservations fill decode": (
        "Prefill",
        split({"waiting": 1, "bootstrap": 30}, running=1, transfer=15, prealloc=30, usage=0.9),
    ),
    "long prompts under overlap, as the lab gives them": (
        "Prefill",
        split({"waiting": 1, "inflight": 3, "per_second": 3, "busy": 1, "usage": 0.28}, transfer=7),
    ),
    "slow link": ("KV transfer", split({"waiting": 2, "inflight": 12}, running=2, transfer=14)),
    "slow link that backs up both ways": (
        "KV transfer",
        split({"waiting": 9, "inflight": 5, "usage": 0.9}, transfer=14, prealloc=30, usage=0.9),
    ),
    "slots taken, pile in prealloc": ("Decode", split({"bootstrap": 20}, running=16, prealloc=20)),
    "slots taken, some by transfers": (
        "Decode",
        split({"bootstrap": 20}, running=26, transfer=6, slots=32, prealloc=20),
    ),
    "slots and pool taken": ("Decode", split(running=16, waiting=9, prealloc=5, usage=0.9)),
    "slots taken, limit unknown": ("Decode", split(running=16, waiting=9, slots=None)),
    "pool taken": ("KV memory", split({"bootstrap": 9}, running=7, prealloc=9, usage=0.75)),
    "retractions": ("KV memory", split(running=9, retracted=3, usage=0.97)),
    "the larger of two jams": ("Prefill", split({"waiting": 40}, running=16, waiting=2)),
    "handshakes that do not end": ("Unclear", split({"bootstrap": 9}, running=1, prealloc=9)),
    "one decode worker of two": ("Decode", split(running=16, prealloc=9) + load("decode", 2)),
    "unified, light": ("Nothing", load("unified", running=4)),
    "unified, long prompts": (
        "Prefill",
        load("unified", running=3, waiting=9, usage=0.3, busy=0.9),
    ),
    "unified, pool reserved": (
        "KV memory",
        load("unified", running=12, slots=2048, waiting=70, usage=0.27, promised=1, busy=0.25),
    ),
    "unified, nothing is full": ("Unclear", load("unified", running=3, waiting=9, busy=0.01)),
    "transfers that never end": (
        "KV transfer",
        split({"busy": 0.01}, running=2, transfer=30, slots=32, prealloc=12),
    ),
    "KV is owed by a prefill worker that is half busy": (
        "Unclear",
        split({"busy": 0.5}, running=2, transfer=30, slots=32, prealloc=12),
    ),
    "prompts wait for an idle prefill worker": ("Unclear", split({"waiting": 9, "busy": 0.01})),
    "unified, slots taken": ("Decode", load("unified", running=16, waiting=9)),
    "unified, pool taken": ("KV memory", load("unified", running=6, waiting=9, usage=0.9)),
    "unified, limit unknown": ("Unclear", load("unified", running=6, waiting=9, slots=None)),
    "stalled": ("Stalled worker", [*load("prefill", waiting=9), ("decode", "stalled", 0, None)]),
    "a start": ("Start-up", [*load("prefill"), ("decode", "starting", 0, None)]),
    "no queues to see": (None, [*load("prefill"), ("decode", "not_known", 0, None)]),
    "no worker": (None, []),
}


def wall_says(tmp_path, workers, word):
    given = exporter()
    for n, (role, cause, requests, busy) in enumerate(workers):
        given |= worker("serving", role=role, worker=f"w:{n}")
        given |= series("worker_limited_requests", requests, cause=cause, worker=f"w:{n}")
        if busy is not None:
            given |= series("worker_prefill_is_busy", int(busy), worker=f"w:{n}")
    tile = panel("wall", "Limited by")
    samples = [{"labels": "{}", "value": n} for n, text in words(tile).items() if text == word]
    assert bool(samples) == bool(word)
    ask = {"expr": filled(tile["targets"][0]["expr"]), "eval_time": "2m", "exp_samples": samples}
    promtool(tmp_path, given, "15s", promql_expr_test=[ask])


@pytest.mark.parametrize("case", CASES)
def test_the_exporter_and_the_wall_give_one_verdict(tmp_path, case):
    word, workers = CASES[case]
    busy = max((each[3] for each in workers if each[3] is not None), default=None)
    found = verdict((Charge(*each[1:3]) for each in workers), busy)
    assert (None if found is None else found.row.title) == word
    wall_says(tmp_path, workers, word)


async def test_an_unclear_limit_says_what_is_known(watch):
    page, busy = Server(), count(0, 50_000)
    page.add("num_requests_total", 100)

    def answer(_):
        limits = {"max_running_requests": 64, "max_total_num_tokens": 10**6}
        page.add("scheduler_iterations_total", **Server.rank())
        page.tokens("decode", 50)
        return loads(running=3, waiting=9, total_prefill_busy_us=next(busy), **limits)

    watching = await watch(page, routes={"/v1/loads": answer})
    for _ in range(10):
        await watching.poll()
    assert watching.status.limited_by == "unclear"
    said = (
        "9 requests wait, and nothing shows why: 3 of 64 run, the KV pool is 25% full and prefill"
    )
    assert f"{said} is 1% busy" in watching.status.workers[0].hints


def test_only_the_wall_can_know_that_a_role_is_missing_on_every_host(tmp_path):
    wall_says(tmp_path, load("prefill"), "Missing role")


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        *(
            ("pd-ramp-prefill", "prefill"),
            ("pd-ramp-short", "prefill"),
            ("pd-ramp-decode", "decode"),
        ),
        *(("unified-ramp", "decode"), ("unified-ramp-dpattn", "decode")),
        *(("pd-ramp-pool", "kv_memory"), ("unified-ramp-pool", "kv_memory")),
        *(("unified-ramp-open-ended", "kv_memory"), ("unified-ramp-gpu-trace", "kv_memory")),
    ],
)
async def test_a_real_ramp_is_limited_by_nothing_and_then_by_its_cause(rig, name, limit):
    async with Replay(f"1.0.1-{name}") as replay:
        recorded = replay.capture
        light, saturated = recorded.main_load[0], recorded.phases["saturate"]
        for start, expected in ((recorded.phases[light], "nothing"), (saturated, limit)):
            seen = [w.status.limited_by async for _, w in play(rig, replay, start, start + 56)]
            assert set(seen[20:]) == {expected}
