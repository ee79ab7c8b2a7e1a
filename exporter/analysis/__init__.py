"""Totals, windows, percentiles and worker state. Pure: time is an argument."""
