"""The released place of `exporter.config.access`."""

from exporter.config.access import add_access_flags, target_of

__all__ = ["add_access_flags", "target_of"]
