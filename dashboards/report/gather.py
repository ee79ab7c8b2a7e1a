"""Everything that a report says, as data. This is also its JSON form."""

import asyncio
import json
import re
from dataclasses import dataclass

from dashboards.queries import Scope
from dashboards.report.figures import Figures, Reader
from dashboards.report.inventory import Inventory, inventory
from dashboards.report.period import Period
from dashboards.report.prometheus import Prometheus
from dashboards.report.timeline import Incident, coverage, incidents
from dashboards.thresholds import Thresholds


@dataclass(frozen=True)
class Account:
    period: Period
    covered_seconds: float
    running: Inventory
    figures: Figures
    incidents: list[Incident]


def scope_of(**names: str | None) -> Scope:
    """Each name stays text: it is escaped as a pattern, and that as a PromQL string."""
    return Scope(
        "1m",
        {
            label: json.dumps(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", name), ensure_ascii=False)[
                1:-1
            ]
            for label, name in names.items()
            if name
        },
    )


async def gather(
    source: Prometheus, s: Scope, period: Period, objectives: Thresholds
) -> Account | None:
    """None if no worker was watched in the period."""
    (covered, gaps), running = await asyncio.gather(
        coverage(source, s, period), inventory(source, s, period)
    )
    if not covered or not running.workers:
        return None
    figures, events = await asyncio.gather(
        Reader(source, s, period, covered, gaps).figures(objectives),
        incidents(source, s, period, gaps),
    )
    return Account(period, covered, running, figures, events)
