"""What each colour means. Green, yellow, orange and red judge; the others only identify."""

GOOD, WAIT, WARN, BAD = "#2E8B47", "#C9A400", "#F2780C", "#E02F44"
UNKNOWN, MUTED, BRIGHT = "#6E7687", "#9AA3B5", "#F4F5F7"
PREFILL, DECODE, UNIFIED, TRANSFER = "#4C8DF6", "#B06FDB", "#22B0BF", "#D98CB3"
BRIGHT_GOOD, QUIET = "#56B870", "#2A2F3A"  # good as text; a tile with nothing to say
PALE_PREFILL, PALE_DECODE, PAUSED = "#A9C8FB", "#DDBFF0", "#5470A0"
TEXT = "text"  # the colour of the text around it
