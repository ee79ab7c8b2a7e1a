"""Everything that reads from Prometheus: boards and alerts."""
