"""One file a board. Each has a `build(thresholds)`."""
