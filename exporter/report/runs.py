"""A run is a command with the traffic that it sent. Its file holds totals, and not conclusions, so
that a later release and other objectives can judge it anew.

A new field needs a default. Any other change needs a new format and a migration.
"""

from dataclasses import replace

from msgspec import Struct, structs

from exporter.config.thresholds import Thresholds
from exporter.health.spans import FindingSpan
from exporter.report.account import Account, Command, Reading, account_of
from exporter.report.period import Period
from exporter.signals.causes import Slowdown
from exporter.signals.figures import GPU_SECONDS
from exporter.signals.launches import LaunchChange
from exporter.storage.answer import Summary

FORMAT = 1


class KeptRun(Struct):
    format: int
    command: Command
    polled: Period  # the whole polls that hold its traffic, of which the rest tells
    summary: Summary
    spans: list[FindingSpan]
    slowdowns: list[Slowdown] = []
    launches: list[LaunchChange] = []
    busy_models: list[str] = []  # if there were several

    @classmethod
    def of(cls, command: Command, whole: Account, reading: Reading) -> "KeptRun":
        summary, spans, slowdowns, launches = reading
        lists = list(slowdowns), list(launches), list(whole.busy_models)
        return cls(FORMAT, command, whole.period, summary, spans, *lists)

    def account(self, objectives: Thresholds) -> Account:
        traffic, totals = self.command.traffic, self.summary.totals
        if not (traffic and traffic.seconds > 0):
            raise ValueError("it has no time with traffic")
        sums, idle = dict(totals.sums), max(self.polled.seconds - traffic.seconds, 0.0)
        if GPU_SECONDS in sums:
            limits = sum(value for name, value in sums.items() if name.startswith("limit."))
            sums[GPU_SECONDS] *= traffic.seconds / (limits or self.polled.seconds)
        if "limit.nothing" in sums:
            sums["limit.nothing"] = max(sums["limit.nothing"] - idle, 0.001)
        totals = structs.replace(totals, sums=sums, seconds=traffic.seconds)
        summary = structs.replace(self.summary, totals=totals)
        reading = Reading(summary, self.spans, self.slowdowns, self.launches)
        account = account_of(reading, self.polled, objectives, traffic.seconds)
        ran, busy = self.command.ran, self.busy_models
        return replace(account, period=ran, command=self.command, busy_models=busy)
