"""Real deployments that lose requests, against clients that counted their own results."""

from collections import Counter
from itertools import pairwise

import pytest

from tests.support.captures import Replay, mishap, play
from tests.support.front import outcomes

# By scene: the worst level, and what its reason names
VERDICTS = {
    "full_queue": ("degraded", "full queue"),
    "full_queue_of_samples": ("degraded", "full queue"),
    "full_queue_of_batches": ("degraded", "full queue"),
    "router_limit": ("degraded", "router's limit"),
    "transfers": ("unavailable", "KV transfer"),
    "unstreamed_transfers": ("unavailable", "KV transfer"),
    "detokenizer": ("unavailable", "detokenizer"),
}
HARMLESS = ("plain", "cancellations", "too_long", "too_long_streams", "batches", "long_answer")
MISHAPS = sorted(path.name.removesuffix(".jsonl.xz") for path in mishap("*").parent.glob("*.xz"))


@pytest.mark.parametrize("every", [2, 5])
@pytest.mark.parametrize("name", MISHAPS)
async def test_each_outcome_is_the_clients_and_each_loss_is_declared(rig, name, every, request):
    if (name, every) == ("1.0.1-retries", 2):
        reason = "two streams ended between the worker's last page and its death"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    seen = []
    async with Replay(mishap(name)) as replay:
        recorded = replay.capture
        async for t, watching in play(rig, replay, 2, recorded.end, every=every):
            seen.append((t, Counter(outcomes(watching)), watching.status))
    assert watching.output().sum("requests_open") == 0
    scenes = [n for n in recorded.phases if not n.endswith(("_begins", "_ends"))]
    for scene, following in pairwise(scenes):
        start, end = recorded.phases[scene], recorded.phases[following]
        before = next((counts for t, counts, _ in reversed(seen) if t < start), Counter())
        during = [(t, counts, status) for t, counts, status in seen if start <= t < end]
        ours = during[-1][1] - before
        sent = (r for r in recorded.requests if r["phase"] == scene and r.get("reached", True))
        truth = Counter(each["outcome"] for each in sent)
        if scene == "killed" and not recorded.router:  # its last counts have died with it
            assert (ours["served"] <= truth["served"], ours["failed"] > 0) == (True, True)
        elif name < "1" and scene == "batches":  # it counts an abort for a stream with n above 1
            assert (ours["served"] + ours["unknown"], ours.total()) == (truth["served"],) * 2
        elif scene.startswith("full_queue_of"):  # only sequences are counted, so it is an estimate
            assert (ours["served"] + ours["refused"], ours.total()) == (truth.total(),) * 2
            assert ours["refused"] == pytest.approx(truth["refused"], rel=0.15)
        else:
            assert {o: ours[o] for o in ours | truth} == {
                o: pytest.approx(truth[o], abs=1) for o in ours | truth
            }, scene
        verdicts = [(t, status.availability[0]) for t, _, status in during]
        if scene in HARMLESS:  # the refusals of the scene before stand for 30 s
            assert {each.level for t, each in verdicts if t > end - 20} == {"available"}, scene
        if scene == "stalled_uploads":
            assert {each.level for _, each in verdicts} == {"available"}
        if scene in VERDICTS:
            level, place = VERDICTS[scene]
            at = next(t for t, each in verdicts if each.level == level and place in each.reason)
            assert at - recorded.phases.get(f"{scene}_begins", start) <= 66, scene
            states = {worker.state for _, _, status in during for worker in status.workers}
            assert ("hung" in states) == (scene == "detokenizer"), scene


@pytest.mark.parametrize("name", ["1.0.1-unified-n3", "1.0.1-unified-embed"])
async def test_samples_and_embeddings_are_one_request_each(rig, name):
    async with Replay(name) as replay:
        recorded, (first, last) = replay.capture, replay.capture.main_load
        start, end = recorded.phases[first], recorded.end_of(last)
        played = play(rig, replay, start, end)
        seen = [(watching, watching.status) async for _, watching in played]
    assert {status.availability[0].level for _, status in seen[2:]} == {"available"}
    sent = sum(start <= request["start"] < end for request in recorded.requests)
    assert outcomes(seen[-1][0]) == {"served": sent}
