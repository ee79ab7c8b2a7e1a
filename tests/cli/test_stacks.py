import json
import sys

from exporter.sources.processes import Scanner
from tests.support.programs import command, until


def test_identical_ranks_are_folded_and_py_spy_pauses_nothing(launch, tmp_path):
    server = launch("serving")
    until(
        lambda: any(
            s.pid == server.process.pid and len(s.tree.schedulers) == 2
            for s in Scanner().scan().servers
        )
    )
    threads = [
        {
            "thread_name": "MainThread",
            "frames": [{"name": "all_reduce", "filename": "a.py", "line": 7}],
        }
    ]
    spy = tmp_path / "py-spy"
    spy.write_text(
        f"#!{sys.executable}\nimport sys\nassert '--nonblocking' in sys.argv\n"
        f"print({json.dumps(threads)!r})"
    )
    spy.chmod(0o755)
    _, ranks, frame, _ = command("stacks", server.address, "--py-spy", spy).stdout.splitlines()
    assert ("TP0" in ranks, "TP1" in ranks, frame) == (True, True, "    all_reduce (a.py:7)")
    said = json.loads(command("stacks", server.address, "--py-spy", spy, "--json").stdout)
    (group,) = said["workers"][0]["groups"]
    assert (len(group["processes"]), group["stack"]) == (2, threads[0]["frames"])
