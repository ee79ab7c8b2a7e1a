"""The exporter's own folder. There is one for each listen address, and one exporter in each."""

import fcntl
import logging
import os
import tempfile
from pathlib import Path

from exporter.config.target import Config
from exporter.words import printable

log = logging.getLogger("sglang-exporter")


def folder_of(config: Config) -> Path:
    host, port = config.listen
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    default = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    base = config.storage_path or Path(default or f"{state_home}/sglang-exporter")
    return base / f"{host or 'all'}-{port}".replace(":", "_")


def claim(config: Config) -> Path | None:
    """Held until the process ends. None, with one log line, if the folder cannot be used."""
    folder = folder_of(config)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        cause = "another exporter uses it" if isinstance(error, BlockingIOError) else error.strerror
        log.warning(
            "Nothing is kept through a restart, because %s cannot be used: %s (see --storage.path)",
            printable(str(folder)),
            cause,
        )
        return None
    return folder


def set_aside(path: Path, why: str) -> None:
    """Keeps the latest such file, for whoever wants to look into it."""
    aside = path.with_name(f"{path.name}.damaged")
    log.warning("%s is set aside as %s, because %s", printable(str(path)), aside.name, why)
    path.replace(aside)
