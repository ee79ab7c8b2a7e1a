"""What has become of clients' requests. These cover whole deployments, whichever host is chosen."""

from dashboards.queries import Scope, ratio, total
from exporter.signals import outcomes
from exporter.signals.outcomes import LOSSES, Outcome

COLOURS = {outcome.value: outcome.row.colour for outcome in Outcome}
# The requests that the objectives are about: the others were the clients' own doing.
_JUDGED = (Outcome.SERVED, *LOSSES)


def whole(s: Scope) -> Scope:
    return s.only("deployment", "model")


def count(s: Scope, by: str = "", *some: Outcome) -> str:
    """In the window, with any of these outcomes."""
    where = {"outcome": "~" + "|".join(some)} if some else {}
    return total(whole(s).during("increase", outcomes.OUTCOMES, **where), by)


def judged(s: Scope, by: str = "") -> str:
    return count(s, by, *_JUDGED)


def share(s: Scope, by: str, *some: Outcome) -> str:
    """Of the requests that the objectives are about."""
    return ratio(count(s, by, *some), judged(s, by))


def spent(s: Scope, by: str) -> str:
    """The share that failed or was refused, without what a planned restart excuses."""
    excused = total(whole(s).during("increase", outcomes.EXCUSED), by)
    lost, every = (f"{each} - {excused}" for each in (count(s, by, *LOSSES), judged(s, by)))
    return f"clamp_min({ratio(lost, every)}, 0)"
