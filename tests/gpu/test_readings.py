"""What each kind of card exports."""

import subprocess

import pynvml
import pytest

from exporter.health.startup import GpuUse
from exporter.signals import gpu
from exporter.signals.catalog import SECTIONS
from exporter.sources.nvml.card import SWEEPS_BETWEEN_SECOND_CHANCES
from tests.gpu.standin import (
    NO_VALUE,
    RECORDED,
    SYSTEM,
    ULONGLONG,
    Fault,
    h100,
    rtx_pro_6000,
)
from tests.support.programs import need

MIB = 2**20
PCIE = "gpu_pcie_throughput_bytes_per_second"
ACTIVITY = ("sm_activity_ratio", "tensor_activity_ratio", "memory_bandwidth_ratio")
NVLINKS = {"Field:138": [ULONGLONG, 2**33, 2, 3], "Field:139": [ULONGLONG, 10, 20, 30]}


def missing(output, **labels):
    """The reason for each metric, after checking that the metric is indeed absent."""
    reasons = {}
    for sample in output.samples("gpu_signal_missing", **labels):
        name = sample.labels["signal"].removeprefix("sglx_gpu_")
        assert name not in reasons
        assert output.sum(f"gpu_{name}", **labels) is None
        reasons[name] = sample.labels["reason"]
    return reasons


def unsupported(*names):
    return dict.fromkeys(names, "not_supported")


@pytest.mark.parametrize(
    ("load", "utilization", "watts", "activity", "mib_received", "mib_sent"),
    [
        ("idle", 0, 124.8, (0, 0, 0), 0.39, 0.66),
        ("matmul", 0.98, 690.733, (0.9457, 0.9185, 0.2296), 2.6, 1.03),
        ("device_copy", 0.98, 387.657, (0.9675, 0, 0.8828), 27.03, 9.52),
        ("host_to_device", 1, 132.546, (0, 0, 0.0145), 49525.48, 2958.01),
        ("device_to_host", 1, 134.642, (0, 0, 0.0163), 0.43, 56838.13),
        ("spin_wait", 1, 125.14, (0.0076, 0, 0), 0.89, 1.25),
    ],
)
async def test_h100_shows_each_recorded_load(
    nvml, poll, load, utilization, watts, activity, mib_received, mib_sent
):
    nvml.plug(h100(load))
    output = await poll(2)
    assert output.sum("gpu_utilization_ratio") == pytest.approx(utilization)
    assert output.sum("gpu_power_watts") == pytest.approx(watts)
    assert [output.sum(f"gpu_{name}") for name in ACTIVITY] == pytest.approx(activity)
    traffic = {"receive": mib_received * MIB, "transmit": mib_sent * MIB}
    assert output.by("direction", PCIE) == pytest.approx(traffic)
    assert output.by("method", PCIE).keys() == {"mean"}
    assert missing(output) == unsupported("nvlink_bytes_total")


async def test_h100_figures_are_in_base_units(nvml, poll):
    nvml.plug(h100("matmul"))
    output = await poll(2)
    expected = {
        "up": 1,
        "memory_used_bytes": 3_075_276_800,  # without the reserved memory, as in nvidia-smi
        "memory_reserved_bytes": 480 * MIB,
        "memory_total_bytes": 85_520_809_984,
        "power_limit_watts": 700,
        "energy_joules_total": 9423.559,
        "temperature_celsius": 63,
        "memory_temperature_celsius": 58,
        "slowdown_temperature_celsius": 89,
        "temperature_margin_celsius": 20,
        "max_clock_hertz": 1.98e9,
        "processes": 1,
    }
    assert {name: output.sum(f"gpu_{name}", gpu="0", uuid="GPU-0") for name in expected} == expected
    assert output.by("clock", "gpu_clock_hertz") == {"sm": 1.5e9, "memory": 2.619e9}
    seconds = output.by("reason", "gpu_throttled_seconds_total")
    assert seconds == {"power": 3.659562592, "thermal": 0, "hardware_thermal": 0}
    assert output.by("pid", "gpu_process_memory_bytes") == {"632": 3_063_939_072}
    info = {"name": "NVIDIA H100 80GB HBM3", "driver": "580.178.04"}
    (sample,) = output.samples("gpu_info", pci_bus_id="00000000:00:06.0")
    assert info.items() <= sample.labels.items()
    assert output.sum("nvml_up") == 1


@pytest.mark.parametrize("card", [h100, rtx_pro_6000])
@pytest.mark.parametrize("load", RECORDED["loads"])
def test_only_a_spinning_kernel_looks_like_a_deadlock(nvml, driver, card, load):
    nvml.plug(card(load))
    driver.sweep()
    assert GpuUse(driver.sweep()).spinning == (load == "spin_wait")


@pytest.mark.parametrize("card", [h100, rtx_pro_6000])
@pytest.mark.parametrize(
    ("load", "direction"), [("host_to_device", "receive"), ("device_to_host", "transmit")]
)
async def test_pcie_traffic_is_what_was_copied_plus_overhead(nvml, poll, card, load, direction):
    nvml.plug(card(load))
    traffic = (await poll(2)).sum(PCIE, direction=direction)
    assert 1 < traffic / RECORDED["copied_bytes_per_second"][load] < 1.11


@pytest.mark.parametrize(
    ("bits", "reasons"),
    [
        (0x01, set()),  # idle
        (0x04, {"power_cap"}),
        (0x20, {"software_thermal"}),
        (0x48, {"hardware_slowdown", "hardware_thermal"}),
        (0x88, {"hardware_slowdown", "power_brake"}),
    ],
)
async def test_throttle_reasons_are_told_apart(nvml, poll, bits, reasons):
    nvml.plug(h100() | {"CurrentClocksEventReasons": bits})
    throttled = (await poll()).by("reason", "gpu_throttled")
    assert len(throttled) == 5
    assert {reason: on for reason, on in throttled.items() if on} == dict.fromkeys(reasons, 1)


async def test_worn_card_shows_its_errors_and_its_slow_link(nvml, poll):
    wear = {"TotalEccErrors:0": 7, "TotalEccErrors:1": 2, "RemappedRows": [5, 3, 1, 0]}
    link = {"CurrPcieLinkGeneration": 3, "CurrPcieLinkWidth": 8, "PcieReplayCounter": 41}
    nvml.plug(h100() | wear | link)
    output = await poll()
    assert output.by("type", "gpu_ecc_errors_total") == {"corrected": 7, "uncorrected": 2}
    assert output.by("type", "gpu_remapped_rows") == {"corrected": 5, "uncorrected": 3}
    assert (output.sum("gpu_row_remap_pending"), output.sum("gpu_row_remap_failed")) == (1, 0)
    names = ("generation", "max_generation", "width_lanes", "max_width_lanes")
    assert [output.sum(f"gpu_pcie_link_{name}") for name in names] == [3, 5, 8, 16]
    assert output.sum("gpu_pcie_replays_total") == 41


async def test_means_are_absent_until_there_are_two_samples(nvml, poll):
    nvml.plug(h100("matmul"))
    output = await poll()
    assert output.sum("gpu_sm_activity_ratio") is None
    assert output.sum(PCIE) is None
    assert missing(output) == unsupported("nvlink_bytes_total")
    await poll(3)
    assert nvml.calls()["PcieThroughput:0"] == 0  # it blocks for 21 ms
    assert nvml.calls()["GpmSampleGet"] == 4


async def test_eight_cards_without_gpm_give_pcie_traffic_as_a_sample(nvml, poll):
    nvml.plug(*(rtx_pro_6000() | {"PcieThroughput:1": 1000 * n} for n in range(8)))
    output = await poll()
    assert output.by("uuid", "gpu_up") == {f"GPU-{n}": 1 for n in range(8)}
    assert output.by("gpu", PCIE, direction="receive") == {str(n): n * 1e6 for n in range(8)}
    assert output.by("method", PCIE).keys() == {"sample"}
    absent = unsupported(*ACTIVITY, "nvlink_bytes_total", "memory_temperature_celsius")
    assert [missing(output, gpu=str(n)) for n in range(8)] == [absent] * 8


async def test_nvlink_traffic_adds_up_all_links(nvml, poll):
    nvml.plug(h100() | NVLINKS)
    traffic = (await poll()).by("direction", "gpu_nvlink_bytes_total")
    assert traffic == {"transmit": (2**33 + 5) * 1024, "receive": 60 * 1024}


async def test_mig_card_gives_what_it_can(nvml, poll):
    refused = dict.fromkeys(("UtilizationRates", "GpmSampleGet"), Fault.NOT_SUPPORTED)
    refused |= dict.fromkeys(("MemoryInfo", "ComputeRunningProcesses"), Fault.NO_PERMISSION)
    nvml.plug(h100() | refused)
    output = await poll(3)
    assert (output.sum("gpu_up"), output.sum("gpu_power_watts")) == (1, 124.8)
    memory = (f"memory_{part}_bytes" for part in ("used", "reserved", "total"))
    others = ("utilization_ratio", "processes", "process_memory_bytes", "nvlink_bytes_total")
    assert missing(output) == unsupported(*ACTIVITY, *memory, *others)
    assert [nvml.calls()[key] for key in refused] == [1] * 4


async def test_process_on_two_mig_instances_holds_the_memory_of_both(nvml, poll):
    nvml.plug(h100() | {"ComputeRunningProcesses": [7, 100, 7, 20, 8, 3]})
    output = await poll()
    assert output.by("pid", "gpu_process_memory_bytes") == {"7": 120, "8": 3}
    assert output.sum("gpu_processes") == 2


@pytest.mark.parametrize("memory", [Fault.NOT_SUPPORTED, [0, 0, 0, 0]])
async def test_unified_memory_is_absent_not_zero(nvml, poll, driver, memory):
    nvml.plug(h100() | {"MemoryInfo": memory, "ComputeRunningProcesses": [632, NO_VALUE]})
    output = await poll(2)
    names = ("memory_used_bytes", "memory_reserved_bytes", "memory_total_bytes")
    assert missing(output) == unsupported(*names, "process_memory_bytes", "nvlink_bytes_total")
    assert (output.sum("gpu_processes"), output.sum("gpu_temperature_celsius")) == (1, 40)
    assert driver.sweep()[0].processes == {632: None}  # enough to tie it to a worker


async def test_old_driver_gives_what_it_can(nvml, poll):
    nvml.plug(
        h100() | dict.fromkeys(("TemperatureV:0", "ComputeRunningProcesses"), Fault.NO_FUNCTION)
    )
    output = await poll()
    assert output.sum("gpu_temperature_celsius") == 40
    assert missing(output)["processes"] == "not_supported"


async def test_call_dropped_from_the_bindings_costs_one_metric(nvml, poll, monkeypatch):
    monkeypatch.delattr(pynvml, "nvmlDeviceGetPowerUsage")
    nvml.plug(h100())
    assert missing(await poll()) == unsupported("power_watts", "nvlink_bytes_total")


async def test_unreadable_answers_cost_only_themselves(nvml, poll):
    nvml.plug(h100() | {"Name": "\xf8\x95", "Field:82": [99, 50], "Gpm:2": "nan"})
    output = await poll(2)
    assert output.sum("gpu_info", driver="580.178.04") == 1
    absent = unsupported("memory_temperature_celsius", "nvlink_bytes_total")
    assert missing(output) == absent | {"sm_activity_ratio": "error"}


def test_unsupported_and_unchanging_fields_are_asked_once(nvml, driver):
    nvml.plug(rtx_pro_6000() | {"RemappedRows": Fault.NOT_SUPPORTED})
    for _ in range(5):
        driver.sweep()
    calls = nvml.calls()
    once = ("RemappedRows", "Field:82", "Field:138", "GpmSupport", "Name", "MaxClockInfo:1")
    assert {key: calls[key] for key in once} == dict.fromkeys(once, 1)
    assert calls["Init"] == calls["RegisterEvents"] == 1
    assert calls["PowerUsage"] == calls["MemoryInfo"] == calls["CurrentClocksEventReasons"] == 5


def test_unsupported_fields_get_a_second_chance(nvml, driver):
    nvml.plug(h100("matmul"))
    nvml.change(0, dict.fromkeys(("UtilizationRates", "GpmSampleGet"), Fault.NOT_SUPPORTED))
    driver.sweep()
    nvml.heal()
    for _ in range(SWEEPS_BETWEEN_SECOND_CHANCES):
        (card,) = driver.sweep()
    assert (card.value(gpu.UTILIZATION), card.value(gpu.SM_ACTIVITY)) == (0.98, 0.9457)


@pytest.mark.parametrize(
    ("card", "key", "name"),
    [
        (0, "PowerUsage", "power_watts"),
        (0, "Field:82", "memory_temperature_celsius"),
        (0, "MaxClockInfo:1", "max_clock_hertz"),
        (0, "ComputeRunningProcesses", "processes"),
        (0, "GpmSupport", "sm_activity_ratio"),
        (0, "GpmSampleGet", "sm_activity_ratio"),
        (0, "Gpm:2", "sm_activity_ratio"),
        (SYSTEM, "GpmSampleAlloc", "sm_activity_ratio"),
    ],
)
async def test_passing_error_is_named_and_heals(nvml, poll, card, key, name):
    nvml.plug(h100())
    nvml.change(card, {key: Fault.UNKNOWN})
    output = await poll(2)
    assert (output.sum("gpu_up"), missing(output)[name]) == (1, "error")
    nvml.heal()
    output = await poll(2)
    assert output.sum(f"gpu_{name}") is not None
    assert name not in missing(output)


async def test_error_does_not_repeat_the_last_value(nvml, poll):
    nvml.plug(h100() | {"Temperature:0": Fault.NO_FUNCTION})
    await poll()
    nvml.change(0, {"TemperatureV:0": Fault.UNKNOWN})
    assert missing(await poll())["temperature_celsius"] == "error"


async def test_info_waits_for_a_name_that_could_not_be_read(nvml, poll):
    nvml.plug(h100())
    nvml.change(0, {"Name": Fault.UNKNOWN})
    assert (await poll()).sum("gpu_info") is None
    nvml.heal()
    assert (await poll()).by("name", "gpu_info") == {"NVIDIA H100 80GB HBM3": 1}


@pytest.mark.parametrize("key", ["GpmSampleGet", "Gpm:21"])
async def test_sample_stands_in_for_a_failed_mean_and_never_doubles_it(nvml, poll, key):
    nvml.plug(h100("host_to_device"))
    await poll(2)
    nvml.change(0, {key: Fault.UNKNOWN})
    output = await poll()
    assert output.by("method", PCIE, direction="receive") == {"sample": 53_631_826_000}
    assert len(output.samples(PCIE)) == 2


async def test_every_gpu_metric_is_given_and_passes_promtool(nvml, poll):
    promtool = need("promtool")
    nvml.plug(h100("matmul") | NVLINKS, rtx_pro_6000(), h100())
    nvml.fail(2, Fault.LOST)
    nvml.xid(0, 31)
    output = await poll(2)
    declared = set(SECTIONS["GPUs"]) - {gpu.NVML_PROBLEM, gpu.WORKER_INFO}
    assert {metric.name for metric in declared} <= {sample.name for sample in output.samples()}
    check = subprocess.run(
        [promtool, "check", "metrics"], input=output.text, capture_output=True, text=True
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


@pytest.mark.parametrize(
    ("new", "seconds"), [([ULONGLONG, 7 * 10**9], 7), (Fault.NOT_SUPPORTED, 2)]
)
async def test_thermal_time_is_field_269_and_else_75(nvml, poll, new, seconds):
    nvml.plug(h100() | {"Field:269": new, "Field:75": [ULONGLONG, 2 * 10**9]})
    assert (await poll()).sum("gpu_throttled_seconds_total", reason="thermal") == seconds


@pytest.mark.parametrize(
    ("version", "pids"),
    [
        ("535.54.03", {"1"}),
        ("535.86.10", {"1"}),
        ("535.104.05", {"1", "2"}),
        ("550.54", {"1", "2"}),
    ],
)
async def test_early_535_drivers_are_trusted_for_the_first_process_only(nvml, poll, version, pids):
    nvml.plug(h100() | {"ComputeRunningProcesses": [1, MIB, 2, MIB]})
    nvml.change(SYSTEM, {"DriverVersion": version})
    output = await poll()
    assert output.by("pid", "gpu_process_memory_bytes").keys() == pids
    assert output.sum("gpu_processes") == 2
