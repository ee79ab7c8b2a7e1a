"""The released place of the thresholds, which the exporter reads too."""

from exporter.config.thresholds import DEFAULTS, TPOT_BOUNDS, Count, Ratio, Thresholds, load

__all__ = ["DEFAULTS", "TPOT_BOUNDS", "Count", "Ratio", "Thresholds", "load"]
