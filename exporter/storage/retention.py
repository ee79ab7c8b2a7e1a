"""For how long each step of time is kept. Every step divides the next."""

from math import inf

DAY = 86400
POLL = 0  # the step of one poll, however long that is
KEPT = {POLL: 2 * DAY, 60: 7 * DAY, 300: 30 * DAY, 1800: inf, 10800: inf}
STEPS = list(KEPT)
# Data ends in blocks of this length, so that each block has a step wholly or not at all.
BLOCK = 1800
# The blocks within this many seconds of a fault keep every step, as long as there is room.
AROUND_A_FAULT = 300
