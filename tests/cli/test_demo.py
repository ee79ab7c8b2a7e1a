from itertools import groupby

from exporter.cli.demo import no_gpus, watching
from exporter.config.target import Config
from exporter.demo import recording
from exporter.demo.player import Player
from tests.support.programs import exporter, get, until


def test_the_demo_serves_traffic_and_says_that_it_is_a_recording(tmp_path):
    with exporter(tmp_path, "demo", "--poll.interval", "0.5") as demo:
        until(lambda: demo.output().sum("generated_tokens_total", deployment="recording"))
        assert "This is a recording" in get(demo.url)
        assert "This is a recording" in demo.log.read_text()


async def test_the_recording_shows_every_fault_and_loops_without_a_counter_falling(rig):
    player = Player(recording.load(), 1.8e9)
    await player.seek(0)
    router = watching(player, Config()).deployments[0].router
    flags = ("--router", router.api.address.name, "--router-metrics", router.metrics.address.name)
    demo = rig(*flags, scan=player.scan, sweep=no_gpus)
    states, tokens, causes = {"prefill": [], "decode": []}, [], []
    try:
        for seconds in range(0, 2 * int(player.length) + 30, 5):
            await player.seek(seconds)
            tokens.append((await demo.poll()).sum("generated_tokens_total"))
            causes.append(next((each.causes[0].cause for each in demo.status.slowdowns), None))
            for worker in demo.status.workers:
                states[worker.role].append(worker.state)
    finally:
        await player.close()
    decode = [state for state, _ in groupby(states["decode"]) if state not in ("serving", "idle")]
    assert decode == ["silent", "hung", "down", "starting"] * 2
    restarts = [event.subject for event in demo.monitor.events() if event.kind == "restart"]
    assert restarts == [f"127.0.0.1:{player.ports[30002]}"] * 2
    assert set(states["prefill"]) == {"serving", "stalled", "idle"}
    assert [cause for cause, _ in groupby(causes) if cause] == ["cache_misses"] * 2
    assert tokens == sorted(tokens)
    assert tokens[-1] > tokens[-5]
