"""The file is xz-compressed lines of JSON: a `Header`, and then a `RecordedAnswer` on each."""

import lzma
from pathlib import Path
from typing import IO, Any

import msgspec

FORMAT = 1
# Each page repeats the one before, which a long memory finds even at the fastest setting.
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 2**24}]


class Header(msgspec.Struct):
    format: int
    versions: dict[str, str] = {}
    # Only whoever sent the load can fill these in: when each phase began, and what clients saw.
    phases: dict[str, float] = {}
    requests: list[dict[str, Any]] = []


class RecordedAnswer(msgspec.Struct):
    t: float  # seconds from the start to the call
    target: str  # a router's name begins with "router"
    path: str
    status: int | None  # None: no answer, for the reason in `error`
    body: str = ""
    error: str | None = None


def create(path: Path) -> IO[bytes]:
    return lzma.open(path, "xb", filters=_FILTERS)


def line(record: Header | RecordedAnswer) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def read(path: Path) -> tuple[Header, list[RecordedAnswer]]:
    with lzma.open(path) as file:
        header = msgspec.json.decode(file.readline(), type=Header)
        if header.format != FORMAT:
            raise ValueError(f"{path} has format {header.format}, and we read format {FORMAT}")
        answers = [msgspec.json.decode(text, type=RecordedAnswer) for text in file]
    return header, sorted(answers, key=lambda answer: answer.t)
