"""GPU metrics, and the NVML call behind each."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from exporter.signals.declare import GPU, HOST, Key, Kind, Metric, Points, number


def _gauge(name: str, help: str, *labels: str, note: str = "") -> Metric:
    return Metric(f"sglx_gpu_{name}", Kind.GAUGE, help, GPU, labels, note=note)


def _counter(name: str, help: str, *labels: str, note: str = "") -> Metric:
    return Metric(f"sglx_gpu_{name}_total", Kind.COUNTER, help, GPU, labels, note=note)


NVML_UP = Metric(
    "sglx_nvml_up", Kind.GAUGE, "1 if the NVIDIA driver answered the last sweep.", HOST
)
NVML_PROBLEM = Metric(
    "sglx_nvml_problem",
    Kind.GAUGE,
    "1, with the reason, while the NVIDIA driver cannot be read.",
    HOST,
    ("reason",),
    note="`no_library`, `no_driver`, `version_mismatch`, `no_permission`, `timeout` (a call has "
    "not returned) or `driver_error`.",
)
NVML_DURATION = Metric(
    "sglx_nvml_sweep_duration_seconds", Kind.GAUGE, "How long reading all GPUs took.", HOST
)
UP = _gauge("up", "1 if the GPU answers. One that has fallen off the bus stays listed, at 0.")
INFO = _gauge("info", "Always 1, with the GPU's name and driver.", "name", "driver", "pci_bus_id")
WORKER_INFO = _gauge(
    "worker_info", "1 for each worker that runs on the GPU.", "deployment", "worker", "role"
)
ROLE_INFO = _gauge(
    "role_info",
    "1, with the role of the worker that has the GPU, or last had it. It can be `shared`.",
    *("role", "deployment", "model", "worker"),
    note="A GPU of no worker is `unassigned`, and lacks the other labels.",
)
FAULT = _gauge(
    "fault_info",
    "1 for each fault: `lost`, `memory`, `xid`, `application_xid` or `throttled`.",
    "fault",
    note="An error stands for 15 minutes, and throttling for one.",
)
# The Xids that an application's own fault raises. They need no work on the GPU.
APPLICATION_XIDS = ("13", "31", "43", "45", "68")
UNAVAILABLE = _gauge(
    "signal_missing",
    "1 for each metric that the GPU does not give: `not_supported`, or `error` if a read failed.",
    "signal",
    "reason",
)
UTILIZATION = _gauge(
    "utilization_ratio",
    "Share of time in which any kernel ran.",
    note="A deadlocked or copying GPU reads 100% too. Power and SM activity show real work.",
)
MEMORY_USED = _gauge("memory_used_bytes", "Memory in use, as nvidia-smi shows it.")
MEMORY_RESERVED = _gauge("memory_reserved_bytes", "Memory that the driver keeps for itself.")
MEMORY_TOTAL = _gauge("memory_total_bytes", "Memory installed.")
PROCESS_MEMORY = _gauge(
    "process_memory_bytes",
    "GPU memory held by each compute process. The PID is the host's.",
    "pid",
)
PROCESSES = _gauge("processes", "Compute processes on the GPU.")
POWER = _gauge("power_watts", "Power draw.")
POWER_LIMIT = _gauge("power_limit_watts", "The power limit in force.")
ENERGY = _counter("energy_joules", "Energy used since the driver was loaded.")
TEMPERATURE = _gauge("temperature_celsius", "Core temperature.")
MEMORY_TEMPERATURE = _gauge("memory_temperature_celsius", "Memory temperature.")
SLOWDOWN_TEMPERATURE = _gauge(
    "slowdown_temperature_celsius", "Core temperature at which the hardware slows down."
)
TEMPERATURE_MARGIN = _gauge(
    "temperature_margin_celsius",
    "Degrees left before the GPU reaches its nearest limit and slows down.",
    note="The nearest limit can be lower than the slowdown temperature, so alert on this where "
    "a card has it.",
)
CLOCK = _gauge("clock_hertz", "Clock speed now.", "clock")
MAX_CLOCK = _gauge("max_clock_hertz", "Highest clock speed.", "clock")
THROTTLED = _gauge("throttled", "1 while clocks are held down for this reason.", "reason")
THROTTLED_TIME = _counter("throttled_seconds", "Time for which clocks were held down.", "reason")
PCIE_GENERATION = _gauge(
    "pcie_link_generation", "PCIe generation now. An idle GPU lowers it to save power."
)
PCIE_MAX_GENERATION = _gauge(
    "pcie_link_max_generation", "Highest PCIe generation of this GPU in this slot."
)
PCIE_WIDTH = _gauge("pcie_link_width_lanes", "PCIe lanes in use.")
PCIE_MAX_WIDTH = _gauge("pcie_link_max_width_lanes", "Most PCIe lanes of this GPU in this slot.")
PCIE_TRAFFIC = _gauge(
    "pcie_throughput_bytes_per_second",
    "PCIe traffic to (receive) and from (transmit) the GPU: the mean since the last poll, or a "
    "20 ms sample on cards without GPM.",
    "direction",
    "method",
    note="NVML's PCIe byte counters are 32 bits wide and wrap many times a second, so they are "
    "not used. A sample misses bursts: average it over minutes.",
)
PCIE_REPLAYS = _counter("pcie_replays", "PCIe packets sent again. A steady rise means a bad link.")
NVLINK_TRAFFIC = _counter("nvlink_bytes", "Data moved over all NVLinks.", "direction")
ECC_ERRORS = _counter("ecc_errors", "Memory errors since the driver was loaded.", "type")
REMAPPED_ROWS = _gauge("remapped_rows", "Memory rows replaced by spares, by error type.", "type")
REMAP_PENDING = _gauge("row_remap_pending", "1 if a row is to be replaced at the next GPU reset.")
REMAP_FAILED = _gauge("row_remap_failed", "1 if a row could not be replaced.")
XIDS = _counter(
    "xid_events",
    "Xid errors since the exporter started, by code.",
    "code",
    note="A code's series begins at 1, which `increase()` misses: alert on the time last seen.",
)
XID_TIME = _gauge(
    "xid_last_seen_time_seconds", "When each Xid was last seen, as Unix time.", "code"
)
SM_ACTIVITY = _gauge("sm_activity_ratio", "Share of SMs at work, as a mean since the last poll.")
TENSOR_ACTIVITY = _gauge(
    "tensor_activity_ratio", "Share of tensor core time used, as a mean since the last poll."
)
BANDWIDTH_ACTIVITY = _gauge(
    "memory_bandwidth_ratio", "Share of memory bandwidth used, as a mean since the last poll."
)


@dataclass(frozen=True)
class Gpu:
    """One sweep's reading of a card."""

    index: int
    uuid: str
    name: str
    points: Points
    processes: dict[int, float | None]  # memory by pid

    def value(self, metric: Metric, *labels: str) -> float | None:
        return number(self.points, metric, *labels)


@dataclass(frozen=True)
class Field:
    """One series. Fields that make the same call share it within a sweep."""

    metric: Metric
    values: tuple[str, ...]
    call: str  # after nvmlDevice; or FIELD or GPM, with the id as the argument
    args: tuple[str, ...] = ()  # names of constants in pynvml
    part: str | int | None = None  # of a structure or tuple
    scale: float = 1.0
    mask: str | None = None
    fixed: bool = False  # never changes, so it is asked once
    scope: int = 0  # of a FIELD
    real: Callable[[Any], object] | None = None  # some cards answer 0 for "not supported"
    instead_of: tuple[str, ...] | None = None  # asked only if the series with these labels fails

    @property
    def key(self) -> Key:
        return self.metric, self.values


FIELD, GPM = "field", "gpm"
_ALL_LINKS = 0xFFFFFFFF
_MEMORY = {"used": MEMORY_USED, "reserved": MEMORY_RESERVED, "total": MEMORY_TOTAL}
_DIRECTIONS = {"receive": "RX", "transmit": "TX"}
_ECC = {"corrected": "CORRECTED", "uncorrected": "UNCORRECTED"}
_CLOCKS = {"sm": "NVML_CLOCK_SM", "memory": "NVML_CLOCK_MEM"}
_THROTTLES = {
    "power_cap": "SwPowerCap",
    "hardware_slowdown": "HwSlowdown",
    "software_thermal": "SwThermalSlowdown",
    "hardware_thermal": "HwThermalSlowdown",
    "power_brake": "HwPowerBrakeSlowdown",
}

# A busy GPU at its power limit is working as designed.
HARMFUL_THROTTLES = tuple(name for name in _THROTTLES if name != "power_cap")

FIELDS = (
    Field(UTILIZATION, (), "GetUtilizationRates", part="gpu", scale=0.01),
    # Version 1 of this call counts the reserved memory as used; nvidia-smi does not.
    *(
        Field(metric, (), "GetMemoryInfo", ("nvmlMemory_v2",), part, real=attrgetter("total"))
        for part, metric in _MEMORY.items()
    ),
    Field(POWER, (), "GetPowerUsage", scale=1e-3),
    Field(POWER_LIMIT, (), "GetEnforcedPowerLimit", scale=1e-3),
    Field(ENERGY, (), "GetTotalEnergyConsumption", scale=1e-3),
    Field(TEMPERATURE, (), "GetTemperatureV", ("NVML_TEMPERATURE_GPU",)),
    Field(TEMPERATURE, (), "GetTemperature", ("NVML_TEMPERATURE_GPU",)),  # drivers before 565
    Field(TEMPERATURE_MARGIN, (), "GetMarginTemperature"),
    Field(MEMORY_TEMPERATURE, (), FIELD, ("NVML_FI_DEV_MEMORY_TEMP",), real=bool),
    Field(
        SLOWDOWN_TEMPERATURE,
        (),
        "GetTemperatureThreshold",
        ("NVML_TEMPERATURE_THRESHOLD_SLOWDOWN",),
        fixed=True,
        real=bool,
    ),
    *(
        Field(CLOCK, (name,), "GetClockInfo", (clock,), scale=1e6)
        for name, clock in _CLOCKS.items()
    ),
    Field(MAX_CLOCK, ("sm",), "GetMaxClockInfo", (_CLOCKS["sm"],), scale=1e6, fixed=True),
    *(
        Field(
            THROTTLED, (name,), "GetCurrentClocksEventReasons", mask=f"nvmlClocksEventReason{bit}"
        )
        for name, bit in _THROTTLES.items()
    ),
    *(
        Field(THROTTLED_TIME, (name,), FIELD, (f"NVML_FI_DEV_{field}",), scale=1e-9)
        for name, field in (
            ("power", "PERF_POLICY_POWER"),
            ("thermal", "CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN"),
            ("thermal", "PERF_POLICY_THERMAL"),  # on drivers without the field above
            ("hardware_thermal", "CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN"),
        )
    ),
    Field(PCIE_GENERATION, (), "GetCurrPcieLinkGeneration"),
    Field(PCIE_MAX_GENERATION, (), "GetMaxPcieLinkGeneration", fixed=True),
    Field(PCIE_WIDTH, (), "GetCurrPcieLinkWidth"),
    Field(PCIE_MAX_WIDTH, (), "GetMaxPcieLinkWidth", fixed=True),
    Field(PCIE_REPLAYS, (), "GetPcieReplayCounter"),
    *(
        Field(
            PCIE_TRAFFIC, (name, "mean"), GPM, (f"NVML_GPM_METRIC_PCIE_{way}_PER_SEC",), scale=2**20
        )
        for name, way in _DIRECTIONS.items()
    ),
    # Each of these calls blocks for 21 ms. Their KB is 1000 bytes: that is what agrees with GPM.
    *(
        Field(
            PCIE_TRAFFIC,
            (name, "sample"),
            "GetPcieThroughput",
            (f"NVML_PCIE_UTIL_{way}_BYTES",),
            scale=1000,
            instead_of=(name, "mean"),
        )
        for name, way in _DIRECTIONS.items()
    ),
    # Not from GPM, which reports 0 for a card that has no NVLink.
    *(
        Field(
            NVLINK_TRAFFIC,
            (name,),
            FIELD,
            (f"NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_{way}",),
            scale=1024,
            scope=_ALL_LINKS,
        )
        for name, way in _DIRECTIONS.items()
    ),
    *(
        Field(
            ECC_ERRORS,
            (name,),
            "GetTotalEccErrors",
            (f"NVML_MEMORY_ERROR_TYPE_{kind}", "NVML_VOLATILE_ECC"),
        )
        for name, kind in _ECC.items()
    ),
    Field(REMAPPED_ROWS, ("corrected",), "GetRemappedRows", part=0),
    Field(REMAPPED_ROWS, ("uncorrected",), "GetRemappedRows", part=1),
    Field(REMAP_PENDING, (), "GetRemappedRows", part=2),
    Field(REMAP_FAILED, (), "GetRemappedRows", part=3),
    Field(SM_ACTIVITY, (), GPM, ("NVML_GPM_METRIC_SM_UTIL",), scale=0.01),
    Field(TENSOR_ACTIVITY, (), GPM, ("NVML_GPM_METRIC_ANY_TENSOR_UTIL",), scale=0.01),
    Field(BANDWIDTH_ACTIVITY, (), GPM, ("NVML_GPM_METRIC_DRAM_BW_UTIL",), scale=0.01),
)
