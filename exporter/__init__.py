"""Watches an SGLang deployment and its GPUs, and tells Prometheus the truth about it."""

__version__ = "0.2.0"
