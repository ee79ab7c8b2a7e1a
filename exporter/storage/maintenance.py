"""The time in which stops are planned. The command writes it, and each exporter under that folder
reads it at every poll."""

from pathlib import Path

from exporter.health.planned import Maintenance
from exporter.storage import files

NAME = "maintenance.json"


def read(base: Path) -> Maintenance | None:
    return files.read(base / NAME, Maintenance, ours=False)


def write(base: Path, now: float, seconds: float) -> None:
    """A stop that no poll has seen yet stays planned when maintenance is renewed or ended."""
    old = read(base)
    since = old.since if old and old.covers(now) else now
    # Root may write it for an exporter that runs as another user.
    files.write(base / NAME, files.encode(Maintenance(since, now + seconds)), mode=0o644)
