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
from dashboards.report.timeline import Incident, coverage, incidents, watched
from dashboards.thresholds import Thresholds

_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")


@dataclass(frozen=True)
class Account:
    period: Period
    watched: Period  # without the gaps at its ends
    covered_seconds: float
    running: Inventory
    figures: Figures
    incidents: list[Incident]


def scope_of(**names: str | None) -> Scope:
    """Each name stays text: it is escaped as a pattern, and that as a PromQL string."""
    patterns = {label: _SPECIAL.sub(r"\\\g<0>", name) for label, name in names.items() if name}
    return Scope("1m", {k: json.dumps(v, ensure_ascii=False)[1:-1] for k, v in patterns.items()})


async def gather(
    source: Prometheus, s: Scope, period: Period, objectives: Thresholds
) -> Account | None:
    """None if no worker was watched in the period."""
    covered, gaps = await coverage(source, s, period)
    span = watched(period, gaps)
    running = await inventory(source, s, span) if covered else None
    if not running or not running.workers:
        return None
    figures, events = await asyncio.gather(
        Reader(source, s, span, covered, gaps).figures(objectives), incidents(source, s, span, gaps)
    )
    return Account(period, span, covered, running, figures, events)
