"""Lost cards, Xids, and a driver that fails."""

import logging
from types import SimpleNamespace

import pytest

from exporter.monitor.log import GOOD_POLLS_TO_END
from exporter.sources.nvml.driver import MOST_SWEEPS_BETWEEN_STARTS, SWEEPS_BETWEEN_SEARCHES
from tests.gpu.standin import SYSTEM, Fault, h100, rtx_pro_6000

ALL_UP = {(n, f"GPU-{n}"): 1 for n in range(8)}
WITHOUT_3 = [0, 1, 2, 4, 5, 6, 7]


@pytest.fixture
def eight(nvml):
    nvml.plug(*(rtx_pro_6000() | {"PowerUsage": 1000 * n} for n in range(8)))


def ups(output):
    return {(int(s.labels["gpu"]), s.labels["uuid"]): s.value for s in output.samples("gpu_up")}


def watts(output):
    """Each card draws as many watts as its number."""
    return {int(index): value for index, value in output.by("gpu", "gpu_power_watts").items()}


def complaints(caplog):
    return [r.getMessage() for r in caplog.records if r.getMessage().startswith("no GPU metrics")]


@pytest.mark.usefixtures("eight")
@pytest.mark.parametrize("fault", [Fault.LOST, Fault.UNKNOWN])
@pytest.mark.parametrize("remembered", [(), ("Handle", "UUID", "Name", "PciInfo")])
async def test_lost_card_stays_listed_as_down_until_it_is_back(nvml, poll, fault, remembered):
    await poll()
    nvml.fail(3, fault, but=remembered)
    for _ in range(2):
        output = await poll()
        assert ups(output) == ALL_UP | {(3, "GPU-3"): 0}
        assert {s.name for s in output.samples(gpu="3")} == {
            "sglx_finding_start_time_seconds",
            *(f"sglx_gpu_{name}" for name in ("up", "info", "role_info", "fault_info")),
        }
        assert watts(output) == {n: n for n in WITHOUT_3}
        assert output.sum("nvml_up") == 1
    nvml.heal()
    assert ups(await poll()) == ALL_UP


@pytest.mark.parametrize("fault", [Fault.LOST, Fault.UNKNOWN])
async def test_only_card_lost_is_down_and_not_a_driver_fault(nvml, poll, fault):
    nvml.plug(h100())
    await poll()
    nvml.fail(0, fault)
    nvml.xid(0, 79)
    for _ in range(4):
        output = await poll()
        assert (ups(output), output.sum("nvml_up")) == ({(0, "GPU-0"): 0}, 1)
        assert output.by("code", "gpu_xid_events_total") == {"79": 1}
    assert nvml.calls()["Init"] == 2


@pytest.mark.usefixtures("eight")
async def test_card_lost_before_the_start_is_listed_without_a_name(nvml, poll):
    expected = {(n, f"GPU-{n}"): 1 for n in WITHOUT_3} | {(3, "unknown"): 0}
    nvml.fail(3, Fault.LOST)
    assert ups(await poll()) == expected
    nvml.change(SYSTEM, {"Count": WITHOUT_3})
    assert ups(await poll()) == expected
    nvml.heal()
    nvml.change(SYSTEM, {"Count": list(range(8))})
    assert ups(await poll()) == ALL_UP


@pytest.mark.usefixtures("eight")
async def test_cards_keep_their_index_and_xids_when_the_driver_renumbers(nvml, poll):
    await poll()
    nvml.change(SYSTEM, {"Count": WITHOUT_3})
    nvml.xid(4, 31)  # its handle is now the one that card 3 had
    output = await poll()
    assert ups(output) == ALL_UP | {(3, "GPU-3"): 0}
    assert watts(output) == {n: n for n in WITHOUT_3}
    assert output.by("uuid", "gpu_xid_events_total") == {"GPU-4": 1}


@pytest.mark.usefixtures("eight")
async def test_card_met_late_does_not_share_an_index(nvml, poll):
    nvml.change(SYSTEM, {"Count": WITHOUT_3})
    await poll()
    nvml.change(SYSTEM, {"Count": list(range(8))})
    assert watts(await poll()) == dict(enumerate([*WITHOUT_3, 3]))


async def test_card_that_needs_a_new_start_of_nvml_comes_back(nvml, poll):
    nvml.plug(h100(), h100())
    await poll()
    nvml.change(SYSTEM, {"Count": [1]})
    await poll()
    nvml.heal()
    assert ups(await poll()) == {(0, "GPU-0"): 0, (1, "GPU-1"): 1}
    for _ in range(SWEEPS_BETWEEN_SEARCHES):
        output = await poll()
        assert output.sum("gpu_sm_activity_ratio", gpu="1") is not None
    assert ups(output) == {(0, "GPU-0"): 1, (1, "GPU-1"): 1}
    await poll(SWEEPS_BETWEEN_SEARCHES)
    assert nvml.calls()["Init"] == 2


@pytest.mark.usefixtures("eight")
async def test_card_that_we_may_not_open_is_not_called_down(nvml, poll):
    nvml.fail(3, Fault.NO_PERMISSION)
    assert ups(await poll()) == {(n, f"GPU-{n}"): 1 for n in WITHOUT_3}
    for card in WITHOUT_3:
        nvml.fail(card, Fault.NO_PERMISSION)
    assert (await poll()).by("reason", "nvml_problem") == {"no_permission": 1}


async def test_driver_without_cards_is_no_fault(poll):
    output = await poll()
    assert (ups(output), output.sum("nvml_up")) == ({}, 1)


@pytest.mark.usefixtures("eight")
async def test_xids_are_counted_by_code_with_the_time_last_seen(nvml, poll, monkeypatch):
    clock = SimpleNamespace(time=lambda: 100.0)
    monkeypatch.setattr("exporter.sources.nvml.driver.time", clock)
    assert (await poll()).sum("gpu_xid_events_total") is None
    for card, code in ((2, 31), (2, 31), (2, 13), (5, 31)):
        nvml.xid(card, code)
    await poll()
    clock.time = lambda: 200.0
    nvml.xid(2, 31)
    await poll()
    clock.time = lambda: 300.0
    output = await poll()
    assert output.by("code", "gpu_xid_events_total", gpu="2") == {"31": 3, "13": 1}
    assert output.by("code", "gpu_xid_last_seen_time_seconds", gpu="2") == {"31": 200, "13": 100}
    assert output.by("gpu", "gpu_xid_events_total") == {"2": 4, "5": 1}


async def test_xid_counts_outlive_a_driver_fault(nvml, poll):
    nvml.plug(h100())
    nvml.xid(0, 31)
    await poll()
    nvml.change(SYSTEM, {"Count": Fault.UNKNOWN})
    await poll()
    nvml.heal()
    await poll()
    nvml.xid(0, 31)
    assert (await poll()).sum("gpu_xid_events_total") == 2


@pytest.mark.parametrize(
    ("card", "key", "fault"),
    [(0, "RegisterEvents", Fault.UNKNOWN), (SYSTEM, "EventSetCreate", Fault.LOST)],
)
async def test_not_listening_for_xids_is_said_and_retried(nvml, poll, card, key, fault):
    nvml.plug(h100())
    nvml.change(card, {key: fault})
    output = await poll()
    assert output.sum("gpu_signal_missing", signal="sglx_gpu_xid_events_total", reason="error")
    nvml.heal()
    assert (await poll()).sum("gpu_signal_missing", reason="error") is None
    nvml.xid(0, 31)
    assert (await poll()).sum("gpu_xid_events_total") == 1


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (None, "no_library"),
        (Fault.NO_DRIVER, "no_driver"),
        (Fault.MISMATCH, "version_mismatch"),
        (Fault.NO_PERMISSION, "no_permission"),
        (Fault.UNKNOWN, "driver_error"),
        (Fault.LOST, "driver_error"),
    ],
)
async def test_failed_start_is_one_line_and_a_reason_and_heals(nvml, poll, caplog, fault, reason):
    caplog.set_level(logging.INFO)
    nvml.plug(h100())
    if fault:
        nvml.change(SYSTEM, {"Init": fault})
    else:
        nvml.uninstall()
    for _ in range(30):
        output = await poll()
        assert (output.sum("nvml_up"), output.by("reason", "nvml_problem")) == (0, {reason: 1})
    assert len(complaints(caplog)) == 1
    assert nvml.calls()["Init"] <= 6
    nvml.install()
    nvml.heal()
    output = await poll(MOST_SWEEPS_BETWEEN_STARTS + 1)
    assert (output.sum("gpu_up"), output.sum("nvml_problem")) == (1, None)
    await poll(GOOD_POLLS_TO_END)
    assert len(complaints(caplog)) == 2  # the second says that it is over


@pytest.mark.parametrize("fault", [Fault.UNKNOWN, Fault.UNINITIALIZED])
@pytest.mark.parametrize("remembered", [(), ("Count", "Handle", "UUID")])
async def test_nvml_dying_is_one_line_and_a_reason_and_heals(nvml, poll, caplog, fault, remembered):
    nvml.plug(h100(), h100())
    await poll(2)
    for card in (SYSTEM, 0, 1):
        nvml.fail(card, fault, but=remembered)
    for _ in range(5):
        output = await poll()
        assert (output.by("reason", "nvml_problem"), ups(output)) == ({"driver_error": 1}, {})
    assert len(complaints(caplog)) == 1
    calls = nvml.calls()
    assert calls["GpmSampleFree"] == calls["GpmSampleAlloc"] == 4
    assert calls["EventSetFree"] == calls["Shutdown"] == 1
    nvml.heal()
    output = await poll(MOST_SWEEPS_BETWEEN_STARTS + 1)
    assert output.by("gpu", "gpu_sm_activity_ratio") == {"0": 0, "1": 0}
