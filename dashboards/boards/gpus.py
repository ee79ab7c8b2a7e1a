"""The machines: each worker's life, each GPU's work and health, and the exporter itself."""

from grafanalib.core import Dashboard

from dashboards import colours, findings, fleet
from dashboards.board import PICKED, Row, board, row
from dashboards.boards.common import EACH_GPU, NO_GPU, each_worker
from dashboards.fleet import CARD, of_model, per_gpu, with_port, with_role
from dashboards.panels import Column, Panel, graph, table, timeline
from dashboards.queries import WORKER, first, highest, ratio, total
from exporter.config.thresholds import Thresholds
from exporter.signals import gpu, health, kv, palette, queues, traffic
from exporter.signals.declare import Metric
from exporter.signals.states import State

s = PICKED
recent = s.over("$__range")
NOT_WATCHED = "No worker is being watched"
NOT_VISIBLE = "The workers' processes are not visible"
NO_PROFILE = "No GPU is being read, or it lacks GPM"


def build(t: Thresholds) -> Dashboard:
    return board(
        "gpus",
        "GPUs and workers",
        "Each worker's state and start-up, each GPU's work and health, and the exporter's own.",
        "Workers",
        *_workers(t),
        "GPUs",
        row(10, _cards(t)),
        *_work(),
        "GPU health",
        *_health(t),
        "Exporter",
        *_exporter(),
    )


def _each(title: str, about: str, expr: str, unit: str, empty: str = NO_GPU) -> Panel:
    queries = {EACH_GPU: per_gpu(s, expr)}
    return graph(title, about, queries, unit=unit, named=colours.ROLES, empty=empty)


def _workers(t: Thresholds) -> tuple[Row, Row]:
    def column(expr: str) -> str:
        return with_role(s, expr)

    starting = f"and on ({WORKER}) {fleet.in_state(s, State.STARTING, State.HUNG)}"
    restarts = f"round({recent.during('increase', health.RESTARTS)})"
    return row(
        10,
        table(
            "Workers now",
            "Restarts are those in the time range. `sglang-exporter status` on the worker's host "
            "gives the evidence for a bad state.",
            {"host": "Host", "worker": "Worker", "role": "Role"},
            {
                "State": Column(fleet.states(s), words=colours.STATES),
                "Running": Column(column(s.now(queues.RUNNING))),
                "Queued": Column(column(total(s.now(queues.QUEUED), WORKER))),
                "KV pool": Column(
                    column(s.now(kv.USAGE)), "percentunit", steps=[(t.kv_usage_ratio, palette.WARN)]
                ),
                "Up for": Column(column(f"time() - {s.now(health.START_TIME)}"), "s"),
                "Start took": Column(column(s.now(health.STARTUP_DURATION)), "s"),
                "Restarts": Column(column(restarts), steps=[(1, palette.WARN)]),
            },
            empty=NOT_WATCHED,
            span=7,
        ),
        timeline(
            "State over time",
            "Starting, then down, over and over, is a crash loop. A gap means that the worker was "
            "not watched.",
            {"{{host}}:{{port}}": with_port(of_model(s, fleet.state_code(s)))},
            unit="none",
            words=colours.STATES,
            empty=NOT_WATCHED,
            span=5,
        ),
    ), row(
        7,
        graph(
            "Starting or hung: time without progress",
            "Since it last read, grew or compiled anything, or moved a token. A slow start "
            "keeps returning to 0; a steady climb is a hang.",
            each_worker(with_role(s, f"{s.now(health.PROGRESS_AGE)} {starting}")),
            unit="s",
            named=colours.ROLES,
            empty="No start was seen in this time range",
        ),
        graph(
            "Start-up: bytes read",
            "From files or storage. While weights load this is the disk's speed, and a low "
            "figure explains a slow start.",
            each_worker(with_role(s, s.rate(health.READ_BYTES))),
            unit="Bps",
            named=colours.ROLES,
            empty=NOT_VISIBLE,
        ),
        graph(
            "Scheduler loop silence",
            "Time since the loop last turned. It should stay within one batch; at 60 s, by "
            "default, the worker is hung.",
            each_worker(with_role(s, s.now(health.LOOP_SILENCE))),
            unit="s",
            named=colours.ROLES,
            empty="No heartbeat: see Missing signals",
        ),
        graph(
            "Scheduler CPU, least busy rank",
            "Of one core. A healthy scheduler spins at 100% even when idle, unless it has "
            "--sleep-on-idle. Less under load means a rank that is blocked, stopped or starved.",
            each_worker(with_role(s, total(s.rate(health.SCHEDULER_CPU), WORKER, "min"))),
            unit="percentunit",
            named=colours.ROLES,
            empty=NOT_VISIBLE,
        ),
    )


def _cards(t: Thresholds) -> Panel:
    def now(metric: Metric) -> str:
        return per_gpu(s, s.now(metric))

    def errors(metric: Metric, **where: str) -> str:
        return per_gpu(s, f"round({recent.during('increase', metric, **where)})")

    xid = f"topk by ({CARD}) (1, {s.now(gpu.XID_TIME)})"
    shown = findings.gpu_faults(s)
    shown["Needs reset", palette.WARN] = f"{s.now(gpu.REMAP_PENDING)} == 1"
    shown["Up", palette.GOOD] = s.now(gpu.UP)
    ranked = (f"group by ({CARD}) ({seen}) * {n}" for n, seen in enumerate(shown.values()))
    state, words = first(*ranked, on=CARD), list(shown)
    lanes = f"{s.now(gpu.PCIE_WIDTH)} / {s.now(gpu.PCIE_MAX_WIDTH)}"
    return table(
        "GPUs now",
        "Errors are those in the time range. Fewer PCIe lanes than the slot has means a badly "
        "seated card or riser. An idle GPU lowers its PCIe generation to save power.",
        {"host": "Host", "gpu": "GPU", "role": "Role"},
        {
            "State": Column(per_gpu(s, state), words=dict(enumerate(words))),
            "Busy": Column(now(gpu.UTILIZATION), "percentunit"),
            "Memory": Column(now(gpu.MEMORY_USED), "bytes", 1),
            "Power": Column(now(gpu.POWER), "watt"),
            "Heat": Column(
                now(gpu.TEMPERATURE), "celsius", steps=[(t.gpu_temperature_celsius, palette.WARN)]
            ),
            "PCIe gen": Column(now(gpu.PCIE_GENERATION)),
            "Lanes in use": Column(
                per_gpu(s, lanes), "percentunit", steps=[(0.01, palette.WARN), (1, palette.TEXT)]
            ),
            "ECC corrected": Column(errors(gpu.ECC_ERRORS, type="corrected")),
            "ECC fatal": Column(
                errors(gpu.ECC_ERRORS, type="uncorrected"), steps=[(1, palette.BAD)]
            ),
            "Since last Xid": Column(per_gpu(s, f"time() - {xid}"), "s", steps=[(0, palette.WARN)]),
        },
        empty=NO_GPU,
    )


def _per_joule(tokens: str, role: str) -> str:
    """Both sides count only the workers of this role whose GPUs are known."""
    ties = of_model(s, s.now(gpu.WORKER_INFO, role=role))
    joules = total(f"{s.rate(gpu.ENERGY)} and on ({CARD}) ({ties})")
    return ratio(total(f"{tokens} and on ({WORKER}) ({ties})"), joules)


def _work() -> tuple[Row, Row]:
    def by_role(metric: Metric) -> str:
        return total(per_gpu(s, s.now(metric)), "role", "avg")

    generated = s.rate(traffic.GENERATED_TOKENS)
    computed = s.rate(traffic.PREFILL_TOKENS, source="computed")
    return row(
        8,
        _each(
            "Busy",
            "The share of time in which any kernel ran. A deadlocked GPU reads 100% too: check it "
            "against power.",
            s.now(gpu.UTILIZATION),
            "percentunit",
        ),
        _each(
            "Power",
            "The plainest sign of real work. One GPU apart from the rest of its worker is "
            "throttled, or waits for the others.",
            s.now(gpu.POWER),
            "watt",
        ),
        _each(
            "Memory in use",
            "SGLang takes its pools at start, so high and flat is normal. A climb towards 100% "
            "ends in an out-of-memory crash.",
            f"{s.now(gpu.MEMORY_USED)} / {s.now(gpu.MEMORY_TOTAL)}",
            "percentunit",
        ),
    ), row(
        8,
        *(
            graph(
                f"{what}, by role",
                about,
                {"{{role}}": by_role(metric)},
                unit="percentunit",
                top=1,
                named=colours.ROLES,
                empty=NO_PROFILE,
            )
            for what, metric, about in (
                ("SMs at work", gpu.SM_ACTIVITY, "Low on busy GPUs: kernels are small, or wait."),
                ("Tensor cores", gpu.TENSOR_ACTIVITY, "Low on busy prefill: batches are small."),
                ("Memory bandwidth", gpu.BANDWIDTH_ACTIVITY, "Near 100%, it limits decode."),
            )
        ),
        graph(
            "Tokens per joule",
            "A role's tokens over the energy of its GPUs, idle time included. It falls with small "
            "batches. A GPU that two roles share is charged to both.",
            {
                "prefill, computed": _per_joule(computed, "prefill"),
                "decode, generated": _per_joule(generated, "decode"),
                "unified, generated": _per_joule(generated, "unified"),
            },
            unit="none",
            named=colours.ROLES,
            empty="No GPU is tied to a worker",
        ),
    )


def _health(t: Thresholds) -> tuple[Row, Row]:
    def by_role(expr: str) -> dict[str, str]:
        each = per_gpu(s, expr, "direction")
        return {"{{role}} {{direction}}": total(each, "role, direction")}

    ways = {
        **colours.ROLES,
        "prefill receive": palette.PALE_PREFILL,
        "decode receive": palette.PALE_DECODE,
    }
    throttled = per_gpu(s, s.rate(gpu.THROTTLED_TIME), "reason")
    return row(
        8,
        graph(
            "Temperature",
            "Core temperature. One GPU far above its neighbours has poor airflow; near the dashed "
            "line, clocks fall.",
            {EACH_GPU: per_gpu(s, s.now(gpu.TEMPERATURE))},
            unit="celsius",
            named=colours.ROLES,
            steps=[(t.gpu_temperature_celsius, palette.WARN)],
            empty=NO_GPU,
        ),
        _each(
            "SM clock",
            "The slowest GPU sets the pace of its whole worker. An idle GPU slows to save power.",
            s.now(gpu.CLOCK, clock="sm"),
            "hertz",
        ),
        graph(
            "Time throttled, worst GPU",
            "The share of time with clocks held down. By power is normal under full load; by "
            "heat is a cooling fault.",
            {"{{reason}}": highest(throttled, "reason")},
            unit="percentunit",
            named={"power": palette.MUTED, "thermal": palette.WARN},
            empty=NO_GPU,
        ),
    ), row(
        8,
        graph(
            "PCIe traffic, by role",
            "All of a role's GPUs added. Without NVLink, tensor parallelism and KV transfer share "
            "this bus. Busy GPUs on a quiet bus suggest a deadlock.",
            by_role(s.during("avg_over_time", gpu.PCIE_TRAFFIC)),
            unit="Bps",
            named=ways,
            empty=NO_GPU,
        ),
        graph(
            "NVLink traffic, by role",
            "All of a role's GPUs added. None under tensor parallelism means that NCCL fell back "
            "to PCIe.",
            by_role(s.rate(gpu.NVLINK_TRAFFIC)),
            unit="Bps",
            named=ways,
            empty="No GPU with NVLink",
        ),
        _each(
            "PCIe replays a second",
            "Packets sent again. A steady rate means a bad slot, riser or cable.",
            f"{s.rate(gpu.PCIE_REPLAYS)} > 0",
            "short",
            "None, or no GPU is being read",
        ),
        table(
            "Xid errors",
            "Since the exporter started. The runbook says what the common codes call for.",
            {"host": "Host", "gpu": "GPU", "code": "Xid"},
            {"Count": Column(per_gpu(s, s.now(gpu.XIDS), "code"))},
            empty="None seen, or no GPU is being read",
        ),
    )


def _exporter() -> tuple[Row, Row]:
    no_exporter = "No exporter is being read"
    missing = total(of_model(s, s.now(health.MISSING, reason="!not_in_use")), "signal, reason")
    problems = f"({of_model(s, s.now(health.PROBLEM))}) or {s.now(gpu.NVML_PROBLEM)}"
    return row(
        7,
        graph(
            "Poll duration",
            "How long a worker takes to give its metrics. Seconds mean that its HTTP loop, which "
            "also streams tokens, is overloaded.",
            each_worker(with_role(s, s.now(health.POLL_DURATION))),
            unit="s",
            named=colours.ROLES,
            empty=NOT_WATCHED,
        ),
        graph(
            "Failed polls a second",
            "By reason. Refused is normal while a worker starts; timeouts leave gaps in gauges.",
            {"{{reason}}": total(of_model(s, s.rate(health.POLL_ERRORS)), "reason")},
            unit="short",
            named={"refused": palette.MUTED, "timeout": palette.WARN},
            empty="No poll has failed, or no exporter is being read",
        ),
        graph(
            "Exporter CPU",
            "Of one core. Near 100%, polls fall behind: lengthen --poll.interval.",
            {"{{host}}": highest(s.rate(health.OWN_CPU), "host")},
            unit="percentunit",
            colour=palette.MUTED,
            empty=no_exporter,
        ),
        graph(
            "Host CPU pressure",
            "The share of time in which some process had to wait for a CPU. A starved host slows "
            "SGLang's schedulers and tokenizer, and leaves gaps in the exporter's data.",
            {"{{host}}": highest(s.rate(health.CPU_PRESSURE), "host")},
            unit="percentunit",
            colour=palette.MUTED,
            empty="The kernel keeps no such figure, or no exporter is being read",
        ),
        graph(
            "Exporter memory",
            "It should level off once every worker has been read. A steady climb is a leak.",
            {"{{host}}": highest(s.now(health.OWN_MEMORY), "host")},
            unit="bytes",
            colour=palette.MUTED,
            empty=no_exporter,
        ),
    ), row(
        7,
        table(
            "Missing signals",
            "Why a panel is empty: what workers should give and do not. Version: this SGLang lacks "
            "it. Unauthorized: give the API key. Without `heartbeat`, a hang cannot be seen.",
            {"signal": "Signal", "reason": "Reason"},
            {"Workers": Column(missing)},
            empty="Nothing is missing, or no worker is being read",
        ),
        table(
            "What cannot be read",
            "Workers, and hosts' NVIDIA drivers, that give no figures now, with the reason.",
            {"host": "Host", "worker": "Worker", "reason": "Reason"},
            {
                "State": Column(
                    highest(problems, "host, worker, reason"), words={1: ("Unread", palette.WARN)}
                )
            },
            empty="Everything is read, or no exporter is",
        ),
    )
