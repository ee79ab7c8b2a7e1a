import shlex

import pytest

from exporter.model import Role
from exporter.sources.launch import recognise
from exporter.sources.memory import cgroup_memory


def launch(line, config=None):
    return recognise(shlex.split(line), lambda _: config)


@pytest.mark.parametrize(
    "start",
    [
        "python -m sglang.launch_server --model-path big",
        "/opt/venv/bin/python3.12 -u -X faulthandler -m sglang.launch_server --model=big",
        "python3 -um sglang.launch_server --model big",
        "python /src/python/sglang/launch_server.py --model-path big",
        "/opt/venv/bin/python /opt/venv/bin/sglang serve --model-path big",
        "sglang serve big",
    ],
)
def test_every_launch_spelling(start):
    found = launch(
        f"{start} --port 1 --port=30002 --disaggregation-m decode --tp 8 --api-key hunter2"
    )
    assert (found.port, found.setup.role, found.setup.model) == (30002, Role.DECODE, "big")
    assert dict(found.setup.sizes)["tp"] == "8"
    assert "hunter2" not in repr(found)


@pytest.mark.parametrize(
    "line",
    [
        "bash -c 'python -m sglang.launch_server'",
        "sudo python -m sglang.launch_server",
        "docker run image python3 -m sglang.launch_server",
        "python -m sglang.bench_serving --port 30000",
        "python -m sglang.launch_server --help",
        "python -c 'import sglang.launch_server'",
        "sglang::scheduler_TP0",
        "sglang-exporter wait",
        "''",
    ],
)
def test_wrappers_and_look_alikes_are_not_servers(line):
    assert launch(line) is None


@pytest.mark.parametrize(
    "line",
    [
        "sglang::router",
        "smg::router",
        "python -m sglang_router.launch_server",
        "python /bin/smg launch",
    ],
)
def test_routers(line):
    assert launch(line).is_router


def test_defaults_and_a_follower():
    found = launch("python -m sglang.launch_server --nnodes 2 --node-rank 1")
    assert (found.host, found.port, found.setup.role, found.follower) == (
        "127.0.0.1",
        30000,
        Role.UNIFIED,
        True,
    )


def test_a_config_file_yields_to_the_command_line_and_an_unreadable_one_is_not_guessed():
    line = "sglang serve --config a.yaml --host 0.0.0.0"
    found = launch(
        line, {"port": 31, "host": "x", "disaggregation-mode": "prefill", "grpc-mode": False}
    )
    assert (found.host, found.port, found.setup.role, found.grpc) == (
        "0.0.0.0",
        31,
        Role.PREFILL,
        False,
    )
    assert (launch(line).port, launch(line).setup.role) == (None, None)


@pytest.mark.parametrize(
    ("membership", "folder", "files", "unlimited"),
    [
        ("0::/a/b", "", ("memory.max", "memory.current", "inactive_file"), "max"),
        (
            "4:memory:/a/b",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            2**63,
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_tightest_cgroup_limit_counts(tmp_path, membership, folder, files, unlimited):
    (tmp_path / folder / "a/b").mkdir(parents=True)
    assert cgroup_memory(membership, tmp_path / "theirs", tmp_path) == (None, None)
    for level, limit in (("", 9000), ("a", 1000), ("a/b", unlimited)):
        (tmp_path / folder / level / files[0]).write_text(f"{limit}\n")
        (tmp_path / folder / level / files[1]).write_text("700\n")
        (tmp_path / folder / level / "memory.stat").write_text(f"{files[2]} 200\n")
    assert cgroup_memory(membership, tmp_path / "theirs", tmp_path) == (1000, 500)
