"""Polls and scrapes on a simulated clock: what rate() reads, and what the worker feels."""

from itertools import count
from random import Random

import pytest

from exporter.monitor.cadence import Cadence

INTERVAL = 5.0


def simulate(scrapes):
    """The times of the polls, and for each scrape the time of the poll whose data it gets."""
    cadence, polls, seen = Cadence(INTERVAL, 0.0), [], {}
    waiting = []

    def poll_until(now):
        while cadence.due <= now:
            polls.append(cadence.due)
            cadence.polled(cadence.due)
            seen.update(dict.fromkeys(waiting, polls[-1]))
            waiting.clear()

    for now in sorted(scrapes):
        poll_until(now)
        if cadence.scraped(now):
            waiting.append(now)
        else:
            seen[now] = polls[-1]
    poll_until(max(scrapes) + 1)
    return polls, seen


def scraper(rng, every, phase, drift=0.0):
    return [
        10 + phase + n * every * (1 + drift) + rng.uniform(0, 0.03) for n in range(900 // every)
    ]


def worst_rate_error(times, seen, every):
    """For a counter that grows by 1 a second, over each one-minute range."""
    apart = 60 // every - 1
    pairs = zip(times, times[apart:], strict=False)
    return max(abs((seen[last] - seen[first]) / (last - first) - 1) for first, last in pairs)


@pytest.mark.parametrize("every", [5, 15])
@pytest.mark.parametrize("drift", [0, 5e-4, -5e-4])
def test_rate_is_within_two_percent_at_every_phase(every, drift):
    rng = Random(1)
    for step in range(500):
        times = scraper(rng, every, step / 100, drift)
        assert worst_rate_error(times, simulate(times)[1], every) < 0.02, step


def test_two_scrapers_both_read_right_unless_one_pushes_the_poll_to_the_others_edge():
    rng = Random(2)
    for _ in range(1000):
        both = [scraper(rng, 15, rng.uniform(0, 15)) for _ in range(2)]
        _, seen = simulate([*both[0], *both[1]])
        apart = (both[0][0] - both[1][0]) % INTERVAL
        if abs(min(apart, INTERVAL - apart) - 0.6) > 0.06:
            assert all(worst_rate_error(times[8:], seen, 15) < 0.02 for times in both)


@pytest.mark.parametrize("gap", [0.01, 0.29, 1.0, 4.71])
def test_scrapes_neither_add_polls_nor_hold_them_back(gap):
    scrapes = [gap * n for n, _ in zip(count(), range(int(1000 / gap)), strict=False)]
    polls, _ = simulate(scrapes)
    assert 175 <= len(polls) <= 1000 / INTERVAL + 1
