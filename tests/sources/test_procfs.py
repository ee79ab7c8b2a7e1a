"""Processes that come, go and change while they are read, in a made-up /proc."""

import shutil

import pytest

from exporter.sources.processes import SCANS_BETWEEN_FULL_READS, Scanner
from exporter.sources.procfs import Procfs
from tests.support.programs import free_port
from tests.support.workers import Worker

MIB = 2**20
FILES = ("stat", "cmdline", "cgroup", "status", "io")
ALIASES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12)
)


class Proc(Procfs):
    before_read = None

    def run(self, pid, *argv, name="python3", parent=1, started=77, cpu=0, read=0, user=1000):
        folder = self.root / str(pid)
        folder.mkdir(exist_ok=True)
        fields = f"{parent} {'0 ' * 9}{cpu} {'0 ' * 7}{started} 0"
        (folder / "stat").write_text(f"{pid} ({name}) S {fields}\n")
        (folder / "cmdline").write_text("\0".join(argv))
        (folder / "status").write_text(f"Uid: {user} {user}\nVmRSS: 1024 kB\n")
        (folder / "io").write_text(f"rchar: {read}\n")

    def serve(self, pid, port, *flags, **more):
        self.run(pid, "python3", "-m", "sglang.launch_server", "--port", str(port), *flags, **more)

    def end(self, pid):
        """Moved and not deleted, so that its inode is not given out again, as in /proc."""
        if (self.root / str(pid)).exists():
            shutil.move(self.root / str(pid), self.root / f"ended-{pid}")

    def read(self, pid, name):
        if self.before_read:
            self.before_read(pid, name)
        return super().read(pid, name)


@pytest.fixture
def proc(tmp_path):
    return Proc(tmp_path)


def settled(proc):
    scanner = Scanner(proc)
    for _ in range(3):
        scanner.scan()
    return scanner


def test_a_process_that_becomes_a_server_by_exec_is_found(proc):
    names = {11: "bash", 12: "python3", 13: "odd) wrapper"}
    for pid, name in names.items():
        proc.run(pid, name, "script", name=name)
    scanner = settled(proc)
    assert scanner.scan().servers == ()
    for pid in names:
        proc.serve(pid, pid)
    assert [server.port for server in scanner.scan().servers] == [11, 12]
    later = [scanner.scan() for _ in range(SCANS_BETWEEN_FULL_READS)][-1]
    assert [server.port for server in later.servers] == [11, 12, 13]


@pytest.mark.parametrize("file", FILES)
def test_a_launcher_that_ends_while_it_is_read_is_gone_and_costs_no_other(proc, file):
    proc.serve(10, 1)
    proc.serve(20, 2)
    scanner = settled(proc)
    proc.before_read = lambda *read: read == (10, file) and proc.end(10)
    assert [(s.port, s.tree.resident) for s in scanner.scan().servers] == [(2, MIB)]


@pytest.mark.parametrize("file", ["stat", "status", "io", "cmdline"])
def test_a_scheduler_that_ends_while_it_is_read_is_not_taken_for_a_compiler(proc, file):
    proc.serve(10, 1)
    for rank in range(2):
        proc.run(11 + rank, f"sglang::scheduler_TP{rank}", parent=10, cpu=9000)
    scanner = settled(proc)
    proc.before_read = lambda *read: read == (12, file) and proc.end(12)
    tree = scanner.scan().servers[0].tree
    assert ([s.rank for s in tree.schedulers], tree.helper_cpu_seconds) == (["TP0"], 0)


def test_a_server_with_a_bystanders_old_pid_is_found_at_once_without_its_children(proc):
    proc.run(10, "cron", name="cron")
    proc.run(11, "backup", name="backup", parent=10, cpu=9000)
    scanner = settled(proc)
    proc.end(10)
    proc.serve(10, 1, started=99)
    (server,) = scanner.scan().servers
    assert (server.port, server.tree.pids) == (1, {10})


@pytest.mark.parametrize(("is_server", "state", "restarts"), [(0, "down", 0), (1, "starting", 1)])
async def test_a_servers_pid_in_new_hands_is_another_process(rig, proc, is_server, state, restarts):
    proc.serve(10, port := free_port())
    watching = rig(scan=Scanner(proc).scan)
    assert (await watching.poll()).state() == "starting"
    proc.end(10)
    proc.serve(10, port, started=99) if is_server else proc.run(10, "python3", started=99)
    out = await watching.poll()
    assert (out.state(), out.sum("worker_restarts_total")) == (state, restarts)
    assert out.sum("worker_resident_memory_bytes") == (MIB if is_server else None)


async def test_what_a_child_read_counts_once_although_its_parent_inherits_it(rig, proc):
    proc.serve(10, port := free_port())
    watching = rig(scan=Scanner(proc).scan)
    for step in (
        lambda: None,
        lambda: proc.run(11, "wget", parent=10, read=500),
        lambda: proc.end(11),
        lambda: None,
        lambda: proc.serve(10, port, read=500 + 7),
    ):
        step()
        out = await watching.poll()
    assert out.sum("worker_read_bytes_total") == 507


@pytest.mark.parametrize("text", ["since: 2026-13-45", "[" * 5000, "- a list", ALIASES])
def test_a_launchers_broken_config_costs_only_its_port(proc, text):
    proc.run(10, "sglang", "serve", "--config", "a.yaml")
    (proc.root / "10/cwd").mkdir()
    (proc.root / "10/cwd/a.yaml").write_text(text)
    proc.serve(20, 2)
    assert {s.pid: s.tree.resident for s in Scanner(proc).scan().servers} == {10: MIB, 20: MIB}


def listens(proc, pid, port, user):
    (proc.root / f"{pid}/net").mkdir(exist_ok=True)
    row = f"0: 0100007F:{port:04X} 00000000:0000 0A 0:0 00:0 0 {user} 0 55"
    (proc.root / f"{pid}/net/tcp").write_text(f"heading\n{row}\n")


@pytest.mark.parametrize(
    ("flags", "port_owner", "sent"),
    [
        (("--api-key", "hunter2"), 1000, {"Bearer hunter2"}),
        (("--api-key", "a-guess"), 1000, {None}),
        ((), 1000, {None}),
        (("--api-key", "hunter2"), 666, {None}),
    ],
)
async def test_the_key_goes_only_to_a_server_that_has_it(
    rig, stub, proc, monkeypatch, flags, port_owner, sent
):
    monkeypatch.setenv("KEY", "hunter2")
    served = await stub(Worker("unified").routes)
    proc.serve(10, served.port, *flags)
    listens(proc, 10, served.port, port_owner)
    watching = rig("--api-key-env=KEY", scan=Scanner(proc, "hunter2").scan)
    await watching.poll()
    assert {headers.get("Authorization") for _, headers in served.headers} == sent
    proc.end(10)  # and another user takes its port
    await watching.poll()
    served.headers.clear()
    await watching.poll()
    assert {headers.get("Authorization") for _, headers in served.headers} == {None}


def test_a_router_gets_the_key_only_if_its_user_has_it(proc):
    proc.run("self", "exporter", user=1)
    proc.serve(10, 30001, "--api-key=hunter2", user=2)
    for user in (1, 2, 3):
        proc.run(20 + user, "sglang::router", user=user)
    servers = Scanner(proc, "hunter2").scan().servers
    assert {server.pid for server in servers if server.trusted} == {10, 21, 22}
