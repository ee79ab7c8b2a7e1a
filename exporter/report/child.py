"""Writes the report that the exporter's page offers. It runs as a process of its own, so that the
exporter never loads Matplotlib."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from exporter.config import thresholds
from exporter.storage.answer import History
from exporter.words import printable

PATIENCE = 60.0


class NoReport(Exception):
    """It says why."""


async def html_report(
    histories: list[History], zone: str, thresholds_file: Path | None, folder: Path | None
) -> bytes:
    """The histories are those that `report_of` takes."""
    words = ("-P", "-m", __name__, printable(zone), thresholds_file or "")
    # In a container, the storage folder is the only one in which Matplotlib can list its fonts.
    env = os.environ | ({"MPLCONFIGDIR": str(folder / "fonts")} if folder else {})
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, *words, stdin=pipe, stdout=pipe, stderr=pipe, env=env
    )
    try:
        async with asyncio.timeout(PATIENCE):
            page, complaint = await child.communicate(msgspec.json.encode(histories))
    except TimeoutError:
        raise NoReport(f"The report took over {PATIENCE:g} s: choose a shorter range.") from None
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if child.returncode:
        raise NoReport(complaint.decode(errors="replace").strip().rpartition("\n")[2])
    return page


def _write(zone: str, file: str) -> None:
    from exporter.report.document import written  # only the child loads these
    from exporter.report.history import report_of

    objectives = thresholds.load(Path(file) if file else None)
    found = report_of(msgspec.json.decode(sys.stdin.buffer.read(), type=list[History]), objectives)
    if found is None:
        sys.exit("No worker was watched in this range, so there is nothing to report.")
    shown = ZoneInfo(zone) if zone in available_timezones() else None
    sys.stdout.buffer.write(written(found, None, objectives, shown, "html", "")[0].encode())


if __name__ == "__main__":
    _write(*sys.argv[1:])
