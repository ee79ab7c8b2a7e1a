"""Small JSON files with a format version. They are written whole."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from exporter.storage.folder import set_aside

FORMAT = 1  # of each such file. A new field needs a default, and any other change a migration
T = TypeVar("T")


class _Envelope(msgspec.Struct):
    format: int
    content: msgspec.Raw


def encode(content: object) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "content": content})


def read(path: Path, shape: type[T], ours: bool = True) -> T | None:
    """A file that cannot be used is set aside, unless it is another program's."""
    with suppress(OSError):
        try:
            file = msgspec.json.decode(path.read_bytes(), type=_Envelope)
            if file.format == FORMAT:
                return msgspec.json.decode(file.content, type=shape)
            why = f"it has format {file.format}, and this release reads format {FORMAT}"
        except ValueError:
            why = "it is damaged"
        if ours:
            set_aside(path, why)
    return None


def write(path: Path, data: bytes, mode: int = 0o600) -> None:
    """A reader sees the old file or the new one."""
    new = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        new.unlink(missing_ok=True)
        with open(new, "xb", opener=partial(os.open, mode=0o600)) as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
