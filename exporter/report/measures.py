"""One row for each figure by which runs are compared, and how large a difference is only noise."""

from collections.abc import Callable
from enum import Enum, auto
from math import hypot, log
from typing import NamedTuple

from exporter.report.account import Account
from exporter.report.figures import Figures
from exporter.report.units import STYLES, Style
from exporter.signals.charts import Unit

# Two runs of one benchmark on one machine differ by a few percent, however long they are.
NOISE = 0.05
_number, _seconds = STYLES[Unit.NUMBER], STYLES[Unit.SECONDS]


class Aim(Enum):
    THROUGHPUT = auto()  # more is better. For the others, less is
    FIRST_TOKEN = auto()
    LATER_TOKENS = auto()
    WHOLE = auto()
    ENERGY = auto()


class Measure(NamedTuple):
    key: str  # in JSON
    title: str
    style: Style
    value: Callable[[Figures], float | None]
    aim: Aim | None = None  # without one, no run is called best at it
    spread: str = ""  # of which it is the median

    def gain(self, one: Account, other: Account) -> float:
        """By how much the first is better, as a logarithm."""
        growth = log((self.value(one.figures) or 1e-9) / (self.value(other.figures) or 1e-9))
        return growth if self.aim is Aim.THROUGHPUT else -growth

    def noise(self, one: Account, other: Account) -> float:
        times = [e.command.traffic for e in (one, other) if e.command and e.command.traffic]
        # Another draw of requests is another load, which moves the latencies too.
        is_same = _same_requests(one.figures, other.figures)
        doubts = [] if is_same else [each.scatter for each in times]
        if self.spread:
            spreads = (each.figures.spread(self.spread) for each in (one, other))
            doubts += [each.p50_doubt for each in spreads if each]
        else:
            doubts += [each.doubt for each in times]
        return max(hypot(*doubts), NOISE)

    def differs(self, one: Account, other: Account) -> bool:
        return abs(self.gain(one, other)) > log(1 + self.noise(one, other))


def _same_requests(one: Figures, other: Figures) -> bool:
    """As a benchmark with a fixed seed sends them."""
    totals = ((one.total(name), other.total(name)) for name in ("requests", "generated"))
    return all(abs(a - b) <= 0.01 * a + 1 for a, b in totals)


def _per_gpu(f: Figures) -> float | None:
    return f.total("generated") / (3600 * f.gpu_hours) if f.gpu_hours else None


def _percentiles(name: str, title: str, aim: Aim) -> tuple[Measure, Measure]:
    def of(percentile: str) -> Callable[[Figures], float | None]:
        return lambda f: getattr(f.spread(name), percentile, None)

    return (
        Measure(f"{name}_p50_seconds", f"{title}, p50", _seconds, of("p50"), aim, name),
        Measure(f"{name}_p99_seconds", f"{title}, p99", _seconds, of("p99")),
    )


THROUGHPUT = Measure(
    "output_tokens_per_second",
    "Output tokens/s",
    _number,
    lambda f: f.rate("generated"),
    Aim.THROUGHPUT,
)
PER_GPU = Measure(
    "output_tokens_per_gpu_second",
    "Output tokens/s for each GPU",
    _number,
    _per_gpu,
    Aim.THROUGHPUT,
)
MEASURES = (
    THROUGHPUT,
    PER_GPU,
    Measure("requests_per_second", "Requests/s", _number, lambda f: f.rate("requests")),
    *_percentiles("ttft", "TTFT", Aim.FIRST_TOKEN),
    *_percentiles("tpot", "TPOT", Aim.LATER_TOKENS),
    *_percentiles("e2e", "Whole request", Aim.WHOLE),
    Measure("cache_hit_ratio", "Cache hit rate", STYLES[Unit.RATIO], lambda f: f.cache_hit_ratio),
    Measure("prompt_length", "Mean prompt, tokens", _number, lambda f: f.numbers["prompt"]),
    Measure("output_length", "Mean output, tokens", _number, lambda f: f.numbers["output"]),
    Measure("concurrency", "Mean requests in flight", _number, lambda f: f.concurrency),
    Measure("decode_batch", "Mean decode batch", _number, lambda f: f.decode_batch),
    Measure("decode_step_seconds", "Mean decode step", _seconds, lambda f: f.decode_step),
    Measure(
        "joules_per_output_token",
        "Joules for each output token",
        _number,
        lambda f: 1 / f.tokens_per_joule if f.tokens_per_joule else None,
        Aim.ENERGY,
    ),
)
BY_KEY = {each.key: each for each in MEASURES}
