"""The share of each deployment's requests that missed the objectives, and what they cost."""

from dashboards.outcomes import spent
from dashboards.queries import Scope, first, highest, labelled, ratio, total
from exporter.signals import capacity, traffic

# A burn rate with its long and its short window, for a budget of 30 days.
FAST_BURNS = ((14.4, "1h", "5m"), (6.0, "6h", "30m"))
SLOW_BURNS = ((3.0, "1d", "2h"), (1.0, "3d", "6h"))
_BY = "deployment"


def missed(s: Scope, ttft: str, tpot: str) -> str:
    """At most this share of the requests that were seen: one that is slow in both ways counts
    twice. The bounds are spelled as the `le` label is."""
    s = s.only("deployment", "model")
    slow_tokens = first(s.within(tpot, traffic.TPOT, _BY), s.within(tpot, traffic.ITL, _BY), on=_BY)
    parts = (f"1 - {s.within(ttft, traffic.TTFT, _BY)}", f"1 - ({slow_tokens})", spent(s, _BY))
    each = " or ".join(labelled(part, "part", str(n)) for n, part in enumerate(parts))
    return f"clamp({total(each, _BY)}, 0, 1)"


def cost_per_million(s: Scope, price: float, tokens: str) -> str:
    """Of all the workers' GPUs, idle or not. `tokens` is a rate."""
    gpus = highest(s.only("deployment").now(capacity.GPUS), "deployment, host, worker")
    return ratio(f"{price * 1e6 / 3600:g} * avg_over_time(sum({gpus})[{s.window}:])", tokens)
