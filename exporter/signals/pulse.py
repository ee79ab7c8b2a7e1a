"""Signs of life on a worker's page: restarts, loop heartbeats, and tokens that are not probes."""

from collections.abc import Collection
from dataclasses import dataclass

from exporter.model import Distribution, Page, Role, Series
from exporter.signals.declare import Ranks, Read
from exporter.signals.ranks import group_of

HEARTBEATS = (
    "scheduler_iterations_total",
    "scheduler_idle_seconds_total",
    "scheduler_process_cpu_seconds_total",
)
# Counters that only a restart lowers. Others can step back: SGLang may observe -1 tokens.
STEADY = frozenset(
    {
        *HEARTBEATS,
        "http_requests_total",
        "num_requests_total",
        "prompt_tokens_total",
        "generation_tokens_total",
        "realtime_tokens_total",
    }
)
OWN_POLLS = Read("http_requests_total", Ranks.FRONT, {"endpoint": "/metrics/?"})
PROBES = Read("http_requests_total", Ranks.FRONT, {"endpoint": "/health(_generate)?"})
GENERATING = Read("http_requests_active", Ranks.FRONT, {"endpoint": "/generate"})
_OK, _UPDATES = {"status_code": "200"}, {"endpoint": r"/update_weights_from_\w+"}
# Calls that stop the loop on purpose, and those that end the wait.
CONTROLS = {
    "paused": Read("http_responses_total", Ranks.FRONT, {"endpoint": "/pause_generation", **_OK}),
    "continued": Read(
        "http_responses_total", Ranks.FRONT, {"endpoint": "/continue_generation", **_OK}
    ),
    "released": Read(
        "http_responses_total", Ranks.FRONT, {"endpoint": "/release_memory_occupation", **_OK}
    ),
    "resumed": Read(
        "http_responses_total", Ranks.FRONT, {"endpoint": "/resume_memory_occupation", **_OK}
    ),
    "updating": Read("http_requests_total", Ranks.FRONT, _UPDATES),
    "updated": Read("http_responses_total", Ranks.FRONT, _UPDATES),
}
WITH_PID = "num_retracted_reqs"
# Gauges that change with each batch: the only trace of a long request where no counter is live.
BATCH_TRACES = ("num_used_tokens", "loads.num_used_tokens")


@dataclass(frozen=True)
class Pulse:
    """What happened between two pages."""

    beats: dict[int, bool]  # for each DP group that has a heartbeat, whether it beat
    moved: bool
    sent: bool  # a KV transfer was completed
    finished: float  # requests since the worker started
    generating: bool  # a call to /generate is open, as the warm-up's is
    pauses: float = 0.0  # calls that paused it, less those that continued it
    updates: float = 0.0  # weight updates begun, less those ended
    never_paused: bool = False  # it counts its calls, and none was a pause
    releases: float = 0.0  # calls that gave its GPU memory up, less those that took it back


class PulseReader:
    """Holds the little of one page that is needed to read the next."""

    def __init__(self, known: Collection[Series]) -> None:
        def named(*families: str) -> list[Series]:
            return [series for series in known if series.name in families]

        self._beats = [(series, group_of(series)) for series in named(*HEARTBEATS)]
        self._tokens = named("realtime_tokens_total")
        self._probes = [s for s in named(PROBES.family) if PROBES.matches(s.labels)]
        self._open = [s for s in named(GENERATING.family) if GENERATING.matches(s.labels)]
        self._page_size = named("page_size")
        self._finished = named("num_requests_total")
        self._ended = self._finished or named("generation_tokens_total")
        self._outputs = named("inter_token_latency_seconds")
        self._transfers = named("kv_transfer_total_mb")
        self._traces = [] if self._tokens else named(*BATCH_TRACES)
        self._counts_calls = bool(named(OWN_POLLS.family))
        self._controls = {
            name: [series for series in named(read.family) if read.matches(series.labels)]
            for name, read in CONTROLS.items()
        }

    def probes(self, grown: Page) -> float:
        return _added(self._probes, grown)

    def read(
        self, page: Page, before: Page, grown: Page, role: Role | None, probes: float
    ) -> Pulse:
        beats: dict[int, bool] = {}
        for series, group in self._beats:
            beats[group] = beats.get(group, False) or series in grown
        # A probe computes one token, which old releases count as a whole page.
        page_size = max((_added([series], page) for series in self._page_size), default=1)
        allowed = max(probes, 1) * max(page_size, 1)
        # Probes stay out of these. A split worker also counts the requests that it gives up.
        real = self._transfers if role is Role.PREFILL else self._outputs
        # A short request looks like a probe but for being counted as ended. So is an abort.
        whole = role is Role.UNIFIED or (role is None and not self._finished)
        if whole and (not self._tokens or _added(self._tokens, grown)):
            real = real + self._ended
        moved = (
            _added(real, grown) > 0
            or any(
                _added([series], grown) > (max(probes, 1) if _decodes(series) else allowed)
                for series in self._tokens
            )
            or any(_added([s], page) not in (0, _added([s], before or page)) for s in self._traces)
        )
        sent = _added(self._transfers, grown) > 0
        finished = _added(self._finished, page) or min(_added(self._ended, page), 1.0)
        calls = {name: _added(series, grown) for name, series in self._controls.items()}
        if not before:  # nothing is known to have grown, so all its calls so far are weighed
            calls |= {name: _added(self._controls[name], page) for name in ("released", "resumed")}
        return Pulse(
            beats,
            moved,
            sent,
            finished,
            generating=_added(self._open, page) > 0,
            pauses=calls["paused"] - calls["continued"],
            updates=calls["updating"] - calls["updated"],
            never_paused=self._counts_calls and not self._controls["paused"],
            releases=calls["released"] - calls["resumed"],
        )


def _decodes(series: Series) -> bool:
    return series.labels.get("mode") == "decode"


def _added(wanted: list[Series], page: Page) -> float:
    values = (page.get(series, 0.0) for series in wanted)
    counts = (v.cumulative[-1] if isinstance(v, Distribution) else v for v in values)
    return sum(count for count in counts if count > 0)
