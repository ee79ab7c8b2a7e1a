"""Each setting, declared once for the command line and the file."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from exporter.config.address import parse_address

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|d|w)\s*"
_Line = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f-\x9f\ud800-\udfff]*\Z")]
_Filled = Annotated[str, Meta(min_length=1)]
_Link = Annotated[str, Meta(pattern=r"^https?://[\w.:\[\]-]+(/[\w.~%/-]*)?\Z")]
_Ranks = Annotated[int, Meta(ge=1, le=9999)]
_Switch = Literal["true", "yes", "on", "false", "no", "off"]


class ConfigError(Exception):
    """One line that names the setting and the fix."""


def checked(value: object, kind: Any, fix: str) -> Any:
    """msgspec's own message names no remedy, and may quote a secret."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise ValueError(fix) from None


def parse_duration(text: str) -> float:
    spelled = text.strip() + ("s" if re.fullmatch(r"[\d.]+", text.strip()) else "")
    valid = re.fullmatch(f"({_PART})+", spelled)
    seconds = sum(float(n) * _UNITS[unit] for n, unit in re.findall(_PART, spelled)) if valid else 0
    if seconds <= 0:
        raise ValueError(f"{text!r} is not a duration above zero: write 5s, 2m or 0.5")
    return seconds


def parse_long_duration(text: str) -> float:
    """For one where a bare number, taken as seconds, would surprise."""
    if re.fullmatch(r"[\d.]+", text.strip()):
        raise ValueError(f"{text!r} needs a unit: write {text.strip()}d for days, or h, m or s")
    return parse_duration(text)


def parse_listen(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]*)):(\d{1,5})", text.strip())
    if not match or int(match[3]) >= 2**16:
        raise ValueError(f"{text!r} is not an address: write 127.0.0.1:10930, or :10930 for all")
    return match[1] or match[2], int(match[3])


def parse_text(text: str) -> str:
    line = checked(text.strip(), _Line, "must be one line of plain text")
    return str(checked(line, _Filled, "is empty"))


def parse_link(text: str) -> str:
    fix = "must be an address without a login, such as https://gpu-1.example:10930"
    return str(checked(text.strip(), _Link, fix)).rstrip("/")


def parse_ranks(text: str) -> int:
    return int(checked(text.strip(), _Ranks, f"{text!r} is not a number of ranks: write 1, or 8"))


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(?i)([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?", text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size: write 512MiB, 2GB, or 0 to store nothing")
    power = " kmgt".index((match[2] or " ").lower())
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if 0 < size < 10**6:
        raise ValueError(f"{text!r} is under 1MB: write a unit, as in 512MiB")
    return size


def parse_switch(text: str) -> bool:
    return checked(text.lower(), _Switch, "must be true or false") in ("true", "yes", "on")


@dataclass(frozen=True)
class Setting:
    name: str
    parse: Callable[[str], Any]
    metavar: str = ""
    help: str = ""
    many: bool = False


def _duration(name: str, help: str) -> Setting:
    return Setting(name, parse_duration, "DURATION", help)


ACCESS = (
    Setting("api-key-file", parse_text, "FILE", "file that holds the API key of the targets given"),
    Setting("api-key-env", parse_text, "NAME", "environment variable that holds that key"),
    Setting("ca-file", parse_text, "FILE", "private CA to trust for https targets"),
)
TARGETS = (
    Setting("prefill", parse_address, "URL", "a prefill worker; repeatable", many=True),
    Setting("decode", parse_address, "URL", "a decode worker; repeatable", many=True),
    Setting("worker", parse_address, "URL", "a worker of any role; repeatable", many=True),
    Setting("router", parse_address, "URL", "a router's API: watch every worker that it lists"),
    Setting("router-metrics", parse_address, "URL", "its metrics (default: its host, port 29000)"),
    *ACCESS,
    Setting(
        "share-api-key", parse_switch, "BOOL", "also send the key to workers that the router lists"
    ),
)
MLA = Setting(
    "mla-decode-tp",
    parse_ranks,
    "RANKS",
    "for an MLA model whose decode workers are elsewhere: the ranks in each of their DP groups",
)
DEPLOYMENT = Setting("deployment", parse_text, "NAME", "the deployment label (default: default)")
INTERVAL = _duration("poll.interval", "time between polls (default: 5s)")
TIMING = (
    INTERVAL,
    _duration("state.hung-after", "scheduler loop silent for this long (default: 60s)"),
    _duration("state.stalled-after", "work waiting and no token for this long (default: 60s)"),
    _duration("state.startup-hung-after", "starting without progress for this long (default: 5m)"),
)
SERVING = (
    Setting("web.listen-address", parse_listen, "HOST:PORT", "default: 127.0.0.1:10930"),
    Setting("web.config.file", parse_text, "FILE", "TLS and logins, as for Prometheus's exporters"),
    _duration("window", "what the ready-made gauges cover (default: 1m)"),
    Setting("percentiles.refine", parse_switch, "BOOL", "false: as coarse as SGLang's buckets"),
    Setting("thresholds", parse_text, "FILE", "the latency objectives, as for the boards"),
)
STORAGE = (
    Setting(
        "storage.path",
        parse_text,
        "FOLDER",
        "for the history (default: $STATE_DIRECTORY, or ~/.local/state/sglang-exporter)",
    ),
    Setting("storage.retention", parse_long_duration, "DURATION", "of the history (default: 90d)"),
    Setting("storage.size", parse_size, "SIZE", "its limit; 0 stores nothing (default: 512MiB)"),
)
NOTIFYING = (
    Setting(
        "notify.url", parse_text, "URL", "an Apprise URL to tell of incidents; repeatable", True
    ),
    Setting(
        "notify.url-file", parse_text, "FILE", "a file of such URLs, one a line; repeatable", True
    ),
    Setting("web.external-url", parse_link, "URL", "this exporter's page, for links in messages"),
)
EVERY = (*TARGETS, MLA, DEPLOYMENT, *TIMING, *SERVING, *STORAGE, *NOTIFYING)
