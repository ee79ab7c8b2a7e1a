"""The released place of `exporter.command`."""

from exporter.command import Failure, Parser, run

__all__ = ["Failure", "Parser", "run"]
