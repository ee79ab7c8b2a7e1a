"""How much? A worker's series become totals and percentiles. Pure: time is an argument."""
