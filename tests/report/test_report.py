"""Recorded deployments, through the exporter and a real Prometheus, into reports."""

import asyncio
import json
import math
import threading
import time
from statistics import median
from types import SimpleNamespace

import msgspec
import pytest
from markdown_it import MarkdownIt

from dashboards.report.cli import main
from exporter.config.address import Address
from exporter.config.target import Config
from exporter.report.period import Period
from exporter.storage.answer import Question
from tests.dashboards.history import EPOCH, Scene, stored
from tests.dashboards.simulated import IDLE_WATTS, WATTS
from tests.support.captures import KV_BYTES_PER_TOKEN, capture
from tests.support.programs import exporter, free_port, until
from tests.support.stub import Stub
from tests.support.workers import Worker

NAME = '<b>a|b</b> *"x"* [l](http://e) \\ .+'


async def record():
    life = await Scene(EPOCH).play("1.0.1-pd", 0, 595, "--state.hung-after", 15)
    old = await Scene(EPOCH + 2000).play("0.5.12-pd", 72, 147, gpus=None)
    label = json.dumps(NAME)
    old.scrapes = [(t, who, text.replace('"tiny-llama"', label)) for t, who, text in old.scrapes]
    faulty = await Scene(EPOCH + 3000).play("1.0.1-pd", 90, 180, gpus="faulty", features=True)
    return SimpleNamespace(life=life, old=old, faulty=faulty)


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    scenes = asyncio.run(record())
    with stored(tmp_path_factory.mktemp("report"), vars(scenes).values()) as prometheus:
        yield SimpleNamespace(**vars(scenes), url=prometheus.url)


@pytest.fixture
def write(past, tmp_path, capsys):
    def run(start, end, *flags, form="json"):
        span = ("--from", start, "--to", end, "--timezone", "Asia/Tokyo", "--format", form)
        words = ("--prometheus", past.url, "--out", tmp_path, *span, *flags)
        assert main(list(map(str, words))) == 0, capsys.readouterr().err
        (path,) = tmp_path.glob(f"sglang-report-*.{form}")
        text = path.read_text()
        return json.loads(text) if form == "json" else text

    return run


def test_totals_and_percentiles_are_the_clients(write, past):
    recorded = capture("1.0.1-pd")
    figures = write(past.life.at(80), past.life.at(183))["figures"]
    sent = [request for request in recorded.requests if request["phase"] == "load"]
    prompt, cached = (sum(r[key] for r in sent) for key in ("prompt_tokens", "cached_tokens"))
    truths = {
        "requests": len(sent),
        "generated": sum(request["completion_tokens"] for request in sent),
        "computed": prompt - cached,
        "cached": cached,
        "kv_bytes": prompt * KV_BYTES_PER_TOKEN,
    }
    assert {name: figures[name]["total"] for name in truths} == pytest.approx(truths, rel=0.01)
    assert figures["cache_hit_ratio"] == pytest.approx(cached / prompt, rel=0.02)
    ttfts = [request["ttft"] for request in sent if request["streamed"]]
    assert figures["ttft"]["samples"] == pytest.approx(len(ttfts), rel=0.02)
    assert 0.7 < figures["ttft"]["p50"] / median(ttfts) <= 1  # the client's includes the router
    assert figures["ttft"]["within"] == 1
    assert figures["generated"]["mean"] == pytest.approx(truths["generated"] / 105, rel=0.01)
    # The eight simulated cards idle, and work at 90% of the way to their role's power under load.
    busy = recorded.phases["idle_after_load"] - recorded.phases["load"]
    above_idle = 4 * (WATTS["prefill"] + WATTS["decode"] - 2 * IDLE_WATTS)
    joules = 8 * IDLE_WATTS * 105 + 0.9 * above_idle * busy
    assert figures["tokens_per_joule"] == pytest.approx(truths["generated"] / joules, rel=0.05)


def test_incidents_are_at_their_times_and_missing_data_is_a_gap(write, past):
    report, phases = write(past.life.start, past.life.end + 300), capture("1.0.1-pd").phases
    decode = [each for each in report["incidents"] if each["subject"].endswith("30002")]
    seen = [(each["kind"], each["start"] - past.life.offset) for each in decode]
    causes = {"hang": "sigstop_decode_scheduler", "outage": "decode_killed"}
    expected = [
        ("start", 0),
        *((k, phases[p]) for k, p in causes.items()),
        ("start", phases["decode_restart"]),
    ]
    assert seen == [(kind, pytest.approx(at, abs=6)) for kind, at in expected]
    (gap,) = (each for each in report["incidents"] if each["kind"] == "gap")
    assert (gap["start"], gap["end"]) == (past.life.end, past.life.end + 300)
    assert report["covered_seconds"] == 595
    assert "1 hang" in report["summary"][1]
    assert "no data for 5 min" in report["summary"][1]


def test_gpu_faults_and_failed_transfers_are_in_the_timeline(write, past):
    found = write(past.faulty.start, past.faulty.end)["incidents"]
    details = " ".join(each["detail"] for each in found)
    assert all(what in details for what in ("lost", "Xid", "failed requests"))


def test_a_name_stays_text_in_promql_markdown_and_html(write, past, tmp_path):
    span = (past.life.start, past.old.end, "--model", NAME)
    report = write(*span)
    assert {worker["model"] for worker in report["running"]["workers"]} >= {NAME}
    assert report["figures"]["requests"]["total"] == pytest.approx(90, rel=0.05)
    assert report["figures"]["tpot"] is None
    assert "gap between tokens" in report["summary"][0]
    text = write(*span, form="md")
    assert "JST" in text
    for page in (MarkdownIt().enable("table").render(text), write(*span, form="html")):
        assert "&lt;b&gt;a|b&lt;/b&gt; *" in page
        assert "<b>" not in page
        assert "<a " not in page
    charts = list(tmp_path.glob("*-charts/*.svg"))
    assert len(charts) == text.count("![") == page.count('src="data:image/svg') == 8


@pytest.mark.parametrize(("first", "last", "warned"), [(95, 175, False), (190, 270, True)])
def test_a_comparison_warns_when_the_loads_differ(write, past, first, last, warned):
    earlier = f"{past.life.at(first)}..{past.life.at(last)}"
    text = write(past.faulty.start, past.faulty.end, "--compare", earlier, form="md")
    assert "| Before | After | Change |" in text
    assert ("too unlike" in text) == warned


def test_thirty_days_stay_within_the_limit_on_points(write, past):
    report = write(past.life.end - 30 * 86400, past.life.end)
    assert "hang" in [each["kind"] for each in report["incidents"]]
    assert report["covered_seconds"] < 1000
    assert report["figures"]["ttft"]["samples"] > 100
    assert math.isclose(report["figures"]["requests"]["total"], 155, rel_tol=0.02)


def test_an_outage_gives_no_all_clear(write, past):
    report = write(past.life.at(270), past.life.at(400))
    assert "too few requests to say" in report["summary"][2]
    assert "1 start had not finished" in report["summary"][1]
    phases = capture("1.0.1-pd").phases
    seconds = {cause: 130 * share for cause, share in report["figures"]["limited_by"].items()}
    truth = {
        "hung": phases["sigcont"] - 270,
        "down": phases["decode_restart"] - phases["decode_killed"],
        "starting": 400 - phases["decode_restart"],
    }
    assert seconds == pytest.approx(truth, abs=5)


def test_long_ranges_find_the_same_incidents_through_their_clues(
    write, past, monkeypatch, tmp_path
):
    def kinds():
        found = write(past.life.start, past.faulty.end)["incidents"]
        next(tmp_path.glob("*.json")).unlink()
        return {(each["kind"], each["subject"], each["detail"][:3]) for each in found}

    usual = kinds()
    monkeypatch.setattr(Period, "is_long", True)
    assert kinds() == usual


def test_it_never_overwrites(past, tmp_path, capsys):
    (tmp_path / "mine.md").write_text("precious")
    span = ["--from", str(past.life.start), "--to", str(past.life.end)]
    assert main(["--prometheus", past.url, *span, "--out", str(tmp_path / "mine.md")]) == 1
    assert "exists" in capsys.readouterr().err
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("mine.md", "precious")]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--prometheus 127.0.0.1:{closed}", "the port is closed"),
        ("--to 2020-01-01", "no data on any SGLang worker"),
        ("--from yesterday", "'yesterday' is not a time"),
        ("--since soon", "'soon' is not a duration"),
        ("--from now-1h --to now-2h", "must end after it begins"),
        ("--since 99999999d", "at most 400 days"),
        ("--from 0001-01-01T00:00Z --to 0001-01-02T00:00Z", "after 2000"),
        ("--out nowhere/", "there is no folder"),
        ("--timezone Europe", "not a time zone"),
        ("--timezone Mars/Base", "not a time zone"),
        ("--compare last", "there is no run called last"),
        ("--compare a/b", "--compare takes"),
        ("--bearer-token-file nowhere", "cannot read --bearer-token-file: there is no such"),
        ("--out nowhere/report.md", "there is no folder"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(
    past, tmp_path, monkeypatch, capsys, flags, cause
):
    monkeypatch.chdir(tmp_path)
    assert main(["--prometheus", past.url, *flags.format(closed=free_port()).split()]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
async def test_credentials_and_a_path_prefix_are_sent(stub, tmp_path, capsys, scheme):
    served = await stub({f"/prom/api/v1/{path}": 401 for path in ("query", "query_range")})
    (secret := tmp_path / "secret").write_text("hunter2\n")
    how = ["--username", "me", "--password-file"] if scheme == "Basic" else ["--bearer-token-file"]
    words = [
        "--prometheus",
        f"http://{served.address}/prom/",
        *how,
        str(secret),
        "--out",
        str(tmp_path),
    ]
    assert await asyncio.to_thread(main, words) == 1
    assert "refuses access" in capsys.readouterr().err
    kind, sent = served.headers[0][1]["Authorization"].split()
    assert kind == scheme
    assert sent == {"Basic": "bWU6aHVudGVyMg==", "Bearer": "hunter2"}[scheme]


def test_clients_time_without_service_is_the_outage_and_no_request_is_made_up(write, past):
    report, phases = write(past.life.at(80), past.life.end), capture("1.0.1-pd").phases
    frozen = phases["sigcont"] - phases["sigstop_decode_scheduler"]
    dead = phases["load_after_restart"] - phases["decode_killed"]
    assert report["figures"]["unavailable_seconds"] == pytest.approx(frozen + dead, abs=10)
    assert "Clients could not be served for 4 min" in report["summary"][1]
    assert "leaves out 4 min" in report["summary"][0]
    assert "meeting" not in report["summary"][0]
    timed_out = [each for each in capture("1.0.1-pd").requests if each["error"]]
    assert report["figures"]["failed"] == len(timed_out) == 4
    assert report["figures"]["budget_left"] < 0
    (outage,) = (each for each in report["incidents"] if each["kind"] == "outage")
    assert outage["end"] - outage["start"] > 140  # until its port opened again


@pytest.mark.parametrize(("first", "last"), [(80, 183), (120, 160), (0, 595)])
async def test_the_history_gives_the_same_report_as_prometheus(
    past, write, stub, tmp_path, first, last
):
    start, end = past.life.at(first), past.life.at(last)
    answer = await past.life.history_store.ask(Question(start, end, summary=True))
    served = await stub({"/api/history": msgspec.json.encode(answer)})
    words = [
        "--exporter",
        served.address,
        "--from",
        start,
        "--to",
        end,
        "--out",
        tmp_path / "h.json",
    ]
    assert await asyncio.to_thread(main, list(map(str, words))) == 0
    ours, theirs = (
        json.loads((tmp_path / "h.json").read_text()),
        await asyncio.to_thread(write, start, end),
    )
    for name in ("requests", "computed", "cached", "generated", "kv_bytes"):
        assert ours["figures"][name]["total"] == pytest.approx(
            theirs["figures"][name]["total"], rel=0.01
        )
    for name in ("ttft", "tpot", "kv_duration", "stages"):
        known = {key: value for key, value in theirs["figures"][name].items() if value is not None}
        assert {key: ours["figures"][name][key] for key in known} == pytest.approx(known, rel=0.02)
    for name in ("unavailable_seconds", "restarts", "server_errors", "energy", "aborted"):
        assert ours["figures"][name] == pytest.approx(theirs["figures"][name], rel=0.04), name

    def faults(report):
        return sorted(
            (i["kind"], i["start"], i["end"])
            for i in report["incidents"]
            if i["kind"] != "transfer"
        )

    assert faults(ours) == [
        (k, pytest.approx(a, abs=6), pytest.approx(b, abs=6)) for k, a, b in faults(theirs)
    ]
    assert [w["parallelism"] for w in ours["running"]["workers"]] == [
        w["parallelism"] for w in theirs["running"]["workers"]
    ]


def test_a_command_is_reported_on_for_the_time_that_it_ran(tmp_path, monkeypatch, capsys):
    """With no Prometheus, the local exporter is read. Requests from before do not count."""
    page = Worker("unified").page
    served = threading.Event()

    def answer(_):
        if (tmp_path / "running").exists() and not served.is_set():
            page.add("num_requests_total", 300)
            served.set()
        return page()

    page.add("num_requests_total", 50)
    loop = asyncio.new_event_loop()
    worker = loop.run_until_complete(Stub({"/metrics": answer}).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with exporter(tmp_path, "--worker", worker.address, "--poll.interval", 0.2) as local:
        until(lambda: local.output().sum("requests_finished_total") == 0)
        page.add("num_requests_total", 7)
        until(lambda: local.output().sum("requests_finished_total") == 7)
        time.sleep(1.5)  # a range begins at a whole second
        nowhere = Address("127.0.0.1", free_port())
        monkeypatch.setattr("dashboards.report.request._address", lambda *_: nowhere)
        listen = ("127.0.0.1", int(local.address.partition(":")[2]))
        monkeypatch.setattr("dashboards.report.request.Config", lambda: Config(listen=listen))
        script = f"touch {tmp_path}/running; sleep 2; exit 7"
        assert main(["--out", str(tmp_path / "r.json"), "--", "sh", "-c", script]) == 7
    asyncio.run_coroutine_threadsafe(worker.stop(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["figures"]["requests"]["total"] == 300
    assert 2 <= report["period"]["end"] - report["period"]["start"] < 30


@pytest.mark.parametrize("source", ["--prometheus", "--exporter"])
async def test_either_source_gives_capacity_error_budget_and_cost(stub, tmp_path, source):
    recorded = capture("1.0.1-pd-ramp-decode")
    scene = await Scene(EPOCH).play("1.0.1-pd-ramp-decode", 35, 160, gpus=None)
    start, end = scene.at(40), scene.at(160)
    answer = await scene.history_store.ask(Question(start, end, summary=True))
    served = await stub({"/api/history": msgspec.json.encode(answer)})
    (tmp_path / "own.yml").write_text(
        "gpu_hour_price: 1.8\nttft_seconds: 0.36\nobjective_ratio: 0.9"
    )
    with stored(tmp_path, [scene]) as prometheus:
        words = [source, prometheus.url if source == "--prometheus" else served.address]
        words += ["--from", start, "--to", end, "--thresholds", tmp_path / "own.yml"]
        assert (
            await asyncio.to_thread(main, [*map(str, words), "--out", str(tmp_path / "r.json")])
            == 0
        )
    report = json.loads((tmp_path / "r.json").read_text())
    figures, last = report["figures"], recorded.answer("prefill", "/metrics", 160).t
    sent = [request for request in recorded.requests if request["start"] + request["ttft"] <= last]
    assert figures["room"]["capacity"] == pytest.approx(3.27, rel=0.1)
    assert "Decode's slots fill first" in report["summary"][2]
    assert figures["cost"] == pytest.approx(2 * 1.8 * 120 / 3600)
    prompts = sum(request["prompt_tokens"] for request in sent)
    assert figures["cost_per_million_input"] == pytest.approx(1e6 * 0.12 / prompts, rel=0.001)
    quick = sum(request["ttft"] <= 0.36 for request in sent) / len(sent)
    assert figures["met_objectives"] == pytest.approx(quick, abs=0.03)
    assert figures["budget_left"] == pytest.approx(1 - (1 - figures["met_objectives"]) / 0.1)
