"""A worker that is up: serving, idle, stalled or hung, at the default thresholds."""

import pytest

from exporter.health.waiting import Waiting, WaitResult
from tests.support.pages import Server, loads
from tests.support.stub import HANG
from tests.support.workers import Worker, first, states

LEAD = Server.rank()


@pytest.mark.parametrize(("version", "page_size"), [("1.0.1", 1), ("0.5.12", 64)])
async def test_probes_are_neither_serving_nor_progress(deploy, version, page_size):
    worker = Worker("prefill", version)
    worker.page.set("page_size", page_size, **LEAD)
    watching = await deploy(worker)

    def probes(elapsed):
        for _ in range(3 if elapsed % 30 == 0 else 0):
            worker.probe(page_size)

    assert set((await states(watching, worker, 120, probes)).values()) == {"idle"}
    worker.queues = {"bootstrap": 4}
    assert first(await states(watching, worker, 90, probes), "stalled") == 65
    assert "4 requests in the bootstrap queue" in watching.worker().reason
    worker.queues = {}
    worker.page.tokens("prefill_compute", 4000)
    assert list((await states(watching, worker, 25)).values()) == ["serving"] * 3 + ["idle"] * 2


async def test_requests_that_give_up_are_not_progress(deploy):
    worker = Worker("prefill")
    worker.queues = {"bootstrap": 4}
    watching = await deploy(worker)

    def gives_up(_):
        worker.page.add("num_requests_total")
        worker.page.add("prompt_tokens_total", 500)

    assert first(await states(watching, worker, 70, gives_up), "stalled")


async def test_a_long_prefill_stalls_neither_role(deploy):
    prefill, decode = Worker("prefill"), Worker("decode")
    prefill.queues, decode.queues = {"waiting": 2}, {"transfer": 3}
    watching = await deploy(prefill, decode)
    for worker in (prefill, decode):
        seen = await states(
            watching, worker, 280, lambda _: prefill.page.tokens("prefill_compute", 8192)
        )
        assert set(seen.values()) == {"serving"}
    assert first(await states(watching, decode, 70), "stalled") == 60
    assert "transfer queue" in watching.worker(decode.stub.address).reason


async def test_decode_is_stalled_when_prefill_computes_but_sends_nothing(deploy):
    prefill, decode = Worker("prefill"), Worker("decode")
    prefill.queues, decode.queues = {"inflight": 9}, {"transfer": 9}
    watching = await deploy(prefill, decode)
    seen = await states(watching, decode, 70, lambda _: prefill.page.tokens("prefill_compute", 500))
    assert first(seen, "stalled")


async def test_decode_is_more_patient_when_no_prefill_is_in_view(deploy):
    decode = Worker("decode")
    decode.queues = {"transfer": 3}
    assert first(await states(await deploy(decode), decode, 260), "stalled") == 240


async def test_a_silent_loop_is_hung_and_its_gauges_go(deploy):
    worker = Worker("decode")
    worker.queues = {"running": 4}
    worker.page.set("num_running_reqs", 4, **LEAD)
    watching = await deploy(worker)
    await watching.poll()
    seen = await states(
        watching, worker, 90, lambda elapsed: setattr(worker, "frozen_for", elapsed)
    )
    assert (first(seen, "hung"), first(seen, "stalled")) == (60, None)
    out = watching.output()
    assert (out.sum("worker_up"), out.sum("worker_loop_silence_seconds")) == (1, 90)
    assert out.sum("requests_running") is None
    assert out.sum("worker_signal_missing", signal="sglx_requests_running", reason="stale") == 1
    worker.frozen_for, worker.queues = 0, {}
    assert (await watching.poll()).state() == "idle"


async def test_a_hang_and_its_end_are_logged_once_each(deploy, caplog):
    caplog.set_level("INFO", "sglang-exporter")
    worker = Worker("decode")
    watching = await deploy(worker)
    await states(watching, worker, 120, lambda elapsed: setattr(worker, "frozen_for", elapsed))
    worker.frozen_for = 0
    await states(watching, worker, 60)
    began, ended = caplog.messages
    assert began.startswith(f"{worker.stub.address} is hung: scheduler loop silent for")
    assert ended == f"{worker.stub.address} is idle: nothing to do"


async def test_a_worker_already_hung_is_named_at_the_first_poll(deploy):
    worker = Worker("decode")
    worker.frozen_for = 200
    assert (await deploy(worker)).worker().state == "hung"


async def test_one_frozen_dp_group_is_a_hang_although_the_other_serves(deploy):
    worker = Worker("unified")
    worker.routes["/v1/loads"] = 401
    worker.page.add("scheduler_iterations_total", **Server.rank(dp=1))
    watching = await deploy(worker)
    assert first(
        await states(watching, worker, 70, lambda _: worker.page.tokens("decode", 50)), "hung"
    )


async def test_0_5_12_is_hung_when_loads_stays_open_and_only_one_call_is_made(deploy):
    worker = Worker("decode", "0.5.12")
    watching = await deploy(worker)
    worker.stub.routes["/v1/loads"], watching.patience = HANG, 0.3
    assert first(await states(watching, worker, 90), "hung") == 65
    assert worker.stub.calls["/v1/loads"] == 2
    worker.stub.routes |= worker.routes
    worker.stub.release()
    await watching.poll()
    assert (await watching.poll()).state() == "idle"


async def test_0_5_12_without_its_key_says_that_it_cannot_see_a_hang(deploy):
    worker = Worker("decode", "0.5.12")
    worker.routes["/v1/loads"] = 401
    watching = await deploy(worker)
    assert set((await states(watching, worker, 120)).values()) == {"idle"}
    assert watching.output().sum("worker_signal_missing", signal="heartbeat", reason="unauthorized")
    assert "API key" in watching.worker().hints[0]
    assert worker.stub.calls["/v1/loads"] == 3


async def test_loads_shows_the_queue_that_the_frozen_gauge_hides(deploy):
    worker = Worker("decode")
    worker.page.set("num_decode_transfer_queue_reqs", 0, **LEAD)
    worker.queues = {"transfer": 6}
    assert (await deploy(worker)).output().sum("requests_queued", queue="transfer") == 6


async def test_calls_that_a_proxy_cuts_off_do_not_end_the_silence(deploy):
    worker = Worker("decode", "0.5.12")
    watching = await deploy(worker)
    watching.patience = 0.1
    for _ in range(3):
        worker.stub.routes["/v1/loads"] = HANG
        seen = await states(watching, worker, 30)
        worker.stub.routes["/v1/loads"] = 504
        worker.stub.release()
        await watching.poll(0)
    assert set(seen.values()) == {"hung"}


async def test_a_failed_poll_or_an_abort_does_not_restart_the_stall_clock(deploy):
    worker = Worker("unified")
    worker.queues = {"waiting": 9}
    watching = await deploy(worker)

    def stumbles(elapsed):
        worker.page.add("num_requests_total")
        worker.stub.routes["/metrics"] = 503 if elapsed == 30 else worker.routes["/metrics"]

    assert first(await states(watching, worker, 65, stumbles), "stalled") == 60


async def test_transfers_that_complete_are_not_stuck(deploy):
    prefill, decode = Worker("prefill"), Worker("decode")
    prefill.queues, decode.queues = {"inflight": 1}, {"transfer": 1}
    watching = await deploy(prefill, decode)
    seen = await states(
        watching, decode, 90, lambda _: prefill.page.observe("kv_transfer_total_mb", 9, **LEAD)
    )
    assert set(seen.values()) == {"serving"}


@pytest.mark.parametrize(
    ("version", "change", "responsive"),
    [
        ("1.0.1", {}, True),
        ("0.5.12", {}, True),
        ("1.0.1", {"frozen_for": 40}, False),
        ("1.0.1", {"queues": {"prealloc": 5}}, False),
        ("1.0.1", {"frozen_for": 3000, "loads": 401}, False),
        ("0.5.12", {"loads": HANG}, False),
        ("0.5.12", {"loads": 401}, True),  # there is no way to tell
    ],
)
async def test_wait_ends_only_on_a_sign_of_life(rig, stub, version, change, responsive):
    worker = Worker("decode", version)
    worker.page.set("scheduler_iterations_total" if worker.beats else "page_size", 1, **LEAD)
    vars(worker).update(change)
    served = await stub(
        worker.routes | ({"/v1/loads": change["loads"]} if "loads" in change else {})
    )
    watching = rig("--worker", served.address)
    watching.patience = 0.5
    await watching.poll()
    outcome = Waiting(1, expects_router=False).outcome(watching.status, 0, maybe_hidden=False)
    assert outcome is (WaitResult.SERVING if responsive else None)


@pytest.mark.parametrize("answer", [HANG, 401])
async def test_a_long_warm_up_seen_from_afar_is_still_starting(watch, answer):
    page = Server("decode", "0.5.12")
    page.set("http_requests_active", 1, endpoint="/generate")
    watching = await watch(page, routes={"/v1/loads": answer, "/server_info": answer}, patience=0.2)
    assert {(await watching.poll(60)).state() for _ in range(6)} == {"starting"}


def without_heartbeat(version, role="unified"):
    worker = Worker(role, "0.5.12")
    worker.routes["/server_info"] = {"version": version, "disaggregation_mode": worker.mode}
    if version in ("0.5.16", "0.5.19"):
        worker.routes["/v1/loads"] = lambda _: loads(worker.mode, worker.frozen_for)
    elif version in ("0.4.10", "0.5.7"):
        del worker.routes["/v1/loads"]
    return worker


@pytest.mark.parametrize("version", ["0.4.10", "0.5.7", "0.5.13", "0.5.16", "0.5.19"])
async def test_a_loop_without_a_heartbeat_is_hung_when_it_stops_answering(deploy, version):
    worker = without_heartbeat(version)
    watching = await deploy(worker)
    assert set((await states(watching, worker, 120)).values()) == {"idle"}
    assert watching.worker().responsive
    asked = worker.stub.calls["/server_info"]
    assert asked <= 1 + 120 / 15
    worker.stub.routes["/server_info"], watching.patience = HANG, 0.1
    seen = await states(watching, worker, 90, lambda t: setattr(worker, "frozen_for", t))
    assert 60 <= first(seen, "hung") <= 75
    assert worker.stub.calls["/server_info"] == asked + 1


async def test_0_5_16_with_old_figures_and_a_live_loop_is_stalled_and_not_hung(deploy):
    worker = without_heartbeat("0.5.16", "prefill")
    worker.page.set("num_queue_reqs", 0, **LEAD)
    watching = await deploy(worker)
    seen = await states(watching, worker, 200, lambda t: setattr(worker, "frozen_for", t))
    assert (first(seen, "hung"), first(seen, "stalled")) == (None, 75)
    assert watching.output().sum("requests_queued") is None


async def test_0_5_16_decode_with_old_figures_may_be_waiting_for_a_long_prefill(deploy):
    prefill, decode = Worker("prefill"), without_heartbeat("0.5.16", "decode")

    def computes(elapsed):
        decode.frozen_for = elapsed
        prefill.page.tokens("prefill_compute", 8192)

    seen = await states(await deploy(prefill, decode), decode, 200, computes)
    assert set(seen.values()) == {"idle", "serving"}


async def test_a_gap_in_our_own_polls_does_not_end_a_stall(deploy):
    worker = Worker("prefill")
    worker.queues = {"bootstrap": 4}
    watching = await deploy(worker)
    await states(watching, worker, 70)
    assert (await watching.poll(40)).state() == "stalled"
