"""Runs of a made-up benchmark on a simulated server, against what its clients saw."""

import asyncio
import json
from contextlib import asynccontextmanager
from math import ceil, floor

import pytest
from markdown_it import MarkdownIt

from dashboards.report.cli import main
from exporter.report.arguments import recorded
from exporter.report.period import Period
from tests.slowdowns.test_told import served
from tests.support.timed import Timed, run
from tests.web.test_views import timed


class Bench:
    """Each command idles for 20 s, sends requests for 60 s, and ends when they have."""

    def __init__(self, it, worker, url, monkeypatch, capsys):
        self.it, self.worker, self.url = it, worker, url
        self.monkeypatch, self.capsys = monkeypatch, capsys

    async def measure(self, *flags, code=0, rate=4, seed=1, **changes):
        """Gives the exit code, the JSON, and the clients' own throughput."""
        it, worker, began = self.it, self.worker, floor(self.it.time)
        vars(worker).update(changes, rate=0, seen=[])
        await run(it, 20, worker)
        worker.run(2.5)  # so that the traffic begins between two polls
        worker.rng.seed(seed)
        first, worker.rate = worker.now, rate
        worker.run(2.5)
        await it.poll()
        await run(it, 55, worker)
        worker.rate = 0
        while worker.running or worker.waiting or worker.coming:
            await run(it, 5, worker)
        ran = Period(began, ceil(it.time))
        await run(it, 20, worker)
        self.monkeypatch.setattr("dashboards.report.reading._run", lambda _: (ran, code))
        code, found = await self.report(*flags, "--json", "--", "bench", "--api-key", "hunter2")
        tokens = len(worker.seen) * worker.output
        return code, found, tokens / (worker.seen[-1][0] - first) if rate else 0

    async def report(self, *flags):
        with self.monkeypatch.context() as patched:
            patched.setattr("time.time", lambda: self.it.time + 3600)  # so that no poll is awaited
            code = await asyncio.to_thread(main, ["--exporter", self.url, *flags])
        out, self.error = self.capsys.readouterr()
        return code, json.loads(out) if "--json" in flags and out else out


@pytest.fixture
def bench(whole, monkeypatch, capsys, tmp_path):
    @asynccontextmanager
    async def make(*others):
        (tmp_path / "runs").mkdir()
        monkeypatch.chdir(tmp_path / "runs")
        it = await whole(worker := Timed(spread=0, rate=0), *others)
        async with served(it) as url:
            yield Bench(it, worker, url, monkeypatch, capsys)

    return make


async def test_a_run_is_measured_over_its_traffic_and_compared_with_the_last_run(bench):
    async with bench() as b:
        _, first, truth = await b.measure("--name", "cold", "--compare", "previous", cached=0.1)
        assert first["figures"]["generated"]["mean"] == pytest.approx(truth, rel=0.05)
        assert (first["before"], "no earlier run" in b.error) == (None, True)
        assert "of capacity" not in first["summary"][2]  # no minute of it was wholly busy
        _, found, _ = await b.measure("--name", "warm", "--compare", "previous", cached=0.9)
        assert (found["before"]["command"]["name"], found["warning"]) == ("cold", None)
        assert found["comparison"][0].startswith("The result is better: the median first token")
        assert "Before, its cache hit rate was 10%, against 90%." in found["comparison"]
        _, stored = await b.report("--name", "warm", "--compare", "cold", "--json")
        assert stored["comparison"] == found["comparison"]
        _, found, _ = await b.measure("--name", "again", "--compare", "warm", seed=2)
        assert found["comparison"][0].startswith("The result is no different")
        assert "benchmark's own load" in found["summary"][2]


async def test_the_table_names_the_winner_and_why_and_leaves_out_what_failed(bench, tmp_path):
    async with bench() as b:
        await b.measure("--name", "<b>$x$ 日本|", slowness=1.4)
        await b.measure("--name", "quick", slowness=1.0)
        assert (await b.measure("--name", "broken", slowness=0.5, code=3))[0] == 3
        await b.measure("--name", "longer", output=200, rate=1)
        (tmp_path / "runs/sglang-run-half.json").write_text('{"format": 1, "comm')
        (tmp_path / "runs/sglang-run-next.json").write_text('{"format": 2}')
        _, found = await b.report("--runs", "--json")
        assert await b.report("--runs", "--out", "r.md") == (0, "r.md\n")
        assert await b.report("--runs", "--out", "r.html") == (0, "r.html\n")
    assert [each["name"] for each in found["runs"]][1:] == ["quick", "broken", "longer"]
    assert found["best"]["tpot_p50_seconds"] == ["quick"]
    assert found["reasons"]["tpot_p50_seconds"][0]["causes"][0] == "slow_steps"
    for words in ("damaged", "format 2", "exit code 3", "output length"):
        assert words in found["summary"][0]
    assert "quick" in found["summary"][1]
    assert "broken" not in (tmp_path / "runs/r-charts/tpot_p50_seconds.svg").read_text()
    folder = tmp_path / "runs"
    for page in (
        MarkdownIt().enable("table").render((folder / "r.md").read_text()),
        (folder / "r.html").read_text(),
    ):
        assert "&lt;b&gt;$x$ 日本|" in page
        assert "<b>" not in page
    assert "&lt;b&gt;$x$" in (folder / "r-charts/tpot_p50_seconds.svg").read_text()
    assert not any(b"hunter2" in path.read_bytes() for path in folder.glob("*.*"))


async def test_the_latencies_of_two_busy_models_are_never_one_runs(bench):
    async with bench(other := timed("other", rate=0, prompt=20000)) as b:
        await b.measure("--name", "alone")
        own, other.rate = b.worker.run, 0.3
        b.worker.run = lambda seconds=5: (own(seconds), other.run(seconds))
        await b.measure("--name", "mixed")
        await b.measure("--name", "narrowed", "--model", "m")
        _, found = await b.report("--runs", "--json")
        _, mixed = await b.report("--name", "mixed", "--compare", "alone", "--json")
        _, after = await b.report("--name", "narrowed", "--compare", "mixed", "--json")
    alone, both, narrowed = found["runs"]
    assert (both["ttft_p50_seconds"], both["tpot_p99_seconds"]) == (None, None)
    assert "the models m and other were busy and the run was given no --model" in both["flaw"]
    assert narrowed["ttft_p99_seconds"] == pytest.approx(alone["ttft_p99_seconds"], rel=0.2)
    assert sorted(found["best"]["ttft_p50_seconds"]) == ["alone", "narrowed"]
    assert not any("median" in said for said in mixed["summary"] + after["comparison"])


async def test_no_run_is_overwritten_or_kept_without_traffic(bench, tmp_path):
    async with bench() as b:
        assert (await b.measure("--name", "a", rate=0))[0] == 1
        assert "no run is kept" in b.error
        assert (await b.measure("--name", "a"))[0] == 0
        before = (tmp_path / "runs/sglang-run-a.json").read_bytes()
        assert (await b.measure("--name", "a"))[0] == 1
        assert "there is a run called a" in b.error
    assert [path.read_bytes() for path in (tmp_path / "runs").iterdir()] == [before]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--runs", "this folder has no runs"),
        ("--name ../x -- touch ran", "--name takes"),
        ("--name previous -- touch ran", "--name takes"),
        ("--name a --compare b -- touch ran", "no run called b"),
        ("--name a", "no run called a"),
        ("--name a --since 1h", "a run has its own time"),
        ("--runs -- touch ran", "--runs shows all"),
        ("--json --out r.json", "--json prints"),
    ],
)
def test_a_mistake_is_found_before_the_command_is_run(tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    assert main(flags.split()) != 0
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (
            "/v/bin/python3 -m a.b --backend sglang --num-prompts 50 --max-tokens=9 --flush-cache",
            "python3 -m a.b --backend sglang --num-prompts 50 --max-tokens=9 --flush-cache",
        ),
        ("b --api-key 1234 --token=5 --header X=k", "b --api-key ... --token=... --header ..."),
        ("b --api-key --secret-words", "b --api-key ..."),
        ("b -k 1234 -psecret --sk-4f9A", "b -k ... ... ..."),
        ("b --base-url http://u:p@h --model /home/me/m", "b --base-url ... --model ..."),
        ("env KEY=k b --rate 123456789012", "env ... ... --rate ..."),
        ("bash /home/me/run.sh secret", "bash run.sh ..."),
    ],
)
def test_only_numbers_and_plain_choices_are_kept_of_a_command(line, kept):
    program, arguments = recorded(line.split())
    assert " ".join((program, *arguments)) == kept
