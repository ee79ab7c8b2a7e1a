"""Joins the end of the recording to its start, so that a new loop is more of the same run."""

import json
import re
from collections.abc import Iterator
from typing import Any

from exporter.demo.recording import Moment

_COUNTER = re.compile(r"(?m)^(\S+?(?:_total|_sum|_count|_bucket)(?:\{.*\})?) (\S+)$")
_WITH_PID = re.compile(r'(?m)^.*pid=".*\n')
_LOADS = re.compile(r"total_\w+|decode_moments")
Offsets = dict[str, float]


def _counts(frame: Moment, port: int) -> Offsets:
    answers = frame.answers.get(port, {})
    counts = {name: float(v) for name, v in _COUNTER.findall(answers.get("/metrics", (0, ""))[1])}
    status, body = answers.get("/v1/loads", (0, ""))
    entries = json.loads(body)["loads"] if status == 200 else []
    return counts | {key: holder[at] for key, holder, at in _figures(entries)}


def _figures(entries: list[dict[str, Any]]) -> Iterator[tuple[str, Any, str | int]]:
    """Where each counter is in an answer of /v1/loads."""
    for entry in entries:
        for name, value in entry.items():
            if isinstance(value, list) and _LOADS.fullmatch(name):
                yield from ((f"{name}{n}", value, n) for n in range(len(value)))
            elif value is not None and _LOADS.fullmatch(name):
                yield name, entry, name


class Seam:
    """Each server's counters go on from where the last loop left them, until it really restarts."""

    def __init__(self) -> None:
        self._offsets: dict[int, Offsets] = {}

    def join(self, last: Moment, first: Moment) -> None:
        for port in first.answers:
            old, start = self._offsets.get(port, {}), _counts(first, port)
            ends = _counts(last, port).items()
            self._offsets[port] = {k: old.get(k, 0) + end - start.get(k, 0) for k, end in ends}
            self._offsets[port] |= {k: -start[k] for k in start.keys() - self._offsets[port].keys()}

    def ended(self, port: int) -> None:
        self._offsets.pop(port, None)

    def shifted(self, port: int, path: str, body: str) -> str:
        offsets = self._offsets.get(port, {})
        if path == "/metrics":
            body = _WITH_PID.sub("", body)
        if not offsets or not body:
            return body
        if path == "/v1/loads":
            answer = json.loads(body)
            for key, holder, at in _figures(answer["loads"]):
                holder[at] += offsets.get(key, 0)
            return json.dumps(answer)
        return _COUNTER.sub(lambda m: f"{m[1]} {float(m[2]) + offsets.get(m[1], 0)}", body)
