"""Does it work? States, starts, availability and incidents. Pure: time is an argument."""
