"""Reads the thresholds: those that come with the package, then the user's over them."""

from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from exporter.config.document import Document, spelled
from exporter.config.settings import Setting, checked
from exporter.signals import bounds
from exporter.signals.capacity import Objectives

DEFAULTS = Path(__file__).with_name("thresholds.yml")
TPOT_BOUNDS = tuple(bound for bound in bounds.TPOT if bound in bounds.ITL)  # ITL may stand in
_BOUNDS = {"ttft_seconds": bounds.TTFT, "tpot_seconds": TPOT_BOUNDS}

Ratio = Annotated[float, Meta(gt=0, le=1, description="a share above 0 and up to 1, such as 0.9")]
Count = Annotated[int, Meta(gt=0, le=10**6, description="a whole number from 1 to a million")]
_Price = Annotated[float, Meta(ge=0, le=10**9, description="a price of 0 or more")]
_Seconds = Annotated[float, Meta(gt=0, le=10**6, description="a number of seconds above 0")]


class Thresholds(msgspec.Struct, frozen=True):
    ttft_seconds: _Seconds
    tpot_seconds: _Seconds
    objective_ratio: Ratio
    error_ratio: Ratio
    min_requests: Count
    transfer_failures: Count
    restarts: Count
    kv_usage_ratio: Ratio
    memory_usage_ratio: Ratio
    gpu_throttled_ratio: Ratio
    gpu_temperature_celsius: Count
    down_seconds: Count
    start_seconds: Count
    gpu_margin_celsius: Count
    capacity_ratio: Ratio
    gpu_hour_price: _Price

    @property
    def objectives(self) -> Objectives:
        return Objectives(self.ttft_seconds, self.tpot_seconds, self.objective_ratio)

    def __post_init__(self) -> None:
        for key in _BOUNDS:
            if fault := _off_bounds(key, getattr(self, key)):
                raise ValueError(f"{key} {fault}")


def load(path: Path | None = None) -> Thresholds:
    return msgspec.convert(_read(DEFAULTS) | (_read(path) if path else {}), Thresholds)


def _read(path: Path) -> dict[str, float]:
    """Each value is checked by itself, so that a complaint has its line."""
    fields = msgspec.structs.fields(Thresholds)
    keys = (Setting(field.name.replace("_", "-"), partial(_parse, field)) for field in fields)
    return {spelled(key): value for key, value in Document(path).read(keys).items()}


def _parse(field: msgspec.structs.FieldInfo, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number: write 2 or 0.99, without a unit") from None
    fix = f"{text!r} is out of range: write {field.type.__metadata__[0].description}"
    value: float = checked(number, field.type, fix)
    if fault := _off_bounds(field.name, value):
        raise ValueError(fault)
    return value


def _off_bounds(key: str, value: float) -> str | None:
    if key not in _BOUNDS or value in _BOUNDS[key]:
        return None
    low, high = sorted(sorted(_BOUNDS[key], key=lambda bound: abs(bound - value))[:2])
    return f"{value:g} is not a bucket bound: use {low:g} or {high:g}"
