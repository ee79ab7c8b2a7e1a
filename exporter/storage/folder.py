"""The exporter's own folder. It is named after the listen address, and has one exporter in it."""

import fcntl
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from exporter.config.target import Config
from exporter.storage.database import NAME
from exporter.words import printable

log = logging.getLogger("sglang-exporter")


def folder_of(config: Config) -> Path:
    host, port = config.listen
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    default = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    base = config.storage_path or Path(default or f"{state_home}/sglang-exporter")
    return base / f"{host or 'all'}-{port}".replace(":", "_")


def claim(config: Config, is_ours: Callable[[Path], bool]) -> Path | None:
    """Held until the process ends. None, with one log line, if the folder cannot be used.

    An exporter whose address has changed takes over the folder that it had before.
    """
    folder = folder_of(config)
    try:
        if not folder.exists() and _taken_over(folder, is_ours):
            return folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        _lock(folder)
    except OSError as error:
        cause = "another exporter uses it" if isinstance(error, BlockingIOError) else error.strerror
        log.warning(
            "Nothing is kept through a restart, because %s cannot be used: %s (see --storage.path)",
            printable(str(folder)),
            cause,
        )
        return None
    return folder


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _taken_over(folder: Path, is_ours: Callable[[Path], bool]) -> bool:
    """Of those that no exporter uses, the newest with our port, or else with our workers."""
    others = [path.parent for path in folder.parent.glob(f"*/{NAME}")]
    others.sort(key=lambda other: -(other / NAME).stat().st_mtime)
    same_port = [o for o in others if o.name.rpartition("-")[2] == folder.name.rpartition("-")[2]]
    for other in (*same_port, *others):
        with suppress(OSError):
            descriptor = _lock(other)
            if other in same_port or is_ours(other):
                other.rename(folder)
                log.info("The listen address has changed, so %s is now %s", other, folder.name)
                return True
            os.close(descriptor)
    return False


def set_aside(path: Path, why: str) -> Path:
    """Keeps the latest such file, for whoever wants to look into it."""
    aside = path.with_name(f"{path.name}.damaged")
    log.warning("%s is set aside as %s, because %s", printable(str(path)), aside.name, why)
    return path.replace(aside)
