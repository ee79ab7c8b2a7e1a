"""A run with a crash and a restart, as the history, Prometheus and the clients tell it."""

import json
import time

import pytest

from dashboards.report.cli import main as report
from tests.live.conftest import FRONT, send
from tests.live.lab import load
from tests.live.test_availability import TWO_POLLS, knocking, served_again
from tests.support.programs import get, until

pytestmark = pytest.mark.live


def test_both_sources_give_the_clients_totals_percentiles_and_outage(lab):
    lab.watch()
    prometheus = lab.store()
    lab.up("unified")
    lab.becomes("unified", "idle", within=600)
    time.sleep(15)
    began, rows = int(time.time()), send(load.plan(100, seed=1))
    time.sleep(TWO_POLLS)  # what a worker serves after its last poll dies with it
    lab.kill("unified")
    with knocking() as knocks:
        time.sleep(20)
        lab.up("unified")
        until(lambda: served_again(knocks), 600)
    rows += knocks + send(load.plan(100, seed=2))
    time.sleep(TWO_POLLS)
    span = ["--from", str(began), "--to", str(int(time.time()))]

    served = [row for row in rows if not row["error"]]
    failed = [row["start"] for row in rows if row["error"]]
    cached = sum(row["cached_tokens"] for row in served)
    truths = {
        "requests": len(served),
        "generated": sum(row["completion_tokens"] for row in served),
        "cached": cached,
        "computed": sum(row["prompt_tokens"] for row in served) - cached,
    }
    streamed = [row for row in served if row["streamed"]]
    times = {
        "ttft": sorted(row["ttft"] for row in streamed),
        "tpot": sorted((r["e2e"] - r["ttft"]) / (r["completion_tokens"] - 1) for r in streamed),
    }
    for flag, url in (("--exporter", lab.exporter.url), ("--prometheus", prometheus.url)):
        for form in ("html", "md", "json"):
            path = lab.folder / f"{flag[2:]}.{form}"
            assert report([flag, url, *span, "--out", str(path)]) == 0
        figures = json.loads(path.read_text())["figures"]
        totals = {name: figures[name]["total"] for name in truths}
        print(f"{flag}: {totals}; client: {truths}")
        assert totals == pytest.approx(truths, rel=0.01)
        for name, percent in (("ttft", 50), ("ttft", 90), ("tpot", 50), ("tpot", 90)):
            ours, truth = figures[name][f"p{percent}"], times[name][len(streamed) * percent // 100]
            print(f"{name} p{percent}: {ours:.4f} s; client: {truth:.4f} s")
            # The client's first token also has to cross HTTP.
            assert ours == pytest.approx(truth, rel=0.15, abs=0.015 * (name == "ttft"))
        closed, truth = figures["unavailable_seconds"], max(failed) - min(failed)
        print(f"without service for {closed:.0f} s; client: {truth:.0f} s")
        assert closed == pytest.approx(truth, abs=2 * TWO_POLLS)
        assert figures["restarts"] == 1

    drawn = json.loads(get(f"{lab.exporter.url}/api/history?from={began}"))
    rates = [rate for rate in drawn["series"]["generated"] if rate]
    assert sum(rates) * drawn["step"] == pytest.approx(truths["generated"], rel=0.05)
    assert FRONT in get(lab.exporter.url)
