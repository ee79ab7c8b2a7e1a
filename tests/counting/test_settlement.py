"""Token totals move with the live counts and end on the finished ones, and the two are audited."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.counting.settlement import MOST_OWED, Settlement, TokenGrowth
from exporter.model import Role
from tests.support.pages import Server

NAMES = ("finished", "prompt", "computed", "cached", "generated", "started", "decoded")
NAMES += ("batch_computed", "batch_cached", "first_tokens", "later_tokens")


class Engine:
    """Runs requests a step at a time, with the errors that SGLang's source gives its counters."""

    def __init__(self, seed=0, page=1, drafts=0, overlap=False, mixed=False, streamed=1.0, seen=1):
        self.rng, self.page, self.drafts, self.overlap = Random(seed), page, drafts, overlap
        self.mixed, self.streamed, self.seen = mixed, streamed, seen
        self.settlement, self.now, self.running = Settlement(), 0, []
        self.truth = dict.fromkeys(("computed", "cached", "generated"), 0)

    def poll(self, arrivals=0, steps=20):
        grown = dict.fromkeys(NAMES, 0.0)
        for _ in range(arrivals):
            self._prefill(grown)
        for step in range(steps):
            for request in list(self.running):
                self._decode(request, grown, hidden=self.mixed and step < arrivals)
        for name in ("decoded", "batch_computed", "batch_cached"):
            grown[name] *= self.seen
        self.now += 5
        held = sum(each["computed"] + each["generated"] for each in self.running)
        self.settlement.add(
            TokenGrowth(
                now=self.now,
                role=Role.UNIFIED,
                grown=grown,
                at_rest=not self.running and not grown["finished"],
                held_tokens=held + 400 * bool(self.running),
                held_requests=len(self.running),
                whole=True,
                decodes_all=not self.mixed,
                rounding=self.page - 1,
                step_tokens=(1 + self.drafts) * bool(self.drafts),
            )
        )
        return {figure: self.settlement.total(figure) for figure in self.truth}

    def _prefill(self, grown):
        rng = self.rng
        request = {"computed": rng.randint(1, 900), "cached": rng.choice((0, 400)), "generated": 1}
        for figure, tokens in request.items():
            self.truth[figure] += tokens
        grown["started"] += 1
        grown["batch_computed"] += -(-request["computed"] // self.page) * self.page
        grown["batch_cached"] += request["cached"]
        streamed = rng.random() < self.streamed
        grown["first_tokens"] += streamed
        self.running.append(request | {"most": rng.randint(2, 45), "streamed": streamed})

    def _decode(self, request, grown, hidden):
        accepted = 1 + self.rng.randint(0, self.drafts)
        kept = min(accepted, request["most"] - request["generated"])
        grown["decoded"] += accepted * (not hidden)
        grown["later_tokens"] += kept * request["streamed"]
        request["generated"] += kept
        self.truth["generated"] += kept
        if request["generated"] == request["most"]:
            self.running.remove(request)
            grown["decoded"] += (1 + self.rng.randint(0, self.drafts)) * self.overlap
            grown["first_tokens"] += not request["streamed"]
            grown["finished"] += 1
            grown["prompt"] += request["computed"] + request["cached"]
            for figure in self.truth:
                grown[figure] += request[figure]

    @property
    def mismatches(self):
        return {figure for figure, audit in self.settlement.audits.items() if audit.mismatch}


@given(
    st.builds(
        Engine,
        st.integers(0, 10**6),
        page=st.sampled_from([1, 64]),
        drafts=st.sampled_from([0, 3]),
        overlap=st.booleans(),
        mixed=st.booleans(),
        streamed=st.sampled_from([0, 0.5, 1]),
    ),
    st.lists(st.integers(0, 12), max_size=30),
)
def test_totals_never_fall_never_pass_the_truth_and_end_on_it(engine, arrivals):
    before = engine.poll()
    for count in (*arrivals, 0, 0, 0, 0):
        totals = engine.poll(count)
        assert all(before[name] <= totals[name] <= engine.truth[name] for name in totals)
        assert not engine.mismatches
        before = totals
    assert totals == engine.truth


@pytest.mark.parametrize("streamed", [0, 1])
def test_totals_move_before_any_request_ends(streamed):
    engine = Engine(streamed=streamed)
    assert engine.poll(1, steps=0)["computed"] == engine.truth["computed"]
    assert engine.poll(steps=1)["generated"] == 1 + streamed
    assert engine.running


@pytest.mark.parametrize("seen", [0.5, 2], ids=["a group is missed", "a group counts twice"])
def test_a_wrong_rank_rule_is_noticed_under_load_and_forgotten_once_mended(seen):
    engine = Engine(seen=seen)
    for _ in range(40):
        engine.poll(8)
    assert engine.mismatches == {"computed", "cached", "generated"}
    engine.seen = 1
    for _ in range(130):
        engine.poll(8)
    assert not engine.mismatches


def test_a_total_that_ran_ahead_does_not_stand_still_for_long():
    engine = Engine(seen=2)
    for arrivals in (*[8] * 40, 0, 0, 0, 0):
        before = engine.poll(arrivals)["computed"]
    engine.seen, truth = 1, engine.truth["computed"]
    grown = engine.poll(20)["computed"] - before
    assert grown == engine.truth["computed"] - truth - MOST_OWED


def test_requests_lost_in_a_restart_stay_counted_and_hold_nothing_back():
    engine = Engine()
    engine.poll(5, steps=1)
    engine.running.clear()
    engine.settlement.restarted()
    assert engine.poll(3, steps=0) == engine.truth
    for arrivals in (0, 0, 0, 0, 1, 0, 0, 0):
        totals = engine.poll(arrivals)
    assert totals == engine.truth


def test_a_prompt_that_was_given_up_before_its_turn_was_not_computed():
    grown = dict.fromkeys(NAMES, 0.0) | {"prompt": 900, "computed": 900, "given_up": 1}
    settlement = Settlement()
    settlement.add(TokenGrowth(0, Role.PREFILL, grown, False, 0, 0, True, True, 0, 0))
    assert settlement.total("computed") == 0


def test_work_done_again_after_a_retraction_counts_once():
    settlement = Settlement()
    polls = [{"batch_computed": 500}, {"retracted": 1}, {"batch_computed": 560}, {"computed": 500}]
    for n, counts in enumerate(polls):
        grown = dict.fromkeys(NAMES, 0.0) | counts
        settlement.add(TokenGrowth(5 * n, Role.UNIFIED, grown, False, 0, 1, True, True, 0, 0))
        assert settlement.total("computed") == 500


@pytest.mark.parametrize("rounds", [True, False])
async def test_whether_prompts_are_rounded_to_pages_is_read_from_the_counts(watch, rounds):
    """Some builds have a new release's heartbeat, and an old one's live count."""
    page, rng, truth = Server(), Random(0), 0
    page.set("page_size", 64, **Server.rank())
    page.set("prompt_tokens_total", 0)
    watching = await watch(page)
    for _ in range(20):
        truth += (prompt := rng.randint(65, 900))
        page.add("scheduler_iterations_total", **Server.rank())
        page.observe("queue_time_seconds", 0.001, **Server.rank())
        page.tokens("prefill_compute", -(-prompt // 64) * 64 if rounds else prompt)
        running = (await watching.poll()).sum("prefill_tokens_total", source="computed")
        assert truth - 63 * rounds <= running <= truth
        page.add("num_requests_total")
        page.add("prompt_tokens_total", prompt)
        assert (await watching.poll()).sum("prefill_tokens_total", source="computed") == truth
