"""A recording of a real deployment, and a player that serves it as if it were running."""
