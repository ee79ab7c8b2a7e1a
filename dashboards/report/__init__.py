"""A written report on a period, from a Prometheus that scrapes the exporter."""
