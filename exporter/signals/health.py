"""What the exporter itself finds out: each worker's state and evidence, and the host's memory."""

from exporter.signals.declare import HOST, MODEL, WORKER, Kind, Metric
from exporter.signals.states import State


def _gauge(name: str, help: str, *labels: str, note: str = "") -> Metric:
    return Metric(f"sglx_worker_{name}", Kind.GAUGE, help, WORKER, labels, note=note)


def _counter(name: str, help: str, *labels: str, note: str = "") -> Metric:
    return Metric(f"sglx_worker_{name}_total", Kind.COUNTER, help, WORKER, labels, note=note)


UP = _gauge("up", "1 if the last poll was read.")
INFO = _gauge(
    "info", "Always 1, with what is known of the worker.", "role", "model", "version", "parallelism"
)
STATE = _gauge("state", "1 for the worker's state and 0 for each of the others.", "state")
STATE_CODE = _gauge(
    "state_code",
    "The state as one number, for boards. Follower nodes have it too.",
    *("role", "model", "address", "follower"),
    note=", ".join(f"{state.code} is `{state}`" for state in State) + ".",
)
PROBLEM = _gauge("problem", "1, with the reason, while the worker cannot be read.", "reason")
SETTING = _gauge(
    "setting_info",
    "Always 1, for each launch setting that shapes the worker's speed and is set.",
    "name",
    "value",
    note="They come from `/server_info`, and are only numbers, switches and choices, "
    "so they hold no keys or paths. Apart from the main ones, a setting "
    " at SGLang's default is left out.",
)
POLL_DURATION = _gauge("poll_duration_seconds", "How long the last poll took.")
DATA_AGE = _gauge("data_age_seconds", "Time since the worker was last read.")
POLL_ERRORS = _counter("poll_errors", "Polls that failed, by reason.", "reason")
POLLS = _counter("polls", "Polls made, read or not.")
POLLS_SKIPPED = _counter("polls_skipped", "Polls left out because the one before was still open.")
MISSING = _gauge(
    "signal_missing",
    "1 for each metric that this worker's role owns but cannot give, with the reason.",
    "signal",
    "reason",
    note="`version`: this SGLang lacks it. `not_in_use`: the feature is off, or unused so far. "
    "`not_reported`: SGLang has not written it. `stale`: the scheduler has stopped reporting. "
    "`not_counted`: requests have run, and the front end counted none. `model_unknown`: the page "
    "names no model. `repeated`: another port of this server gives the same page. "
    "`role_unknown`: say `--prefill` or `--decode`, or give the API key. Any other reason is why "
    "`/v1/loads` could not be read. The signal `heartbeat` means that a hang cannot be seen, "
    "and `live_queues` that the queues are those of the last batch.",
)
INEXACT = _gauge(
    "signal_inexact",
    "1 for each metric that is only a `lower` or an `upper` bound on this worker, with the reason.",
    "signal",
    "bound",
    "reason",
    note="[Deployments](deployments.md#figures-that-are-only-a-bound) explains each reason.",
)
MISMATCH = _gauge(
    "audit_mismatch",
    "1 while SGLang's live and finished counts of a figure differ by more than the requests in "
    "flight explain, and 0 while they agree.",
    "figure",
    note="The figures are `computed`, `cached` and `generated` tokens. It is absent where SGLang "
    "has only one count. See [the audit](deployments.md#the-audit).",
)
RESTARTS = _counter("restarts", "Restarts seen since the exporter began to watch the worker.")
START_TIME = _gauge("start_time_seconds", "When the worker's process started, as Unix time.")
STARTUP_DURATION = _gauge(
    "startup_duration_seconds",
    "How long the last start took, from launch to ready, if the exporter saw it.",
)
STARTUP_PHASE = _gauge(
    "startup_phase", "1, with the last phase that there was evidence of, during a start.", "phase"
)
STARTUP_EXPECTED = _gauge(
    "startup_expected_seconds",
    "How long this start should take in all, from earlier starts with the same launch settings, "
    "or else of the same model.",
)
PROGRESS_AGE = _gauge(
    "progress_age_seconds",
    "Time since the last sign of progress while starting, and since the last token afterwards.",
)
LOOP_SILENCE = _gauge("loop_silence_seconds", "How long the scheduler loop has been silent.")
SCHEDULER_CPU = _counter(
    "scheduler_cpu_seconds",
    "CPU time of each scheduler process on this host.",
    "rank",
    note="A healthy idle scheduler spins a whole core unless `--sleep-on-idle` is given.",
)
RESIDENT = _gauge(
    "resident_memory_bytes",
    "Resident memory of the worker's processes. Pages that they share count once for each.",
)
READ_BYTES = _counter(
    "read_bytes", "Bytes read from files or storage by the worker's processes, less tiny reads."
)
GPU_MEMORY = _gauge("gpu_memory_bytes", "GPU memory held by the worker's processes.")
CGROUP_USED = _gauge(
    "cgroup_memory_used_bytes",
    "Memory charged to the cgroup that limits the worker, less inactive file cache.",
)
CGROUP_LIMIT = _gauge(
    "cgroup_memory_limit_bytes", "The tightest cgroup memory limit on the worker, if it has one."
)

# A follower node is part of a worker, so it must not add to any count of workers.
FOLLOWER = {
    metric: Metric(
        metric.name.replace("worker", "follower"),
        Kind.GAUGE,
        f"As {metric.name}, for a follower node of a multi-node worker.",
        WORKER,
        metric.labels,
    )
    for metric in (UP, INFO, STATE)
}

LEADER = Metric(
    "sglx_follower_leader_info",
    Kind.GAUGE,
    "1, with a follower's first node: its `worker`, or its host or pod if it is watched elsewhere.",
    WORKER,
    ("leader",),
)

HOST_MEMORY = {
    key: Metric(f"sglx_host_{key}_bytes", Kind.GAUGE, help, HOST)
    for key, help in {
        "memory_total": "RAM of the exporter's host.",
        "memory_available": "RAM that can still be given out without swapping.",
        "swap_total": "Swap space of the host.",
        "swap_used": "Swap space in use.",
    }.items()
}

OOM_KILLS = Metric(
    "sglx_host_oom_kills_total",
    Kind.COUNTER,
    "Processes that the kernel has killed for lack of memory, in any cgroup, since the boot.",
    HOST,
)
NOTIFICATIONS = Metric(
    "sglx_notifications_total",
    Kind.COUNTER,
    "Messages to people: `sent`, `failed` for each attempt, and `dropped` when given up.",
    HOST,
    ("receiver", "outcome"),
    note="`receiver` is the place of its URL among those given, counted from 1.",
)
BUILD = Metric(
    "sglx_exporter_build_info", Kind.GAUGE, "Always 1, with the version.", HOST, ("version",)
)
PLANNED_RESTARTS = Metric(
    "sglx_worker_planned_restarts_total",
    Kind.COUNTER,
    "Those of `sglx_worker_restarts_total` that were planned.",
    WORKER,
    note="See [Planned restarts](incidents.md#planned-restarts).",
)
CPU_PRESSURE = Metric(
    "sglx_host_cpu_pressure_seconds_total",
    Kind.COUNTER,
    "Time in which some process of the host had to wait for a CPU. That also slows SGLang.",
    HOST,
    note="It is absent if the kernel keeps no pressure figures.",
)
OWN_ABSENCE = Metric(
    "sglx_exporter_absent_seconds_total",
    Kind.COUNTER,
    "Time in which the exporter could not run, because it was frozen or starved of CPU.",
    HOST,
    note="No worker or driver is blamed for such time.",
)
OWN_CPU = Metric("sglx_exporter_cpu_seconds_total", Kind.COUNTER, "CPU time of the exporter.", HOST)
OWN_MEMORY = Metric(
    "sglx_exporter_resident_memory_bytes", Kind.GAUGE, "Resident memory of the exporter.", HOST
)
SUBSCRIBER_SUCCESS = Metric(
    "sglx_exporter_subscriber_success",
    Kind.GAUGE,
    "1 if this part of the exporter took the poll before, and its last write succeeded.",
    HOST,
    ("subscriber",),
    note="The parts are `log`, `events`, `restart`, `starts`, `history`, `incidents` and "
    "`metrics`.",
)
SUBSCRIBER_DURATION = Metric(
    "sglx_exporter_subscriber_duration_seconds",
    Kind.GAUGE,
    "For how long this part held up the exporter at the poll before.",
    HOST,
    ("subscriber",),
)


def _ready_made(name: str, help: str, *labels: str) -> Metric:
    return Metric(f"sglx_{name}", Kind.GAUGE, f"{help}, over the window.", MODEL, labels)


PREFILL_THROUGHPUT = _ready_made(
    "prefill_throughput_tokens_per_second", "Prompt tokens per second of wall time", "source"
)
DECODE_THROUGHPUT = _ready_made(
    "decode_throughput_tokens_per_second", "Output tokens per second of wall time"
)
TRANSFER_THROUGHPUT = _ready_made(
    "kv_transfer_throughput_bytes_per_second", "KV bytes sent per second of wall time"
)
TTFT_PERCENTILE = _ready_made(
    "ttft_percentile_seconds", "Estimated percentile of the time to first token", "percentile"
)
DURATION_PERCENTILE = _ready_made(
    "request_duration_percentile_seconds",
    "Estimated percentile of the time from a request's arrival to its end",
    "percentile",
)
TPOT_PERCENTILE = _ready_made(
    "tpot_percentile_seconds",
    "Estimated percentile of the time per output token, by request or else by token",
    "percentile",
    "basis",
)
