"""Turns an answer of /api/history into an HTML report, for the button on the exporter's page."""

import sys
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from dashboards.report.document import written
from dashboards.report.sources import from_history
from exporter.config import thresholds
from exporter.history.answer import History


def main(zone: str = "", file: str = "") -> None:
    objectives = thresholds.load(Path(file) if file else None)
    found = from_history(msgspec.json.decode(sys.stdin.buffer.read(), type=History), objectives)
    if found is None:
        sys.exit("No worker was watched in this range, so there is nothing to report.")
    shown = ZoneInfo(zone) if zone in available_timezones() else None
    sys.stdout.buffer.write(written(found, None, objectives, shown, "html", "")[0].encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
