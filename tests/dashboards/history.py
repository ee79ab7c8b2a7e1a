"""Recordings, through the real exporter, into the storage of a real Prometheus."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch
from urllib.parse import urlencode
from urllib.request import Request

from exporter.sources.http import open_session
from exporter.storage.store import Store
from tests.dashboards.simulated import Machine, with_features
from tests.support.captures import Replay
from tests.support.programs import Prometheus, free_port, get, need, running, until
from tests.support.rig import Rig, configure

EPOCH = 1_798_221_600  # after the recordings were made, and at the start of a storage block
STEP = 5
PORTS = {"router": 30000, "prefill": 30001, "decode": 30002, "unified": 30001, "prefill2": 30003}


@dataclass
class Scene:
    """What Prometheus scraped: (time, instance, text), with no text where the scrape failed."""

    start: int
    scrapes: list = field(default_factory=list)
    offset: int = 0  # from the recording's clock to Prometheus's
    history_store: Store | None = None  # the first exporter's own history

    @property
    def end(self):
        return self.scrapes[-1][0] if self.scrapes else self.start - STEP

    def at(self, t):
        """The first scrape from second `t` of the recording on."""
        return min(time for time, _, _ in self.scrapes if time >= t + self.offset)

    def lose(self, host, seconds):
        """That host's exporter stops answering for the scene's last seconds."""
        self.scrapes = [
            (time, who, None if who.startswith(host) and time > self.end - seconds else text)
            for time, who, text in self.scrapes
        ]
        return self

    def multiplied(self, hosts, pairs):
        """Copies of its one prefill and one decode worker."""

        def copy(text, host):
            own = (
                line for line in text.splitlines() if ',worker="' in line and "_gpu_" not in line
            )
            pair = "\n".join(own)
            others = (pair.replace(":3000", f":300{n}") for n in range(1, pairs))
            return "\n".join([text, *others]).replace("gpu-1", host)

        self.scrapes = [
            (time, instance.replace("gpu-1", f"gpu-{n}"), copy(text, f"gpu-{n}"))
            for time, instance, text in self.scrapes
            for n in range(1, hosts + 1)
        ]
        return self

    def padded(self, seconds):
        """Nothing happens for that long before the first scrape, and after the last."""
        pad = range(STEP, seconds + 1, STEP)
        before = [(t - n, *rest) for n in pad[::-1] for t, *rest in self.scrapes if t == self.start]
        after = [(t + n, *rest) for n in pad for t, *rest in self.scrapes if t == self.end]
        self.scrapes = [*before, *self.scrapes, *after]
        return self

    async def play(self, name, first, last, *flags, split=False, gpus="healthy", features=False):
        """Adds a span of a recording, watched by new exporters: one, or one a role."""
        start = self.end + STEP
        self.offset = start - first
        async with open_session() as session, Replay(name) as replay:
            roles = [target for target in replay.stubs if target != "router"]
            hosts = {f"gpu-{n}": [r] for n, r in enumerate(roles, 1)} if split else {"gpu-1": roles}
            watchers = [
                _Watcher(session, replay, host, mine, flags, gpus, self.start)
                for host, mine in hosts.items()
            ]
            rig = watchers[0].rig
            self.history_store = Store(None, configure(), lambda: rig.now)
            rig.monitor.subscribe(self.history_store.take)
            for t in range(first, last + 1, STEP):
                await replay.seek(t)
                for role in roles if features else ():
                    routes = replay.stubs[role].routes
                    routes["/metrics"] = with_features(routes["/metrics"][1], t)
                for watcher in watchers:
                    text = await watcher.scrape(t, self.offset)
                    self.scrapes.append((t + self.offset, watcher.instance, text))
            await self.history_store.close()
            for watcher in watchers:
                watcher.rig.monitor.close()
        return self


class _Watcher:
    def __init__(self, session, replay, host, roles, flags, gpus, scene):
        self.replay, self.host, self.roles, self.gpus = replay, host, roles, gpus
        self.instance = f"{host}:{10930 + (scene - EPOCH) // 60}"
        flags = [*flags, *(w for role in roles for w in ("--worker", replay.stubs[role].address))]
        if len(roles) > 1:
            flags += replay.flags
        with patch("socket.gethostname", lambda: host):
            self.rig = Rig(session, *flags)
        self.machine = Machine({role: replay.stubs[role].port for role in roles}, gpus == "faulty")

    async def scrape(self, t, offset):
        phases, now = self.replay.capture.phases, t + offset
        launched = dict.fromkeys(self.roles, offset)
        if "decode" in launched and t >= phases.get("decode_killed", t + 1):
            launched["decode"] = offset + phases["decode_restart"]
            if t < phases["decode_restart"]:
                del launched["decode"]
        if self.gpus:
            self.rig.host = self.machine.host(now, launched)
            busy = phases.get("load", 0) <= t < phases.get("idle_after_load", t + 1)
            self.rig.gpus = self.machine.gpus(now, STEP, launched, busy)
        with patch("time.time", lambda: now):
            if not self.rig.monitor.ready:  # GPUs are tied to workers from the second poll on
                await self.rig.poll(0)
            text = (await self.rig.poll(STEP)).text
        for target, stub in self.replay.stubs.items():
            # Alone on their hosts, both workers have the same address, as real ones often do.
            port = PORTS[target] if len(self.roles) > 1 or target == "router" else 30001
            text = text.replace(stub.address, f"127.0.0.1:{port}")
        return text


class History(Prometheus):
    def series(self, expr, start, end, step=STEP):
        """[(labels, values)]"""
        rows = self.rows(expr, start, end, step)
        return [(row["metric"], [float(value) for _, value in row["values"]]) for row in rows]

    def rows(self, expr, start, end, step):
        form = {"query": expr, "start": start, "end": end, "step": step}
        return json.loads(get(f"{self.url}/api/v1/query_range?{urlencode(form)}"))["data"]["result"]


@contextmanager
def stored(folder, scenes, every=STEP, port=None):
    """A Prometheus that scraped the scenes, one after another, `every` so many seconds."""
    scrapes = (scrape for scene in scenes for scrape in scene.scrapes if scrape[0] % every == 0)
    _backfill(folder, (line for scrape in scrapes for line in _samples(*scrape)))
    with reopened(folder, every, port) as store:
        yield store


def _backfill(folder, lines):
    with (folder / "history.txt").open("w") as file:
        file.writelines(lines)
        file.write("# EOF\n")
    backfill = [need("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history.txt"]
    subprocess.run([*backfill, "data"], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def record(folder, store, rules, start, end, step=STEP):
    """Adds what recording rules would have stored. Prometheus sees it once it is started again."""
    lines = []
    for rule in rules:
        for row in store.rows(rule["expr"], start, end, step):
            labels = ",".join(f'{name}="{value}"' for name, value in row["metric"].items())
            lines += (f"{rule['record']}{{{labels}}} {value} {t}\n" for t, value in row["values"])
    _backfill(folder, lines)


@contextmanager
def reopened(folder, every=STEP, port=None):
    (folder / "prometheus.yml").write_text("{}")
    address = f"127.0.0.1:{port or free_port()}"
    # Backfilled series have no staleness markers. This ends each one where a scrape would have.
    words = [need("prometheus"), f"--query.lookback-delta={every * 1000 - 1}ms"]
    words += ["--config.file=prometheus.yml"]
    words += [f"--web.listen-address={address}", "--storage.tsdb.path=data", "--log.level=warn"]
    with running(words, cwd=folder) as process:
        until(lambda: get(f"http://{address}/-/ready"))
        yield History(process, f"http://{address}")


@contextmanager
def victoria(folder, scenes):
    """A VictoriaMetrics with its default limits that holds the scenes."""
    address = f"127.0.0.1:{free_port()}"
    words = [need("victoria-metrics"), f"-httpListenAddr={address}", f"-storageDataPath={folder}"]
    scrapes = [scrape for scene in scenes for scrape in scene.scrapes]
    lines = "".join(f"{line[:-1]}000\n" for scrape in scrapes for line in _samples(*scrape))
    words += [f"-search.maxLookback={STEP}s"]  # for lack of staleness markers, as in `stored`
    with running([*words, "-retentionPeriod=100y", "-loggerLevel=ERROR"]) as process:
        store = History(process, f"http://{address}")
        until(lambda: get(f"{store.url}/health"))
        get(Request(f"{store.url}/api/v1/import/prometheus", lines.encode()))
        until(lambda: get(f"{store.url}/internal/force_flush") or store.query("up", scrapes[-1][0]))
        yield store


def _samples(time, instance, text):
    target = f'{{job="any-name",instance="{instance}"'
    yield f"up{target}}} {int(text is not None)} {time}\n"
    for line in (text or "").splitlines():
        if line.startswith("sglx_"):
            yield f"{line.replace('{', target + ',', 1)} {time}\n"
