"""Reads the thresholds: those that come with the package, then the user's over them."""

from pathlib import Path
from typing import Annotated

import msgspec

from exporter.config.document import Document, spelled
from exporter.config.settings import ConfigError, Setting
from exporter.signals import bounds
from exporter.signals.capacity import Objectives

DEFAULTS = Path(__file__).with_name("thresholds.yml")
TPOT_BOUNDS = tuple(bound for bound in bounds.TPOT if bound in bounds.ITL)  # ITL may stand in

Ratio = Annotated[float, msgspec.Meta(gt=0, le=1)]
Count = Annotated[int, msgspec.Meta(gt=0, le=10**6)]


class Thresholds(msgspec.Struct, frozen=True):
    ttft_seconds: float
    tpot_seconds: float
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
    gpu_margin_celsius: Count = 3
    capacity_ratio: Ratio = 0.85
    gpu_hour_price: Annotated[float, msgspec.Meta(ge=0, le=10**9)] = 0.0

    @property
    def objectives(self) -> Objectives:
        return Objectives(self.ttft_seconds, self.tpot_seconds, self.objective_ratio)

    def __post_init__(self) -> None:
        for key, allowed in (("ttft_seconds", bounds.TTFT), ("tpot_seconds", TPOT_BOUNDS)):
            value = getattr(self, key)
            if value not in allowed:
                low, high = sorted(sorted(allowed, key=lambda bound: abs(bound - value))[:2])
                raise ValueError(f"{key}: {value:g} is not a bucket bound: use {low:g} or {high:g}")


def load(path: Path | None = None) -> Thresholds:
    try:
        return msgspec.convert(
            _read(DEFAULTS) | (_read(path) if path else {}), Thresholds, strict=False
        )
    except msgspec.ValidationError as error:
        raise ConfigError(f"{path}: {str(error).replace('`$.', '`')}") from None


def _read(path: Path) -> dict[str, float]:
    keys = (Setting(key.replace("_", "-"), _number) for key in Thresholds.__struct_fields__)
    return {spelled(key): value for key, value in Document(path).read(keys).items()}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number: write 2 or 0.99, without a unit") from None
