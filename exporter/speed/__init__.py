"""How fast could it be? What limits a worker, and its capacity. Pure: time is an argument."""
