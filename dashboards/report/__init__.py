"""The `sglang-report` command, and the reader that fills a report from Prometheus."""
