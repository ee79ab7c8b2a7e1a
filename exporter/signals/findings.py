"""One row for each kind of finding: something that holds for a while, and that a person may want
to know of. Events, incidents, messages, alerts, charts and the report are made from the rows.

A row's name is stored and exported, so it must keep its meaning.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from exporter.signals import palette
from exporter.signals.declare import Kind, Metric
from exporter.signals.outcomes import LossPlace, Outcome


class Severity(StrEnum):
    ROUTINE = "routine"
    INFO = "info"
    WARNING = "warning"  # it can wait for the morning
    CRITICAL = "critical"  # it is meant to wake someone

    @property
    def rank(self) -> int:
        return list(Severity).index(self)

    @property
    def colour(self) -> str:
        return (palette.MUTED, palette.MUTED, palette.WARN, palette.BAD)[self.rank]


class About(StrEnum):
    WORKER = "worker"
    ROUTER = "router"
    GPU = "gpu"
    HOST = "host"
    DEPLOYMENT = "deployment"
    MODEL = "model"


class Origin(Enum):
    OWN = auto()  # a check of its own, so it is listed and told of by itself
    STATE = auto()  # a worker's or a router's state
    GPU = auto()  # the readings of a GPU
    TOTALS = auto()  # it depends on several exporters or on a whole period, so it is not exported


@dataclass(frozen=True)
class AlertRow:
    name: str  # after "SGLang"
    wait: int | str  # the seconds for which it must hold, or the threshold that gives them
    summary: str  # {who} is its subject and {code} its code
    remedy: str = ""  # if that is not the finding's advice


@dataclass(frozen=True, kw_only=True)
class FindingRow:
    name: str
    about: About
    noun: str  # by which the report counts it
    severity: Severity  # of its event, and of its alert
    colour: str  # of its mark on charts
    incident_after: float | None  # seconds until it opens an incident; None if it never does
    title: str = ""  # of that incident, with {subject}, {deployment}, {host} and {detail}
    advice: str = ""
    alert: AlertRow | None = None
    origin: Origin = Origin.OWN
    family: str = ""  # its `kind` in JSON, if it shares that with other rows
    detail: str = ""  # said beside its noun, with {code} and {evidence}
    evidence: int = 0  # if above 0, evidence is saved; the highest goes first
    effect: int = 0  # if above 0, it is more likely an effect than a first cause
    declared_late: bool = False  # clients fail from its beginning, long before it can be told
    unlisted: bool = False  # no account lists it
    instant: bool = False  # it happens at one moment, however long it is shown
    band: bool = False  # it shades a chart's whole height
    gpu_fault: str = ""  # its label in sglx_gpu_fault_info
    tile: str = ""  # a few words, for a tile of the wall
    subject: str = ""  # if it is always the same
    loss: tuple[Outcome, LossPlace] | None = None  # what happens to requests while it holds

    @property
    def kind(self) -> str:
        return self.family or self.name

    @property
    def is_fault(self) -> bool:
        return self.severity.rank >= Severity.WARNING.rank


# Something that cannot be read, or that never ran, is an incident only after this many seconds.
DOUBT = 300.0
_ASK_STATUS = "Run `sglang-exporter status`, which says"
_START_WORKER = "Read the end of the worker's log, stop any leftover process, and start it again."
_START_ROUTER = "Read the end of the router's log, and start it again."
_NOT_SEEN = "it was not seen running before"
_MEMORY_ERRORS = AlertRow("GPUMemoryErrors", 0, "{who} has uncorrected memory errors.")
_RESET = "Stop its worker and the exporter, and reset the GPU. If a row is lost, replace the card."


def _gpu(
    name: str,
    label: str,
    tile: str,
    detail: str,
    severity: Severity,
    advice: str,
    alert: AlertRow,
    instant: bool = False,
) -> FindingRow:
    return FindingRow(
        name=name,
        about=About.GPU,
        origin=Origin.GPU,
        family="gpu",
        noun="GPU fault",
        severity=severity,
        colour=palette.TRANSFER,
        incident_after=0,
        title="{subject} had a fault ({detail})",
        advice=advice,
        alert=alert,
        detail=detail,
        evidence=2,
        instant=instant,
        gpu_fault=label,
        tile=tile,
    )


def _loss(outcome: Outcome, place: LossPlace, words: str, advice: str) -> FindingRow:
    """A real share of the requests is lost there, and no state explains it."""
    about = About.ROUTER if place is LossPlace.ROUTER else About.WORKER
    return FindingRow(
        name=f"{outcome}_in_{place}",
        about=about,
        family="loss",
        noun=f"spell of {outcome} requests",
        severity=Severity.WARNING,  # if none is served, `unavailable` is critical
        colour=outcome.row.colour,
        incident_after=0,
        title=f"requests {words} ({about} {{subject}})",
        advice=advice,
        detail=f"they {words}",
        evidence=1,
        effect=int(outcome is Outcome.REFUSED),
        tile=words,
        loss=(outcome, place),
    )


_ROWS = (  # the gravest first
    FindingRow(
        name="unavailable",
        about=About.DEPLOYMENT,
        origin=Origin.TOTALS,
        noun="time without service",
        severity=Severity.CRITICAL,
        colour=palette.BAD,
        band=True,
        incident_after=0,
        title="deployment {deployment} became unavailable",
        advice=f"{_ASK_STATUS} what the deployment lacks.",
        alert=AlertRow(
            "Unavailable",
            60,
            "Clients of {who} cannot be served.",
            "`sglang-exporter status` on the router's host gives the reason.",
        ),
        detail="{evidence}",
        effect=2,
    ),
    FindingRow(
        name="outage",
        about=About.WORKER,
        origin=Origin.STATE,
        noun="outage",
        severity=Severity.CRITICAL,
        colour="#3A0008",
        incident_after=0,
        title="worker {subject} went down",
        advice=_START_WORKER,
        alert=AlertRow(
            "WorkerDown",
            "down_seconds",
            "{who} is down.",
            "Read the end of its log and the kernel's, then start it again.",
        ),
        evidence=3,
    ),
    FindingRow(
        name="worker_not_seen",
        about=About.WORKER,
        origin=Origin.STATE,
        family="outage",
        noun="outage",
        severity=Severity.WARNING,
        colour="#3A0008",
        incident_after=DOUBT,
        title="worker {subject} did not come up",
        advice="Start it, or correct its address, or take it out of the exporter's configuration.",
        alert=AlertRow(
            "WorkerNotSeen", "start_seconds", "{who} is configured, but has not been seen alive."
        ),
        detail=_NOT_SEEN,
    ),
    FindingRow(
        name="router",
        about=About.ROUTER,
        origin=Origin.STATE,
        noun="dead router",
        severity=Severity.WARNING,  # if no other router serves, `unavailable` is critical
        colour=palette.DECODE,
        incident_after=0,
        title="router {subject} stopped answering",
        advice=_START_ROUTER,
        alert=AlertRow(
            "RouterDown",
            "down_seconds",
            "{who} does not answer.",
            "Read the end of its log, then start it again.",
        ),
    ),
    FindingRow(
        name="router_not_seen",
        about=About.ROUTER,
        origin=Origin.STATE,
        family="router",
        noun="dead router",
        severity=Severity.WARNING,
        colour=palette.DECODE,
        incident_after=DOUBT,
        title="router {subject} did not come up",
        advice=_START_ROUTER,
        detail=_NOT_SEEN,
    ),
    FindingRow(
        name="hang",
        about=About.WORKER,
        origin=Origin.STATE,
        noun="hang",
        severity=Severity.CRITICAL,
        colour=palette.BAD,
        incident_after=0,
        title="worker {subject} hung",
        advice="Restart the worker with all its nodes, and attach the evidence to a bug report.",
        alert=AlertRow(
            "WorkerHung",
            60,
            "{who} is hung.",
            "Save the output of `sglang-exporter stacks` on that host, then restart the worker.",
        ),
        evidence=4,
        declared_late=True,
    ),
    FindingRow(
        name="stall",
        about=About.WORKER,
        origin=Origin.STATE,
        noun="stall",
        severity=Severity.CRITICAL,
        colour=palette.WARN,
        incident_after=0,
        title="worker {subject} stalled",
        advice="Check that both roles are up and can reach each other. If so, restart both.",
        alert=AlertRow(
            "WorkerStalled",
            60,
            "{who} has work waiting and moves no token.",
            "`sglang-exporter status` says what its requests wait for. Check the other role first.",
        ),
        evidence=1,
        effect=1,
        declared_late=True,
    ),
    _loss(
        Outcome.FAILED,
        LossPlace.KV_TRANSFER,
        "failed in KV transfer",
        "Read both roles' logs, and check the link between them. If it is sound, restart both.",
    ),
    _loss(
        Outcome.FAILED,
        LossPlace.FRONT_END,
        "failed in the front end",
        "Read the worker's log, which has the error behind each 500.",
    ),
    _loss(
        Outcome.FAILED,
        LossPlace.ROUTER,
        "failed at the router",
        "Read the router's log, and check that it can reach its workers.",
    ),
    _loss(
        Outcome.REFUSED,
        LossPlace.QUEUE,
        "were refused by a full queue",
        "Add workers, or raise --max-queued-requests if clients would rather wait.",
    ),
    _loss(
        Outcome.REFUSED,
        LossPlace.ROUTER,
        "were refused by the router's limit",
        "If the workers have room, raise the router's --max-concurrent-requests or --queue-size.",
    ),
    _gpu(
        "gpu_lost",
        label="lost",
        tile="GPU lost",
        detail="lost",
        severity=Severity.CRITICAL,
        advice="Take the host out of service, read the kernel log, and power it off and on.",
        alert=AlertRow("GPULost", 60, "{who} no longer answers."),
    ),
    _gpu(
        "gpu_memory_error",
        label="memory",
        tile="Memory error",
        detail="an uncorrected memory error",
        severity=Severity.CRITICAL,
        advice=_RESET,
        alert=_MEMORY_ERRORS,
        instant=True,
    ),
    _gpu(
        "gpu_remap_failed",
        label="memory",
        tile="Memory error",
        detail="a memory row could not be replaced",
        severity=Severity.CRITICAL,
        advice=_RESET,
        alert=_MEMORY_ERRORS,
    ),
    _gpu(
        "gpu_xid",
        label="xid",
        tile="Xid error",
        detail="Xid {code}",
        severity=Severity.CRITICAL,
        advice="Look the code up in the runbook: most need a GPU reset.",
        alert=AlertRow("GPUXid", 0, "{who} reported Xid {code}."),
        instant=True,
    ),
    _gpu(
        "gpu_application_xid",
        label="application_xid",
        tile="Xid error",
        detail="Xid {code}",
        severity=Severity.WARNING,
        advice="A kernel faulted. Read the worker's log.",
        alert=AlertRow("GPUApplicationXid", 0, "{who} reported Xid {code}."),
        instant=True,
    ),
    _gpu(
        "gpu_throttled",
        label="throttled",
        tile="Throttled",
        detail="slowed by heat or its power supply",
        severity=Severity.WARNING,
        advice="Check airflow, fans and power cables. It slows every GPU of its worker.",
        alert=AlertRow(
            "GPUThrottled",
            300,
            "{who} is slowed by heat or by its power supply {share} of the time.",
        ),
    ),
    FindingRow(
        name="gpu_driver",
        about=About.HOST,
        origin=Origin.GPU,
        family="gpu",
        subject="driver",
        noun="GPU fault",
        severity=Severity.WARNING,
        colour=palette.TRANSFER,
        incident_after=0,
        title="the NVIDIA driver had a fault ({detail})",
        advice=(
            "Run nvidia-smi there. Until it is mended, no other GPU alert can fire for this host."
        ),
        alert=AlertRow(
            "GPUDriverUnreadable", 300, "The NVIDIA driver on {who} cannot be read: {reason}."
        ),
        detail="{code}",
        evidence=2,
    ),
    FindingRow(
        name="slow_worker",
        about=About.WORKER,
        noun="slow worker",
        severity=Severity.WARNING,
        colour=palette.WARN,
        incident_after=60,
        title="worker {subject} was slow",
        advice="Look for throttled GPUs, bad links and other programs on its host.",
        alert=AlertRow(
            "WorkerSlow",
            600,
            "{who} is slower than its load explains.",
            "`sglang-exporter why` on its host gives the evidence.",
        ),
        evidence=1,
    ),
    FindingRow(
        name="too_slow",
        about=About.MODEL,
        noun="slowdown beyond the objectives",
        severity=Severity.WARNING,  # the objectives have alerts of their own
        colour=palette.WARN,
        incident_after=0,
        title="model {subject} slowed beyond its objectives",
        advice="`sglang-exporter why` gives the causes.",
    ),
    FindingRow(
        name="slower_launch",
        about=About.MODEL,
        noun="slower launch",
        severity=Severity.WARNING,
        colour=palette.WARN,
        incident_after=0,
        title="model {subject} is slower since its last launch",
        advice="Go back to the earlier release or settings, unless the change is worth this.",
        alert=AlertRow(
            "LaunchSlower",
            60,
            "{who} is slower at the same load than before its last launch.",
            "`sglang-exporter why` on its host gives the figure, and what was changed.",
        ),
        instant=True,
    ),
    FindingRow(
        name="transfer",
        about=About.WORKER,
        origin=Origin.TOTALS,
        noun="KV transfer fault",
        severity=Severity.WARNING,  # its alert weighs the failures against the requests
        colour=palette.UNIFIED,
        incident_after=None,
    ),
    FindingRow(
        name="unreadable",
        about=About.WORKER,
        origin=Origin.STATE,
        noun="unreadable worker",
        severity=Severity.WARNING,
        colour=palette.UNKNOWN,
        incident_after=DOUBT,
        title="worker {subject} could not be read",
        advice=f"{_ASK_STATUS} why the worker cannot be read.",
        alert=AlertRow(
            "WorkerUnreadable",
            300,
            "{who} gives no metrics.",
            "`sglang-exporter status` gives the reason. Its traffic is missing from every figure.",
        ),
    ),
    FindingRow(
        name="slowdown",
        about=About.MODEL,
        noun="slowdown",
        severity=Severity.INFO,
        colour=palette.WAIT,
        incident_after=None,
    ),
    FindingRow(
        name="pause",
        about=About.WORKER,
        origin=Origin.STATE,
        noun="pause",
        severity=Severity.INFO,
        colour=palette.PAUSED,
        band=True,
        incident_after=None,
    ),
    FindingRow(
        name="service_paused",
        about=About.DEPLOYMENT,
        origin=Origin.TOTALS,
        family="unavailable",
        noun="pause of the service",
        severity=Severity.INFO,
        colour=palette.PAUSED,
        incident_after=None,
        detail="{evidence}",
        unlisted=True,
    ),
    FindingRow(
        name="planned_unavailable",
        about=About.DEPLOYMENT,
        origin=Origin.TOTALS,
        family="unavailable",
        noun="planned time without service",
        severity=Severity.INFO,
        colour=palette.PAUSED,
        band=True,
        incident_after=None,
    ),
    FindingRow(
        name="planned_restart",
        about=About.WORKER,
        noun="planned restart",
        severity=Severity.INFO,
        colour=palette.PAUSED,
        band=True,
        incident_after=None,
        detail="{evidence}",
    ),
    FindingRow(
        name="planned_router_restart",
        about=About.ROUTER,
        family="planned_restart",
        noun="planned restart of a router",
        severity=Severity.INFO,
        colour=palette.PAUSED,
        incident_after=None,
        detail="{evidence}",
    ),
    FindingRow(
        name="maintenance",
        about=About.HOST,
        noun="maintenance",
        severity=Severity.INFO,
        colour=palette.PAUSED,
        incident_after=None,
    ),
    FindingRow(
        name="start",
        about=About.WORKER,
        origin=Origin.STATE,
        noun="start",
        severity=Severity.INFO,
        colour=palette.WAIT,
        incident_after=None,
        advice="The worker is starting again, so wait. The log of its last run says why it ended.",
    ),
    FindingRow(
        name="opening",
        about=About.DEPLOYMENT,
        origin=Origin.TOTALS,
        noun="wait for the first start",
        severity=Severity.INFO,
        colour=palette.WAIT,
        band=True,
        incident_after=None,
    ),
    FindingRow(
        name="gap",
        about=About.HOST,
        origin=Origin.TOTALS,
        noun="gap in the data",
        severity=Severity.INFO,
        colour=palette.MUTED,
        band=True,
        incident_after=None,
    ),
)
FINDINGS = {row.name: row for row in _ROWS}
LOSS_FINDINGS = {row.loss: row for row in _ROWS if row.loss}

FINDING = Metric(
    "sglx_finding_start_time_seconds",
    Kind.GAUGE,
    "When a finding that holds now began, as Unix time. It has the labels of its subject only.",
    ("deployment", "host", "worker", "router", "gpu", "uuid", "model"),
    ("finding", "code"),
    note="The findings are "
    + ", ".join(f"`{row.name}`" for row in _ROWS if row.origin is not Origin.TOTALS)
    + ". `code` is an Xid's number, or why the driver cannot be read.",
)


def gpu_name(index: int | str) -> str:
    """The subject of a GPU's findings and events."""
    return f"GPU {index}"
