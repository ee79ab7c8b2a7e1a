"""Reads the thresholds: those that come with the package, then the user's over them."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml

from exporter.signals import bounds

DEFAULTS = Path(__file__).with_name("thresholds.yml")
TPOT_BOUNDS = tuple(bound for bound in bounds.TPOT if bound in bounds.ITL)  # ITL may stand in

Ratio = Annotated[float, msgspec.Meta(gt=0, le=1)]
Count = Annotated[int, msgspec.Meta(gt=0, le=10**6)]


class ThresholdError(ValueError):
    """One line that names the file, the key and the fix."""


class Thresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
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

    def __post_init__(self) -> None:
        for key, allowed in (("ttft_seconds", bounds.TTFT), ("tpot_seconds", TPOT_BOUNDS)):
            value = getattr(self, key)
            if value not in allowed:
                low, high = sorted(sorted(allowed, key=lambda bound: abs(bound - value))[:2])
                raise ValueError(f"{key}: {value:g} is not a bucket bound: use {low:g} or {high:g}")


def load(path: Path = DEFAULTS) -> Thresholds:
    try:
        return msgspec.convert(_read(DEFAULTS) | _read(path), Thresholds)
    except msgspec.ValidationError as error:
        raise ThresholdError(f"{path}: {str(error).replace('`$.', '`')}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        found = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ThresholdError(f"{path}: not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(found, dict | None):
        raise ThresholdError(f"{path}: write one `key: number` a line")
    return found or {}
