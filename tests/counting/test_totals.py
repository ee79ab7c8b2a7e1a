"""Counters stay right whatever the worker's pages do."""

from itertools import pairwise
from math import isfinite

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from exporter.counting.traffic import Traffic
from exporter.counting.window import ready_made
from exporter.model import Distribution, Role
from exporter.signals.catalog import WORKER_PAGE
from exporter.sources.page import PageParser
from tests.support.pages import Server

LEAD = Server.rank()


def serve(server, requests):
    server.add("num_requests_total", requests)
    server.add("prompt_tokens_total", 100 * requests)
    server.tokens("decode", 9 * requests)
    server.observe("time_to_first_token_seconds", 0.3, times=requests)
    return server


def counted(out):
    names = ("requests_finished_total", "generated_tokens_total", "ttft_seconds_count")
    return tuple(map(out.sum, names))


async def test_counters_start_at_zero_and_a_late_series_counts_in_full(watch):
    server = serve(Server(), 1000)
    watching = await watch(server)
    assert counted(watching.output()) == (0, 0, 0)
    assert watching.output().sum("requests_aborted_total") == 0
    server.add("num_aborted_requests_total", 2)
    assert (await watching.poll()).sum("requests_aborted_total") == 2


async def test_a_restart_keeps_totals_and_gauges_vanish_meanwhile(watch):
    server = serve(Server(), 1000)
    server.set("num_running_reqs", 3, **LEAD)
    watching = await watch(server)
    serve(server, 10)
    await watching.poll()
    await watching.stub.stop()
    out = await watching.poll()
    assert counted(out) == (10, 100, 10)
    assert (out.sum("worker_up"), out.sum("worker_data_age_seconds")) == (0, 5)
    assert out.sum("requests_running") is None
    assert out.sum("decode_throughput_tokens_per_second") is None
    watching.stub.routes["/metrics"] = serve(Server(), 4)
    await watching.stub.start()
    out = await watching.poll()
    assert counted(out) == (14, 140, 14)
    assert out.sum("worker_restarts_total") == 1


@pytest.mark.parametrize("witness", ["pid", "our own polls"])
async def test_a_restart_is_seen_although_the_new_counts_are_higher(watch, witness):
    def life(number, requests):
        server = serve(Server(), requests)
        if witness == "pid":
            server.set("num_retracted_reqs", 0, pid=number, **LEAD)
        else:
            server.set("http_requests_total", 100 // number, endpoint="/metrics")
        return server

    watching = await watch(life(1, 5))
    watching.stub.routes["/metrics"] = life(2, 50)
    assert counted(await watching.poll()) == (50, 500, 50)


@pytest.mark.parametrize("junk", ["NaN", "-3", "+Inf", "1e300", "0", None])
@pytest.mark.parametrize("series", ["num_requests_total", "time_to_first_token_seconds_sum"])
async def test_one_bad_or_missing_value_is_neither_a_restart_nor_a_jump(watch, junk, series):
    server = serve(Server(), 1000)
    watching = await watch(server)
    lines = serve(server, 1)().splitlines(keepends=True)
    watching.stub.routes["/metrics"] = "".join(
        line if series not in line else f"{line.rpartition(' ')[0]} {junk}\n" if junk else ""
        for line in lines
    )
    await watching.poll()
    watching.stub.routes["/metrics"] = serve(server, 1)
    out = await watching.poll()
    assert counted(out) == (2, 20, 2)
    assert out.sum("worker_restarts_total") == 0


async def test_a_count_that_steps_back_for_good_goes_on_from_there(watch):
    server = Server()
    server.observe("inter_token_latency_seconds", 0.05, times=10)
    watching = await watch(server)
    server.observe("inter_token_latency_seconds", 0.05, times=-6)
    await watching.poll()
    server.observe("inter_token_latency_seconds", 0.05, times=2)
    assert (await watching.poll()).sum("itl_seconds_count") == 2


async def test_cached_tokens_read_before_their_prompt_do_not_inflate_computed(watch):
    server = Server("prefill", "0.5.9")
    server.add("prompt_tokens_total", 5)
    watching = await watch(server)
    server.add("cached_tokens_total", 400)
    assert (await watching.poll()).sum("prefill_tokens_total", source="computed") == 0
    server.add("prompt_tokens_total", 1000)
    assert (await watching.poll()).sum("prefill_tokens_total", source="computed") == 600


async def test_another_model_on_the_same_port_gets_series_of_its_own(watch):
    watching = await watch(serve(Server(model="old"), 9))
    watching.stub.routes["/metrics"] = serve(Server(model="new"), 2)
    assert (await watching.poll()).by("model", "requests_finished_total") == {"new": 2}


async def test_ready_made_gauges_cover_the_window_and_no_more(watch):
    server = Server("decode", "0.5.12")
    watching = await watch(server, "--window", "30s")
    assert watching.output().sum("decode_throughput_tokens_per_second") is None
    for _ in range(10):
        serve(server, 1).observe("inter_token_latency_seconds", 0.021, (0.02, 0.025), times=9)
        out = await watching.poll()
    assert out.sum("decode_throughput_tokens_per_second") == 2
    assert out.sum("ttft_percentile_seconds", percentile="50") == pytest.approx(0.3, rel=0.07)
    assert set(out.by("percentile", "tpot_percentile_seconds", basis="token")) == {
        "50",
        "90",
        "95",
        "99",
    }
    for _ in range(6):
        out = await watching.poll()
    assert out.sum("decode_throughput_tokens_per_second") == 0
    assert out.sum("ttft_percentile_seconds") is None


values = st.sampled_from(["0", "1", "2", "7", "1000", "-1", "NaN", "1e18", "1e308", "5e-324", None])


@example([["0"] * 8, ["0", "5e-324", "1", "1", "0", "0", "0", "0"]])
@given(st.lists(st.lists(values, min_size=8, max_size=8), max_size=12))
def test_no_sequence_of_pages_lowers_a_counter_or_breaks_a_histogram(pages):
    ttft = "time_to_first_token_seconds"
    series = [f'{ttft}_bucket{{le="{le}"}}' for le in ("0.1", "0.35", "+Inf")]
    series += [f"{ttft}_sum", f"{ttft}_count", "num_requests_total"]
    series += ["prompt_tokens_total", "cached_tokens_total"]
    traffic, parser, history = Traffic(60, 15, True), PageParser(WORKER_PAGE), []
    for now, page in enumerate(pages):
        text = "".join(f"{s} {v}\n" for s, v in zip(series, page, strict=True) if v)
        traffic.take_page(parser.parse(text.encode()))
        traffic.count(("m", Role.UNIFIED), None, now)
        history.append(traffic.totals)
        figures = ready_made(filter(None, [traffic.window.ends()])).values()
        assert all(isfinite(value) and value >= 0 for value in figures)
    for before, after in pairwise(history):
        for key, old in before.items():
            if isinstance(new := after[key], Distribution):
                assert new.total >= old.total
                assert list(new.cumulative) == sorted(new.cumulative)
                assert all(a >= b for a, b in zip(new.cumulative, old.cumulative, strict=True))
            else:
                assert new >= old


async def test_a_page_that_is_a_little_old_is_no_restart(watch):
    server = serve(Server(), 10**6)
    server.set("http_requests_total", 500, endpoint="/metrics")
    old, watching = server(), await watch(server)
    server.add("http_requests_total", endpoint="/metrics")
    for page in (serve(server, 5)(), old, serve(server, 5)()):
        watching.stub.routes["/metrics"] = page
        out = await watching.poll()
    assert (*counted(out), out.sum("worker_restarts_total")) == (10, 100, 10, 0)


async def test_a_large_page_that_is_partial_once_does_not_count_again(watch):
    server = Server()
    for tenant in range(12_000):
        server.add("num_requests_total", 50, tenant=tenant)
    watching = await watch(server)
    for page in (Server(), server):
        watching.stub.routes["/metrics"] = page
        out = await watching.poll()
    assert out.sum("requests_finished_total") == 0


async def test_one_zero_on_an_idle_worker_is_no_restart(watch):
    server = serve(Server(), 10**6)
    watching = await watch(server)
    for requests in (0, 10**6):
        server.set("num_requests_total", requests)
        out = await watching.poll()
    assert counted(out) == (0, 0, 0)


async def test_another_old_server_on_the_address_does_not_add_its_lifetime(watch):
    pair = [serve(Server(), requests) for requests in (2 * 10**6, 10**6)]
    for server, polls in zip(pair, (9000, 5000), strict=True):
        server.set("http_requests_total", polls, endpoint="/metrics")
    watching = await watch(pair[0])
    watching.stub.routes["/metrics"] = pair[1]
    assert counted(await watching.poll()) == (0, 0, 0)


@pytest.mark.parametrize(
    ("first", "polls", "finished"), [("old", 50, 7), ("old", 50_000, 7), ("new", 50_000, 0)]
)
async def test_a_new_server_that_stands_in_does_not_make_the_old_one_count_again(
    watch, polls, first, finished
):
    servers = {"old": serve(Server(), 10**6), "new": serve(Server(), 0)}
    servers["old"].set("http_requests_total", polls, endpoint="/metrics")
    servers["new"].set("http_requests_total", 1, endpoint="/metrics")
    watching = await watch(servers[first])
    serve(servers["old"], 7)
    for name in ("new", "new", "old"):
        watching.stub.routes["/metrics"] = servers[name]
        out = await watching.poll()
    assert out.sum("requests_finished_total") == finished


@pytest.mark.parametrize("junk", ["NaN", "-1", None])
async def test_a_bad_first_page_does_not_make_a_lifetime_count(watch, junk):
    server = serve(Server(), 10**6)
    broken = [
        (f"{line.rpartition(' ')[0]} {junk}\n" if junk else "") if "num_requests" in line else line
        for line in server().splitlines(keepends=True)
    ]
    watching = await watch("".join(broken))
    watching.stub.routes["/metrics"] = server
    await watching.poll()
    serve(server, 10)
    assert counted(await watching.poll()) == (10, 100, 10)
