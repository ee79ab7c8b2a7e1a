"""The verdict, on queues of the shapes that each kind of jam makes. No recording has a jam."""

import pytest

from tests.dashboards.grafana import filled, panel, words
from tests.dashboards.written import PREFILL, exporter, promtool, rising, series, worker

QUEUES = {
    "prefill": ("bootstrap", "waiting", "inflight"),
    "decode": ("prealloc", "transfer", "waiting", "retracted"),
    "unified": ("waiting", "grammar"),
}


def load(role, running=0, usage=0.1, slots=16, per_second=2, state="serving", at=None, **queued):
    labels = {"role": role} | (at or (PREFILL if role == "prefill" else {}))
    found = worker(state, **labels) | series("requests_running", running, **labels)
    found |= series("kv_cache_usage_ratio", usage, **labels)
    found |= series("queue_time_seconds", rising(15 * per_second), "_count", **labels)
    if slots:
        found |= series("requests_running_limit", slots, **labels)
    for queue in QUEUES[role]:
        found |= series("requests_queued", queued.get(queue, 0), queue=queue, **labels)
    return found


def split(prefill=None, **decode):
    return load("prefill", **(prefill or {})) | load("decode", **decode)


CASES = {
    "light load": ("Nothing", split({"waiting": 1}, running=4, transfer=2)),
    "full but nobody waits": ("Nothing", split(running=16, usage=0.9)),
    "queues that move fast": (
        "Nothing",
        split({"waiting": 4, "inflight": 6, "per_second": 80}, transfer=10, per_second=80),
    ),
    "one burst": ("Nothing", split({"waiting": "0+0x7 30"}, running=4)),
    "long prompts": ("Prefill", split({"waiting": 10, "inflight": 2}, running=2, transfer=12)),
    "long prompts whose reservations fill decode": (
        "Prefill",
        split({"waiting": 1, "bootstrap": 30}, running=1, transfer=3, prealloc=30, usage=0.9),
    ),
    "slow link": ("KV transfer", split({"waiting": 2, "inflight": 12}, running=2, transfer=14)),
    "slow link that backs up both ways": (
        "KV transfer",
        split({"waiting": 9, "inflight": 5, "usage": 0.9}, transfer=14, prealloc=30, usage=0.9),
    ),
    "slots taken, pile in prealloc": ("Decode", split({"bootstrap": 20}, running=16, prealloc=20)),
    "slots and pool taken": ("Decode", split(running=16, waiting=9, prealloc=5, usage=0.9)),
    "slots taken, limit unknown": ("Decode", split(running=16, waiting=9, slots=None)),
    "pool taken": ("KV memory", split({"bootstrap": 9}, running=7, prealloc=9, usage=0.75)),
    "retractions": ("KV memory", split(running=9, retracted=3, usage=0.97)),
    "the larger of two jams": ("Prefill", split({"waiting": 40}, running=16, waiting=2)),
    "handshakes that do not end": ("Unclear", split({"bootstrap": 9}, running=1, prealloc=9)),
    "one decode worker of two with the same address": (
        "Decode",
        split(running=16, prealloc=9) | load("decode", running=2, at={"host": "b"}),
    ),
    "unified, light": ("Nothing", load("unified", running=4)),
    "unified, long prompts": ("Prefill", load("unified", running=3, waiting=9, usage=0.3)),
    "unified, slots taken": ("Decode", load("unified", running=16, waiting=9)),
    "unified, pool taken": ("KV memory", load("unified", running=6, waiting=9, usage=0.9)),
    "unified, limit unknown": ("Unclear", load("unified", running=6, waiting=9, slots=None)),
    "stalled": ("Stalled worker", split(state="stalled", transfer=4)),
    "healthy follower": ("Nothing", split() | worker("idle", kind="follower", host="b")),
    "hung follower": ("Hung worker", split() | worker("hung", kind="follower", host="b")),
    "decode has vanished": ("Missing role", load("prefill")),
    "unreadable": (None, load("prefill") | worker("unreadable")),
    "serving, with no queues to see": (None, load("prefill") | worker("serving")),
    "no worker": (None, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(tmp_path, case):
    word, given = CASES[case]
    tile = panel("wall", "Limited by")
    samples = [{"labels": "{}", "value": n} for n, text in words(tile).items() if text == word]
    assert bool(samples) == bool(word)
    ask = {"expr": filled(tile["targets"][0]["expr"]), "eval_time": "2m", "exp_samples": samples}
    promtool(tmp_path, given | exporter(), "15s", promql_expr_test=[ask])
