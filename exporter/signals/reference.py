"""docs/metrics.md, from the declarations: `make generate`."""

from collections import defaultdict

from exporter.signals import gpu, router
from exporter.signals.catalog import SECTIONS, WORKER_SIGNALS
from exporter.signals.declare import EVERY_ROLE, Metric, Read, Release, Signal

INTRODUCTION = """\
# Metrics

Generated from `exporter/signals/` by `make generate`.

```promql
sum by (model) (rate(sglx_generated_tokens_total[1m]))
histogram_quantile(0.99, sum by (model, le) (rate(sglx_ttft_seconds_bucket[5m])))
```

- **A plain `sum()` is right.** Each token, request, byte and sample is exported once, by the role
  that owns it. Queues and failures stay by role, as one request can wait or fail on both.
- **Counters and histograms** start at 0 when the exporter first reads a worker, and never fall.
  They stay, unmoving, while it cannot be read, and then catch up: check `sglx_worker_up`.
- **Gauges** are absent when they are not known. `sglx_worker_signal_missing` says why.
- **Histogram bounds** are the same on every worker, and mostly finer than SGLang's defaults.
  The sum, the count and the counts at SGLang's default bounds are measured. Counts between those
  bounds are estimated, and can be fractions: see [Performance](performance.md#percentiles).
- `worker` is `address:port`, and is unique together with `host`.

Sources are SGLang's or the router's series, without `sglang:`, in order of preference and with the
first release known to have them. `loads.` is a field of `/v1/loads`. Features are detected from the
page, not from a version number.
"""


def _source(read: Read) -> str:
    names = " with ".join(f"`{term.family}`" for term in read.terms)
    return names if read.since is Release.V0_4_10 else f"{names} ({read.since.version})"


def _row(metric: Metric, signals: list[Signal]) -> str:
    labels = [*metric.labels]
    if values := sorted({signal.values for signal in signals if len(signal.values) == 1}):
        labels = [f"{metric.labels[0]}={', '.join(value for (value,) in values)}"]
    owners = frozenset().union(*(signal.owners for signal in signals))
    roles = (
        f" From {' and '.join(sorted(owners))} workers." if owners and owners != EVERY_ROLE else ""
    )
    sources = [_source(read) for signal in signals for read in signal.reads]
    sources += [
        f"`{field.args[0]}`" if field.call in (gpu.FIELD, gpu.GPM) else f"`nvmlDevice{field.call}`"
        for field in gpu.FIELDS
        if field.metric is metric
    ]
    cells = (
        f"`{metric.name}`<br>{metric.kind}" + "".join(f"<br>`{label}`" for label in labels),
        f"{metric.help}{roles} {metric.note}".strip(),
        "; ".join(dict.fromkeys(sources)),
    )
    return f"| {' | '.join(cells)} |"


def reference() -> str:
    signals: dict[Metric, list[Signal]] = defaultdict(list)
    for signal in (*WORKER_SIGNALS, *router.SIGNALS):
        signals[signal.metric].append(signal)
    lines = [INTRODUCTION]
    for title, metrics in SECTIONS.items():
        lines.append(f"## {title}\n")
        for scope in dict.fromkeys(metric.scope for metric in metrics):
            lines.append(f"Labelled {', '.join(f'`{label}`' for label in scope)}:\n")
            lines += ["| Metric | Meaning | Source |", "|---|---|---|"]
            lines += [_row(metric, signals[metric]) for metric in metrics if metric.scope == scope]
            lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
