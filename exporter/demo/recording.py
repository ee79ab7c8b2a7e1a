"""The format of the recording: what each endpoint answered, and what the processes looked like."""

import lzma
from pathlib import Path

import msgspec

from exporter.model import Host

PATH = Path(__file__).with_name("recording.json.xz")
ROUTER, ROUTER_METRICS = 30000, 29000


class Moment(msgspec.Struct):
    """One moment. A port that is left out was closed."""

    at: float  # seconds into the recording
    answers: dict[int, dict[str, tuple[int, str]]]  # by port and path: status and body
    host: Host  # with each server's start relative to the recording's


def load() -> list[Moment]:
    return msgspec.json.decode(lzma.decompress(PATH.read_bytes()), type=list[Moment])


def save(frames: list[Moment]) -> None:
    PATH.write_bytes(lzma.compress(msgspec.json.encode(frames), preset=9 | lzma.PRESET_EXTREME))
